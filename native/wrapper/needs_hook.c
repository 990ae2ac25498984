#include "wrapper/needs_hook.h"

#include "wrapper/names.h"

#include <strings.h>
#include <unistd.h>

#define NVIDIA_MAJOR "195"

/* hook/policy/request/sources.ts defines a request. One table of cases tests it and this file. */
static const char *const SETTINGS[] = {"MEMORY", "COMPUTE", "WEIGHT", NULL};
static const char *const FOREIGN_VARIABLES[] = {"CUDA_DEVICE_MEMORY_LIMIT", "CUDA_DEVICE_SM_LIMIT",
                                                "NVIDIA_GPU_MEMORY_LIMIT", NULL};

/*
 * The NVIDIA Container Toolkit reads these as asking for GPUs. In old images, CUDA_VERSION alone
 * asks for all of them.
 */
#define TOOLKIT_DEVICES "NVIDIA_VISIBLE_DEVICES="
static const char *const TOOLKIT_VARIABLES[] = {TOOLKIT_DEVICES, "DOCKER_RESOURCE_",
                                                "CUDA_VERSION=", NULL};
static const char *const TOOLKIT_NO_GPU[] = {TOOLKIT_DEVICES, TOOLKIT_DEVICES "void",
                                             TOOLKIT_DEVICES "none", NULL};
#define TOOLKIT_MOUNTS "/var/run/nvidia-container-devices"
#define TOOLKIT_ANNOTATIONS "cdi.k8s.io/"

struct container read_container(struct json config)
{
    struct container found = {0};
    for (struct json_item item = {0}; json_next(config, &item);) {
        struct json_text key = json_text(item.key);
        if (strcmp(key.chars, "annotations") == 0)
            found.annotations = item.value;
        else if (strcmp(key.chars, "process") == 0)
            found.environment = json_member(item.value, "env");
        else if (strcmp(key.chars, "linux") == 0)
            found.devices = json_member(item.value, "devices");
        else if (strcmp(key.chars, "mounts") == 0)
            found.mounts = item.value;
        else if (strcmp(key.chars, "hooks") == 0)
            found.hooks = item.value;
    }
    return found;
}

