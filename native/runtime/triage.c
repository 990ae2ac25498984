#include "runtime/triage.h"

#include "runtime/names.h"

#include <strings.h>
#include <unistd.h>

#define NVIDIA_MAJOR "195"

static const char *const REQUEST_VARIABLES[] = {
    "GPUSLICE_", "CUDA_DEVICE_MEMORY_LIMIT", "CUDA_DEVICE_SM_LIMIT", "NVIDIA_GPU_MEMORY_LIMIT",
    NULL,
};

/* What NVIDIA's toolkit takes as asking for GPUs. CUDA_VERSION alone means all, in old images. */
static const char *const TOOLKIT_VARIABLES[] = {"NVIDIA_VISIBLE_DEVICES=", "DOCKER_RESOURCE_",
                                                "CUDA_VERSION=", NULL};
static const char *const TOOLKIT_REFUSALS[] = {
    "NVIDIA_VISIBLE_DEVICES=", "NVIDIA_VISIBLE_DEVICES=void", "NVIDIA_VISIBLE_DEVICES=none", NULL};
#define TOOLKIT_MOUNTS "/var/run/nvidia-container-devices"
#define TOOLKIT_ANNOTATIONS "cdi.k8s.io/"

static struct json environment(struct json config)
{
    return json_member(json_member(config, "process"), "env");
}

/* Loose on purpose, so that the hook gets to refuse a misspelt key. */
static bool has_annotation(struct json config, const char *prefix)
{
    struct json annotations = json_member(config, "annotations");
    for (struct json_item item = {0}; json_next(annotations, &item);) {
        struct json_text key = json_text(item.key);
        if (strncasecmp(key.chars + strspn(key.chars, " "), prefix, strlen(prefix)) == 0)
            return true;
    }
    return false;
}

static bool any_starts_with(struct json list, const char *key, const char *prefix)
{
    for (struct json_item item = {0}; json_next(list, &item);) {
        if (starts_with(json_text(json_member(item.value, key)).chars, prefix))
            return true;
    }
    return false;
}

bool may_have_request(struct json config)
{
    struct json variables = environment(config);
    for (struct json_item item = {0}; json_next(variables, &item);) {
        if (starts_with_one_of(json_text(item.value).chars, REQUEST_VARIABLES))
            return true;
    }
    return has_annotation(config, "gpuslice");
}

static bool has_gpu_device(struct json config)
{
    struct json devices = json_member(json_member(config, "linux"), "devices");
    for (struct json_item item = {0}; json_next(devices, &item);) {
        struct json major = json_member(item.value, "major");
        if (major.end - major.start == sizeof NVIDIA_MAJOR - 1 &&
            starts_with(major.start, NVIDIA_MAJOR))
            return true;
    }
    return any_starts_with(devices, "path", "/dev/nvidia");
}

static bool has_gpu_mount(struct json config)
{
    static const char *const HOST_DEV[] = {"/dev", "/dev/", NULL};
    struct json mounts = json_member(config, "mounts");
    for (struct json_item item = {0}; json_next(mounts, &item);) {
        if (is_one_of(json_text(json_member(item.value, "source")).chars, HOST_DEV) &&
            access("/dev/nvidiactl", F_OK) == 0)
            return true;
    }
    return any_starts_with(mounts, "destination", "/dev/nvidia");
}

static bool passes_toolkit(struct json config, const char *runtime)
{
    struct json hooks = json_member(json_member(config, "hooks"), "prestart");
    for (struct json_item item = {0}; json_next(hooks, &item);) {
        struct json_text path = json_text(json_member(item.value, "path"));
        if (starts_with(basename(path.chars), "nvidia-"))
            return true;
    }
    return starts_with(basename(runtime), "nvidia-");
}

static bool asks_toolkit_for_gpu(struct json config)
{
    bool asks = false;
    bool declines = false;
    struct json variables = environment(config);
    for (struct json_item item = {0}; json_next(variables, &item);) {
        struct json_text variable = json_text(item.value);
        asks = asks || starts_with_one_of(variable.chars, TOOLKIT_VARIABLES);
        if (starts_with(variable.chars, TOOLKIT_VARIABLES[0]))
            declines = is_one_of(variable.chars, TOOLKIT_REFUSALS);
    }
    return (asks && !declines) || has_annotation(config, TOOLKIT_ANNOTATIONS) ||
           any_starts_with(json_member(config, "mounts"), "destination", TOOLKIT_MOUNTS);
}

bool may_have_gpu(struct json config, const char *runtime)
{
    /* Every CUDA image sets the toolkit's variables. They mean nothing unless the toolkit runs. */
    return has_gpu_device(config) || has_gpu_mount(config) ||
           (passes_toolkit(config, runtime) && asks_toolkit_for_gpu(config));
}
