/*
 * Which containers go to the hook. Only the hook reads a request and knows what GPUs a container
 * has, so these err towards yes. But a container that gets a no from both never depends on it.
 */
#ifndef GPUSLICE_RUNTIME_TRIAGE_H
#define GPUSLICE_RUNTIME_TRIAGE_H

#include "wrapper/json.h"

/* The parts of an OCI config that decide it. */
struct container {
    struct json annotations;
    struct json environment;
    struct json devices;
    struct json mounts;
    struct json hooks;
};

struct container read_container(struct json config);

bool may_have_request(const struct container *container);

/* `runtime` is the path of the runtime that gets the config next. */
bool may_have_gpu(const struct container *container, const char *runtime);

#endif