static bool has_annotation(const struct container *container, const char *prefix)
{
    for (struct json_item item = {0}; json_next(container->annotations, &item);) {
        if (starts_with(json_text(item.key).chars, prefix))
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

/* containerd copies a pod's annotations to its sandbox, which only holds the namespaces. */
static bool is_pod_sandbox(const struct container *container)
{
    struct json type = json_member(container->annotations, "io.kubernetes.cri.container-type");
    return strcmp(json_text(type).chars, "sandbox") == 0;
}

/* Ignores case and leading white space of any kind, so that a misspelt key is reported. */
static enum request request_in_annotation(const char *key)
{
    const char *name = key;
    while (*name == ' ' || *name == '?' || (unsigned char)*name > '~') /* see json_text */
        name++;
    if (strlen(key) == sizeof(struct json_text) - 1 && strlen(name) < strlen("gpuslice"))
        return REQUEST_POSSIBLE; /* the name is cut off */
    if (strncasecmp(name, "gpuslice", strlen("gpuslice")) != 0)
        return REQUEST_NONE;
    if (strcmp(key, "gpuslice.user") == 0)
        return REQUEST_NONE;
    if (strcmp(key, "gpuslice.wait") == 0 || strcmp(key, "gpuslice.swap") == 0)
        return REQUEST_POSSIBLE; /* it may say "false" */
    char next = name[strlen("gpuslice")];
    return next == '\0' || strchr("./_-", next) != NULL ? REQUEST_CERTAIN : REQUEST_NONE;
}

static enum request request_in_variable(const char *variable)
{
    if (starts_with(variable, "GPUSLICE_")) {
        const char *rest = after_one_of(variable + strlen("GPUSLICE_"), SETTINGS);
        bool is_setting = (rest != NULL && (*rest == '=' || *rest == '_')) ||
                          starts_with(variable, "GPUSLICE_GPUS=") ||
                          starts_with(variable, "GPUSLICE_PRIORITY=");
        return is_setting ? REQUEST_CERTAIN : REQUEST_POSSIBLE; /* a typo, or the image's own */
    }
    const char *rest = after_one_of(variable, FOREIGN_VARIABLES);
    if (rest == NULL)
        return REQUEST_NONE;
    rest += strspn(rest, "_0123456789");
    /* To HAMi, 0 is no limit. */
    return *rest == '=' && strpbrk(rest, "123456789") != NULL ? REQUEST_IF_GPU : REQUEST_POSSIBLE;
}

static enum request stronger(enum request one, enum request other)
{
    return one > other ? one : other;
}

enum request find_request(const struct container *container)
{
    enum request found = REQUEST_NONE;
    for (struct json_item item = {0}; json_next(container->annotations, &item);)
        found = stronger(found, request_in_annotation(json_text(item.key).chars));
    if (found != REQUEST_NONE && is_pod_sandbox(container))
        found = REQUEST_NONE;
    for (struct json_item item = {0}; json_next(container->environment, &item);)
        found = stronger(found, request_in_variable(json_text(item.value).chars));
    return found;
}

static bool has_gpu_device(const struct container *container)
{
    for (struct json_item item = {0}; json_next(container->devices, &item);) {
        struct json major = json_member(item.value, "major");
        if (major.end - major.start == sizeof NVIDIA_MAJOR - 1 &&
            starts_with(major.start, NVIDIA_MAJOR))
            return true;
    }
    return any_starts_with(container->devices, "path", "/dev/nvidia");
}

static bool has_gpu_mount(const struct container *container)
{
    static const char *const HOST_DEV[] = {"/dev", "/dev/", NULL};
    for (struct json_item item = {0}; json_next(container->mounts, &item);) {
        if (is_one_of(json_text(json_member(item.value, "source")).chars, HOST_DEV) &&
            access("/dev/nvidiactl", F_OK) == 0)
            return true;
    }
    return any_starts_with(container->mounts, "destination", "/dev/nvidia");
}

/* Whether the NVIDIA Container Toolkit will run, as a prestart hook or as the next runtime. */
static bool toolkit_will_run(const struct container *container, const char *runtime)
{
    struct json hooks = json_member(container->hooks, "prestart");
    for (struct json_item item = {0}; json_next(hooks, &item);) {
        struct json_text path = json_text(json_member(item.value, "path"));
        if (starts_with(basename(path.chars), "nvidia-"))
            return true;
    }
    return starts_with(basename(runtime), "nvidia-");
}

/* `ctr --gpus` and nerdctl run nvidia-container-cli from a hook, with the GPUs as arguments. */
static bool runs_nvidia_container_cli(const struct container *container, const char *stage)
{
    struct json hooks = json_member(container->hooks, stage);
    for (struct json_item hook = {0}; json_next(hooks, &hook);) {
        struct json words = json_member(hook.value, "args");
        for (struct json_item word = {0}; json_next(words, &word);) {
            struct json_text text = json_text(word.value);
            if (strcmp(basename(text.chars), "nvidia-container-cli") == 0)
                return true;
        }
    }
    return false;
}

static bool asks_toolkit_for_gpu(const struct container *container)
{
    bool asks = false;
    bool declines = false;
    for (struct json_item item = {0}; json_next(container->environment, &item);) {
        struct json_text variable = json_text(item.value);
        asks = asks || after_one_of(variable.chars, TOOLKIT_VARIABLES) != NULL;
        if (starts_with(variable.chars, TOOLKIT_DEVICES))
            declines = is_one_of(variable.chars, TOOLKIT_NO_GPU);
    }
    return (asks && !declines) || has_annotation(container, TOOLKIT_ANNOTATIONS) ||
           any_starts_with(container->mounts, "destination", TOOLKIT_MOUNTS);
}

bool may_have_gpu(const struct container *container, const char *runtime)
{
    /* Every CUDA image sets the toolkit's variables. They mean nothing unless the toolkit runs. */
    return has_gpu_device(container) || has_gpu_mount(container) ||
           runs_nvidia_container_cli(container, "prestart") ||
           runs_nvidia_container_cli(container, "createRuntime") ||
           (toolkit_will_run(container, runtime) && asks_toolkit_for_gpu(container));
}
