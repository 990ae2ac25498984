/* A stand-in for libnvidia-ml.so.1: who uses a device, and how much. */
#include "nvml.h"
#include "session.h"

static int list(struct card *card, uint32_t class_id, unsigned *count, struct nvml_process *out)
{
    struct pid_list pids = {.class_id = class_id};
    unsigned room = *count;
    uint32_t status = control(card->subdevice, CTRL_PIDS, &pids, sizeof pids);
    *count = pids.count;
    if (!status && pids.count > room)
        return NVML_INSUFFICIENT_SIZE;
    for (uint32_t done = 0; !status && done < pids.count;) {
        struct pid_info_list infos = {0};
        for (; infos.count < MAX_PID_INFOS && done + infos.count < pids.count; infos.count++)
            infos.entries[infos.count].pid = pids.pids[done + infos.count];
        status = control(card->subdevice, CTRL_PID_INFO, &infos, sizeof infos);
        for (struct pid_info *info = infos.entries; info < infos.entries + infos.count; info++)
            out[done++] =
                (struct nvml_process){info->pid, info->private_bytes + info->shared_owned_bytes,
                                      info->gpu_instance, info->compute_instance};
    }
    return nvml_result(status);
}

static int list_v1(struct card *card, uint32_t class_id, unsigned *count,
                   struct nvml_process_v1 *out)
{
    struct nvml_process found[MAX_PIDS];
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

LIST_FUNCTION(nvmlDeviceGetComputeRunningProcesses, nvml_process_v1, list_v1, CLASS_COMPUTE)
LIST_FUNCTION(nvmlDeviceGetComputeRunningProcesses_v2, nvml_process, list, CLASS_COMPUTE)
LIST_FUNCTION(nvmlDeviceGetComputeRunningProcesses_v3, nvml_process, list, CLASS_COMPUTE)
LIST_FUNCTION(nvmlDeviceGetGraphicsRunningProcesses, nvml_process_v1, list_v1, CLASS_GRAPHICS)
LIST_FUNCTION(nvmlDeviceGetGraphicsRunningProcesses_v2, nvml_process, list, CLASS_GRAPHICS)
LIST_FUNCTION(nvmlDeviceGetGraphicsRunningProcesses_v3, nvml_process, list, CLASS_GRAPHICS)

int simPrivateProcessList(struct card *card, int graphics, unsigned *count,
                          struct nvml_process *processes)
{
    return list(card, graphics ? CLASS_GRAPHICS : CLASS_COMPUTE, count, processes);
}

static uint32_t read_samples(const struct card *card, struct sample_ring *ring)
{
    *ring = (struct sample_ring){.type = SAMPLES_OF_UTILIZATION, .bytes = sizeof ring->samples};
    return control(card->subdevice, CTRL_SAMPLES, ring, sizeof *ring);
}

static const struct sample *latest_but(const struct sample_ring *ring, unsigned age)
{
    size_t next = ring->next_offset / sizeof *ring->samples;
    return &ring->samples[(next + SAMPLE_COUNT - 1 - age) % SAMPLE_COUNT];
}

int nvmlDeviceGetUtilizationRates(struct card *card, struct nvml_utilization *rates)
{
    struct sample_ring ring;
    uint32_t status = read_samples(card, &ring);
    *rates = (struct nvml_utilization){.gpu = latest_but(&ring, 0)->graphics.hundredths / 100};
    return nvml_result(status);
}

/* One entry for each process, with its mean over the samples taken since the given time. */
int nvmlDeviceGetProcessUtilization(struct card *card, struct nvml_process_sample *samples,
                                    unsigned *count, uint64_t since_us)
{
    struct sample_ring ring;
    struct nvml_process_sample sums[SAMPLE_COUNT];
    unsigned room = *count, taken = 0;
    uint32_t status = read_samples(card, &ring);
    if (status)
        return nvml_result(status);
    for (*count = 0; taken < SAMPLE_COUNT; taken++) {
        const struct sample *sample = latest_but(&ring, taken);
        struct nvml_process_sample first = {.pid = sample->graphics.pid,
                                            .time_us = sample->time_ns / 1000};
        if (first.time_us <= since_us)
            break;
        if (!first.pid || !sample->graphics.hundredths)
            continue;
        unsigned at = 0;
        while (at < *count && sums[at].pid != first.pid)
            at++;
        if (at == *count)
            sums[(*count)++] = first;
        sums[at].sm += sample->graphics.hundredths / 100;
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
