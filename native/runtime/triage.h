/*
 * Which containers go to the hook. Only the hook reads a request and knows what GPUs a container
 * has, so these err towards yes. But a container that gets a no from both never depends on it.
 */
#ifndef GPUSLICE_RUNTIME_TRIAGE_H
#define GPUSLICE_RUNTIME_TRIAGE_H

#include "runtime/json.h"

bool may_have_request(struct json config);

/* `runtime` is the path of the runtime that gets the config next. */
bool may_have_gpu(struct json config, const char *runtime);

#endif
