/*
 * Filters out the containers that certainly do not need the hook. Only the hook can tell for sure,
 * so in doubt these functions answer yes. A container that gets no from both starts without the
 * hook, and so is not affected if gpuslice is broken.
 */
#ifndef GPUSLICE_WRAPPER_NEEDS_HOOK_H
#define GPUSLICE_WRAPPER_NEEDS_HOOK_H

#include "wrapper/json.h"

/* The parts of an OCI config that the answer depends on. */
struct container {
    struct json annotations;
    struct json environment;
    struct json devices;
    struct json mounts;
    struct json hooks;
};

struct container read_container(struct json config);

/* Whether an annotation or variable looks like a request for a slice. */
bool may_have_request(const struct container *container);

/* `runtime` is the path of the runtime that gets the config next. */
bool may_have_gpu(const struct container *container, const char *runtime);

#endif
