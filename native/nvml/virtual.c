/*
 * The virtual NVML. It is mounted over the real library and depends on it, so every function that
 * is not here falls through. Process lists need nothing here: the limiter answers them at the
 * ioctl, where nvidia-smi's private entry points arrive too.
 */
#include "nolibc/sys.h"
#include "nvml/nvml.h"
#include "shm/slice_view.h"

#include <dlfcn.h>
#include <string.h>

/* In a process without the limiter there is no slice to show, and the real answers stand. */
#pragma weak gpuslice_view

#define CALL_REAL(function, ...)                                                                   \
    ({                                                                                             \
        static __typeof__(function) *cached;                                                       \
        if (!GS_LOAD(cached))                                                                      \
            GS_STORE(cached, (__typeof__(function) *)dlsym(RTLD_NEXT, #function));                 \
        GS_LOAD(cached) ? GS_LOAD(cached)(__VA_ARGS__) : NVML_FUNCTION_NOT_FOUND;                  \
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
    char text[NVML_UUID_BUFFER];
    uint8_t uuid[GS_UUID_BYTES] = {0};
    return gpuslice_view && nvmlDeviceGetUUID(device, text, sizeof text) == NVML_SUCCESS &&
           parse_uuid(text, uuid) && gpuslice_view(uuid, view);
}

static uint32_t percent(uint32_t ppm)
{
    return (ppm + GS_WHOLE_PPM / 200) / (GS_WHOLE_PPM / 100);
}

/* Free stays the real figure where the card has less left than the slice. */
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

int nvmlDeviceGetMemoryInfo(void *device, struct nvml_memory *memory)
{
    int result = CALL_REAL(nvmlDeviceGetMemoryInfo, device, memory);
    if (result == NVML_SUCCESS)
        shrink_to_slice(device, &memory->total, &memory->free, &memory->used);
    return result;
}

int nvmlDeviceGetMemoryInfo_v2(void *device, struct nvml_memory_v2 *memory)
{
    int result = CALL_REAL(nvmlDeviceGetMemoryInfo_v2, device, memory);
    if (result == NVML_SUCCESS &&
        shrink_to_slice(device, &memory->total, &memory->free, &memory->used))
        memory->reserved = 0;
    return result;
}

int nvmlDeviceGetUtilizationRates(void *device, struct nvml_utilization *rates)
{
    int result = CALL_REAL(nvmlDeviceGetUtilizationRates, device, rates);
    struct gs_slice_view view = {0};
    if (result != NVML_SUCCESS || !view_of(device, &view))
        return result;
    /* The driver does not say whose memory traffic it saw. Share it out as the GPU's time is. */
    uint32_t own = percent(view.utilization_ppm);
    if (rates->gpu > own)
        rates->memory = rates->memory * own / rates->gpu;
    rates->gpu = own;
    return result;
}

/* The slice keeps no history, so every sample of the card's gets the slice's present figure. */
int nvmlDeviceGetSamples(void *device, int type, uint64_t since_us, int *value_type,
                         unsigned *count, struct nvml_sample *samples)
{
    int result =
        CALL_REAL(nvmlDeviceGetSamples, device, type, since_us, value_type, count, samples);
    struct nvml_utilization rates;
    if (result != NVML_SUCCESS || !samples ||
        (type != NVML_SAMPLES_GPU && type != NVML_SAMPLES_MEMORY) || !gpuslice_view ||
        nvmlDeviceGetUtilizationRates(device, &rates) != NVML_SUCCESS)
        return result;
    for (unsigned i = 0; i < *count; i++)
        samples[i].percent = type == NVML_SAMPLES_GPU ? rates.gpu : rates.memory;
    return result;
}

/* NVML's protocol for lists: the count goes in as the room, and comes out as the need. */
static int fit_processes(const struct gs_slice_view *view, const void *room, unsigned *count)
{
    bool fits = room && *count >= view->process_count;
    *count = view->process_count;
    if (view->process_count == 0)
        return NVML_NOT_FOUND;
    return fits ? NVML_SUCCESS : NVML_INSUFFICIENT_SIZE;
}

int nvmlDeviceGetProcessUtilization(void *device, struct nvml_process_sample *samples,
                                    unsigned *count, uint64_t since_us)
{
    struct gs_process_view processes[GS_MAX_SLOTS];
    struct gs_slice_view view = {.processes = processes, .process_capacity = GS_MAX_SLOTS};
    if (!count || !view_of(device, &view))
        return CALL_REAL(nvmlDeviceGetProcessUtilization, device, samples, count, since_us);

    int result = fit_processes(&view, samples, count);
    for (unsigned i = 0; result == NVML_SUCCESS && i < *count; i++)
        samples[i] = (struct nvml_process_sample){.pid = processes[i].pid,
                                                  .time_us = view.now_ns / 1000,
                                                  .sm = percent(processes[i].utilization_ppm)};
    return result;
}

int nvmlDeviceGetProcessesUtilizationInfo(void *device, struct nvml_process_records *list)
{
    struct gs_process_view processes[GS_MAX_SLOTS];
    struct gs_slice_view view = {.processes = processes, .process_capacity = GS_MAX_SLOTS};
    if (!list || !view_of(device, &view))
        return CALL_REAL(nvmlDeviceGetProcessesUtilizationInfo, device, list);
    if (list->version != NVML_PROCESS_RECORDS_V1)
        return NVML_VERSION_MISMATCH;

    int result = fit_processes(&view, list->records, &list->count);
    for (unsigned i = 0; result == NVML_SUCCESS && i < list->count; i++)
        list->records[i] =
            (struct nvml_process_record){.time_us = view.now_ns / 1000,
                                         .pid = processes[i].pid,
                                         .sm = percent(processes[i].utilization_ppm)};
    return result;
}
