/*
 * Filters out the containers that certainly do not need the hook. Only the hook can tell for sure,
 * so in doubt these functions answer yes. A container with no request and no GPU starts without
 * the hook, and so is not affected if gpuslice is broken.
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

/* How surely the annotations and variables ask for a slice, in rising order. */
enum request {
    REQUEST_NONE,
    REQUEST_POSSIBLE, /* only the hook can tell, as for GPUSLICE_VERSION or GPUSLICE_MEMROY */
    REQUEST_IF_GPU,   /* another tool's variable, which means nothing without a GPU */
    REQUEST_CERTAIN,
};
enum request find_request(const struct container *container);

/* `runtime` is the path of the runtime that gets the config next. */
bool may_have_gpu(const struct container *container, const char *runtime);

#endif
