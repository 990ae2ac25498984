/*
 * The virtual NVML, which makes nvidia-smi and other monitors report the slice's memory and
 * utilization. It is mounted over the real libnvidia-ml.so.1 and links against it, so a function
 * that is not defined here resolves to the real one. Process lists are rewritten by the limiter at
 * the ioctl instead, because nvidia-smi gets them through private entry points.
 */
#include "nolibc/sys.h"
#include "nvml/nvml.h"
#include "shm/slice_view.h"

#include <dlfcn.h>
#include <string.h>

/* Weak: in a process without the limiter it is NULL, and the real answers pass unchanged. */
#pragma weak gpuslice_view

/* Calls the real library's definition of a function that we override. */
#define CALL_REAL(function, ...)                                                                   \
    ({                                                                                             \
        static __typeof__(function) *cached;                                                       \
        if (!GS_LOAD(cached))                                                                      \
            GS_STORE(cached, (__typeof__(function) *)dlsym(RTLD_NEXT, #function));                 \
        GS_LOAD(cached) ? GS_LOAD(cached)(__VA_ARGS__) : NVML_ERROR_FUNCTION_NOT_FOUND;            \
    })

static bool parse_uuid(const char *text, uint8_t uuid[GS_UUID_BYTES])
{
    static const char digits[] = "0123456789abcdef";
    if (strncmp(text, "GPU-", 4) != 0)
        return false;
    int count = 0;
    for (text += 4; *text && count < 2 * GS_UUID_BYTES; text++) {
        const char *digit = strchr(digits, *text);
        if (digit) {
            uuid[count / 2] = (uint8_t)(uuid[count / 2] << 4 | (digit - digits));
            count++;
        }
    }
    return count == 2 * GS_UUID_BYTES;
}

static bool view_of(void *device, struct gs_slice_view *view)
{
    char text[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
    uint8_t uuid[GS_UUID_BYTES] = {0};
    return gpuslice_view && nvmlDeviceGetUUID(device, text, sizeof text) == NVML_SUCCESS &&
           parse_uuid(text, uuid) && gpuslice_view(uuid, view);
}

static uint32_t percent(uint32_t ppm)
{
    return (ppm + GS_WHOLE_PPM / 200) / (GS_WHOLE_PPM / 100);
}

/*
 * Replaces the GPU's memory figures with the slice's. `free` keeps the real figure if the GPU has
 * less left than the slice. Returns whether the slice has a memory limit.
 */
static bool shrink_to_slice(void *device, uint64_t *total, uint64_t *free, uint64_t *used)
{
    struct gs_slice_view view = {0};
    if (!view_of(device, &view))
        return false;
    *total = gs_min(*total, view.limit_bytes);
    *used = view.used_bytes;
    *free = gs_min(*free, gs_excess(*total, *used));
    return view.limit_bytes != GS_UNLIMITED;
}

int nvmlDeviceGetMemoryInfo(void *device, nvmlMemory_t *memory)
{
    int result = CALL_REAL(nvmlDeviceGetMemoryInfo, device, memory);
    if (result == NVML_SUCCESS)
        shrink_to_slice(device, &memory->total, &memory->free, &memory->used);
    return result;
}

int nvmlDeviceGetMemoryInfo_v2(void *device, nvmlMemory_v2_t *memory)
{
    int result = CALL_REAL(nvmlDeviceGetMemoryInfo_v2, device, memory);
    if (result == NVML_SUCCESS &&
        shrink_to_slice(device, &memory->total, &memory->free, &memory->used))
        memory->reserved = 0;
    return result;
}

int nvmlDeviceGetUtilizationRates(void *device, nvmlUtilization_t *rates)
{
    int result = CALL_REAL(nvmlDeviceGetUtilizationRates, device, rates);
    struct gs_slice_view view = {0};
    if (result != NVML_SUCCESS || !view_of(device, &view))
        return result;
    /* The driver reports memory activity for the whole GPU. Scale it by the slice's share. */
    uint32_t own = percent(view.utilization_ppm);
    if (rates->gpu > own)
        rates->memory = rates->memory * own / rates->gpu;
    rates->gpu = own;
    return result;
}

/* The slice keeps no history, so every sample is given the slice's current figure. */
int nvmlDeviceGetSamples(void *device, int type, uint64_t lastSeenTimeStamp, int *value_type,
                         unsigned *count, nvmlSample_t *samples)
{
    int result = CALL_REAL(nvmlDeviceGetSamples, device, type, lastSeenTimeStamp, value_type, count,
                           samples);
    nvmlUtilization_t rates;
    if (result != NVML_SUCCESS || !samples ||
        (type != NVML_GPU_UTILIZATION_SAMPLES && type != NVML_MEMORY_UTILIZATION_SAMPLES) ||
        !gpuslice_view || nvmlDeviceGetUtilizationRates(device, &rates) != NVML_SUCCESS)
        return result;
    for (unsigned i = 0; i < *count; i++)
        samples[i].sampleValue.uiVal =
            type == NVML_GPU_UTILIZATION_SAMPLES ? rates.gpu : rates.memory;
    return result;
}

/* NVML's convention for lists: *count is the capacity on entry, and the number needed on return. */
static int fit_processes(const struct gs_slice_view *view, const void *array, unsigned *count)
{
    bool fits = array && *count >= view->process_count;
    *count = view->process_count;
    if (view->process_count == 0)
        return NVML_ERROR_NOT_FOUND;
    return fits ? NVML_SUCCESS : NVML_ERROR_INSUFFICIENT_SIZE;
}

int nvmlDeviceGetProcessUtilization(void *device, nvmlProcessUtilizationSample_t *samples,
                                    unsigned *count, uint64_t lastSeenTimeStamp)
{
    struct gs_process_view processes[GS_MAX_SLOTS];
    struct gs_slice_view view = {.processes = processes, .process_capacity = GS_MAX_SLOTS};
    if (!count || !view_of(device, &view))
        return CALL_REAL(nvmlDeviceGetProcessUtilization, device, samples, count,
                         lastSeenTimeStamp);

    int result = fit_processes(&view, samples, count);
    for (unsigned i = 0; result == NVML_SUCCESS && i < *count; i++)
        samples[i] =
            (nvmlProcessUtilizationSample_t){.pid = processes[i].pid,
                                             .timeStamp = view.now_ns / 1000,
                                             .smUtil = percent(processes[i].utilization_ppm)};
    return result;
}

int nvmlDeviceGetProcessesUtilizationInfo(void *device, nvmlProcessesUtilizationInfo_v1_t *list)
{
    struct gs_process_view processes[GS_MAX_SLOTS];
    struct gs_slice_view view = {.processes = processes, .process_capacity = GS_MAX_SLOTS};
    if (!list || !view_of(device, &view))
        return CALL_REAL(nvmlDeviceGetProcessesUtilizationInfo, device, list);
    if (list->version != nvmlProcessesUtilizationInfo_v1)
        return NVML_ERROR_ARGUMENT_VERSION_MISMATCH;

    int result = fit_processes(&view, list->procUtilArray, &list->processSamplesCount);
    for (unsigned i = 0; result == NVML_SUCCESS && i < list->processSamplesCount; i++)
        list->procUtilArray[i] =
            (nvmlProcessUtilizationInfo_v1_t){.timeStamp = view.now_ns / 1000,
                                              .pid = processes[i].pid,
                                              .smUtil = percent(processes[i].utilization_ppm)};
    return result;
}
