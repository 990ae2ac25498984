/* A fake libnvidia-ml.so.1: who uses a device, and how much. */
#include "nvml.h"
#include "session.h"

static int list(struct card *card, uint32_t class_id, unsigned *count, struct nvml_process *out)
{
    struct NV2080_CTRL_GPU_GET_PIDS_PARAMS pids = {.id = class_id};
    unsigned room = *count;
    uint32_t status = control(card->subdevice, NV2080_CTRL_CMD_GPU_GET_PIDS, &pids, sizeof pids);
    *count = pids.pidTblCount;
    if (!status && pids.pidTblCount > room)
        return NVML_INSUFFICIENT_SIZE;
    for (uint32_t done = 0; !status && done < pids.pidTblCount;) {
        struct NV2080_CTRL_GPU_GET_PID_INFO_PARAMS infos = {0};
        for (; infos.pidInfoListCount < NV2080_CTRL_GPU_GET_PID_INFO_MAX_COUNT &&
               done + infos.pidInfoListCount < pids.pidTblCount;
             infos.pidInfoListCount++)
            infos.pidInfoList[infos.pidInfoListCount].pid =
                pids.pidTbl[done + infos.pidInfoListCount];
        status = control(card->subdevice, NV2080_CTRL_CMD_GPU_GET_PID_INFO, &infos, sizeof infos);
        for (struct NV2080_CTRL_GPU_PID_INFO *info = infos.pidInfoList;
             info < infos.pidInfoList + infos.pidInfoListCount; info++)
            out[done++] = (struct nvml_process){info->pid, info->memPrivate + info->memSharedOwned,
                                                info->gpuInstanceId, info->computeInstanceId};
    }
    return nvml_result(status);
}

static int list_v1(struct card *card, uint32_t class_id, unsigned *count,
                   struct nvml_process_v1 *out)
{
    struct nvml_process found[NV2080_CTRL_GPU_GET_PIDS_MAX_COUNT];
    int result = list(card, class_id, count, found);
    for (unsigned i = 0; result == NVML_OK && i < *count; i++)
        out[i] = (struct nvml_process_v1){found[i].pid, found[i].used};
    return result;
}

#define LIST_FUNCTION(name, entry, lister, class_id)                                               \
    int name(struct card *card, unsigned *count, struct entry *processes)                          \
    {                                                                                              \
        return lister(card, class_id, count, processes);                                           \
    }

LIST_FUNCTION(nvmlDeviceGetComputeRunningProcesses, nvml_process_v1, list_v1, HOPPER_COMPUTE_A)
LIST_FUNCTION(nvmlDeviceGetComputeRunningProcesses_v2, nvml_process, list, HOPPER_COMPUTE_A)
LIST_FUNCTION(nvmlDeviceGetComputeRunningProcesses_v3, nvml_process, list, HOPPER_COMPUTE_A)
LIST_FUNCTION(nvmlDeviceGetGraphicsRunningProcesses, nvml_process_v1, list_v1, HOPPER_A)
LIST_FUNCTION(nvmlDeviceGetGraphicsRunningProcesses_v2, nvml_process, list, HOPPER_A)
LIST_FUNCTION(nvmlDeviceGetGraphicsRunningProcesses_v3, nvml_process, list, HOPPER_A)

int simPrivateProcessList(struct card *card, int graphics, unsigned *count,
                          struct nvml_process *processes)
{
    return list(card, graphics ? HOPPER_A : HOPPER_COMPUTE_A, count, processes);
}

static uint32_t
read_samples(const struct card *card,
             struct NV2080_CTRL_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2_PARAMS *ring)
{
    *ring = (struct NV2080_CTRL_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2_PARAMS){
        .type = NV2080_CTRL_GPUMON_SAMPLE_TYPE_PERFMON_UTIL, .bufSize = sizeof ring->samples};
    return control(card->subdevice, NV2080_CTRL_CMD_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2, ring,
                   sizeof *ring);
}

static const struct NV2080_CTRL_PERF_GPUMON_PERFMON_UTIL_SAMPLE *
latest_but(const struct NV2080_CTRL_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2_PARAMS *ring,
           unsigned age)
{
    size_t next = ring->tracker / sizeof *ring->samples;
    return &ring->samples[(next + NV2080_CTRL_PERF_GPUMON_SAMPLE_COUNT_PERFMON_UTIL - 1 - age) %
                          NV2080_CTRL_PERF_GPUMON_SAMPLE_COUNT_PERFMON_UTIL];
}

int nvmlDeviceGetUtilizationRates(struct card *card, struct nvml_utilization *rates)
{
    struct NV2080_CTRL_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2_PARAMS ring;
    uint32_t status = read_samples(card, &ring);
    *rates = (struct nvml_utilization){.gpu = latest_but(&ring, 0)->gr.hundredths / 100};
    return nvml_result(status);
}

/* One entry for each process, with its mean over the samples taken since the given time. */
int nvmlDeviceGetProcessUtilization(struct card *card, struct nvml_process_sample *samples,
                                    unsigned *count, uint64_t since_us)
{
    struct NV2080_CTRL_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2_PARAMS ring;
    struct nvml_process_sample sums[NV2080_CTRL_PERF_GPUMON_SAMPLE_COUNT_PERFMON_UTIL];
    unsigned room = *count, taken = 0;
    uint32_t status = read_samples(card, &ring);
    if (status)
        return nvml_result(status);
    for (*count = 0; taken < NV2080_CTRL_PERF_GPUMON_SAMPLE_COUNT_PERFMON_UTIL; taken++) {
        const struct NV2080_CTRL_PERF_GPUMON_PERFMON_UTIL_SAMPLE *sample = latest_but(&ring, taken);
        struct nvml_process_sample first = {.pid = sample->gr.pid,
                                            .time_us = sample->timeStamp / 1000};
        if (first.time_us <= since_us)
            break;
        if (!first.pid || !sample->gr.hundredths)
            continue;
        unsigned at = 0;
        while (at < *count && sums[at].pid != first.pid)
            at++;
        if (at == *count)
            sums[(*count)++] = first;
        sums[at].sm += sample->gr.hundredths / 100;
    }
    if (*count == 0)
        return NVML_NOT_FOUND;
    if (!samples || room < *count)
        return NVML_INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++) {
        samples[i] = sums[i];
        samples[i].sm /= taken;
    }
    return NVML_OK;
}
