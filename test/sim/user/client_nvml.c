/* gpu-client's commands that ask NVML, as nvidia-ml-py would. Each starts with a GPU's index. */
#include "../abi.h"
#include "client.h"
#include "nvml.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define NVML_NAMED(name) find_symbol(&library, "libnvidia-ml.so.1", name)
#define NVML(name) ((__typeof__(name) *)NVML_NAMED(#name))

static void *library;

static int open_card(char **rest, struct card **card)
{
    return NVML(nvmlInit_v2)() ?: NVML(nvmlDeviceGetHandleByIndex_v2)((unsigned)number(rest), card);
}

static int memory(char **rest)
{
    struct card *card;
    struct nvml_memory v1 = {0};
    struct nvml_memory_v2 v2 = {.version = NVML_MEMORY_V2};
    int result = open_card(rest, &card);
    if (!result && number(rest) == 1) {
        result = NVML(nvmlDeviceGetMemoryInfo)(card, &v1);
        v2 = (struct nvml_memory_v2){.total = v1.total, .free = v1.free, .used = v1.used};
    } else if (!result) {
        result = NVML(nvmlDeviceGetMemoryInfo_v2)(card, &v2);
    }
    tell(",\"total\":%" PRIu64 ",\"free\":%" PRIu64 ",\"used\":%" PRIu64 ",\"reserved\":%" PRIu64,
         v2.total, v2.free, v2.used, v2.reserved);
    return result;
}

/* Asks for the count first, then for the list. */
static int processes(char **rest)
{
    static union {
        struct nvml_process_v1 v1[NV2080_CTRL_GPU_GET_PIDS_MAX_COUNT];
        struct nvml_process later[NV2080_CTRL_GPU_GET_PIDS_MAX_COUNT];
    } found;
    struct card *card;
    char name[64];
    unsigned count = 0;
    int result = open_card(rest, &card);
    if (result)
        return result;
    const char *kind = strcmp(word(rest, "compute"), "graphics") == 0 ? "Graphics" : "Compute";
    const char *version = word(rest, "3");
    int first = *version == '1';
    snprintf(name, sizeof name, "nvmlDeviceGet%sRunningProcesses%s%s", kind, first ? "" : "_v",
             first ? "" : version);
    int (*list)(struct card *, unsigned *, void *) = NVML_NAMED(name);
    result = list(card, &count, NULL);
    if (result == NVML_INSUFFICIENT_SIZE && count <= NV2080_CTRL_GPU_GET_PIDS_MAX_COUNT)
        result = list(card, &count, &found);
    tell(",\"processes\":[");
    for (unsigned i = 0; !result && i < count; i++)
        tell("%s{\"pid\":%u,\"used\":%" PRIu64 "}", i ? "," : "",
             first ? found.v1[i].pid : found.later[i].pid,
             first ? found.v1[i].used : found.later[i].used);
    tell("]");
    return result;
}

static int utilization(char **rest)
{
    static struct nvml_process_sample samples[NV2080_CTRL_GPU_GET_PIDS_MAX_COUNT];
    struct card *card;
    struct nvml_utilization rates = {0};
    unsigned count = NV2080_CTRL_GPU_GET_PIDS_MAX_COUNT;
    int result = open_card(rest, &card) ?: NVML(nvmlDeviceGetUtilizationRates)(card, &rates);
    if (result || NVML(nvmlDeviceGetProcessUtilization)(card, samples, &count, 0))
        count = 0;
    tell(",\"percent\":%u,\"processes\":[", rates.gpu);
    for (unsigned i = 0; i < count; i++)
        tell("%s{\"pid\":%u,\"percent\":%u}", i ? "," : "", samples[i].pid, samples[i].sm);
    tell("]");
    return result;
}

const struct command nvml_commands[] = {
    {"nvml-memory", memory},
    {"nvml-processes", processes},
    {"nvml-utilization", utilization},
    {NULL, NULL},
};
