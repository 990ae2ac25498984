#include "query/report.h"

#include <inttypes.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define TEXT_BYTES 128

/* The process list can grow between asking for its size and reading it. */
#define LIST_ATTEMPTS 4

FILE *out;

/* Prints `"key":"text"`. */
static void print_text(const char *key, const char *text)
{
    fprintf(out, "\"%s\":\"", key);
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        fprintf(out, *at < ' ' || *at == '"' || *at == '\\' ? "\\u%04x" : "%c", *at);
    fputc('"', out);
}

static void print_error(struct result result)
{
    fprintf(out, "\"error\":{\"function\":\"%s\",\"status\":%d,", result.function, result.status);
    print_text("reason", nvml.nvmlErrorString ? nvml.nvmlErrorString(result.status) : "not NVML");
    fputc('}', out);
}

/* If the call failed, adds the error to the object that is being printed. */
static bool failed(struct result result)
{
    if (result.status == NVML_SUCCESS)
        return false;
    fputc(',', out);
    print_error(result);
    return true;
}

static struct result list_processes(nvmlDevice_t device, bool graphics, unsigned *count,
                                    nvmlProcessInfo_v1_t *list)
{
    return graphics ? CALL(nvmlDeviceGetGraphicsRunningProcesses, device, count, list)
                    : CALL(nvmlDeviceGetComputeRunningProcesses, device, count, list);
}

/* Prints pairs of PID and bytes. Returns false after an error. */
static bool print_processes(nvmlDevice_t device, bool graphics)
{
    static unsigned capacity = 64;
    nvmlProcessInfo_v1_t *list = NULL;
    unsigned count = 0;
    struct result result = {NVML_ERROR_INSUFFICIENT_SIZE, NULL};
    for (int i = 0; i < LIST_ATTEMPTS && result.status == NVML_ERROR_INSUFFICIENT_SIZE; i++) {
        if (count > capacity)
            capacity = 2 * count;
        count = capacity;
        free(list);
        list = calloc(capacity, sizeof *list);
        result = list ? list_processes(device, graphics, &count, list)
                      : (struct result){NVML_ERROR_MEMORY, "calloc"};
    }

    fprintf(out, ",\"%s\":[", graphics ? "graphics" : "compute");
    for (unsigned i = 0; result.status == NVML_SUCCESS && i < count; i++) {
        uint64_t bytes = list[i].usedGpuMemory;
        fprintf(out, "%s[%u,%" PRIu64 "]", i ? "," : "", list[i].pid,
                bytes == NVML_VALUE_NOT_AVAILABLE ? 0 : bytes);
    }
    fputc(']', out);
    free(list);
    return result.status == NVML_ERROR_NOT_SUPPORTED || !failed(result);
}

static void print_usage(nvmlDevice_t device, bool is_mig)
{
    nvmlUtilization_t rates = {0};
    if (CALL(nvmlDeviceGetUtilizationRates, device, &rates).status == NVML_SUCCESS)
        fprintf(out, ",\"utilizationPercent\":%u", rates.gpu);
    unsigned mode = 0;
    if (CALL(nvmlDeviceGetComputeMode, device, &mode).status == NVML_SUCCESS)
        fprintf(out, ",\"computeMode\":%u", mode);
    if (!is_mig && print_processes(device, false))
        print_processes(device, true);
}

/* 0 over NVLink, and otherwise 1 more than the nvmlGpuTopologyLevel_t of the common ancestor. */
static int distance(nvmlDevice_t device, unsigned other_index)
{
    nvmlDevice_t other = NULL;
    int link = -1, level = NVML_TOPOLOGY_SYSTEM;
    if (CALL(nvmlDeviceGetHandleByIndex_v2, other_index, &other).status != NVML_SUCCESS)
        return 1 + NVML_TOPOLOGY_SYSTEM;
    struct result p2p =
        CALL(nvmlDeviceGetP2PStatus, device, other, NVML_P2P_CAPS_INDEX_NVLINK, &link);
    if (p2p.status == NVML_SUCCESS && link == NVML_P2P_STATUS_OK)
        return 0;
    if (CALL(nvmlDeviceGetTopologyCommonAncestor, device, other, &level).status != NVML_SUCCESS)
        return 1 + NVML_TOPOLOGY_SYSTEM;
    return 1 + level;
}

/* Distances are symmetric, so each GPU lists only those to the GPUs before it. */
static void print_distances(nvmlDevice_t device, unsigned index)
{
    fprintf(out, ",\"distances\":[");
    for (unsigned other = 0; other < index; other++)
        fprintf(out, "%s%d", other ? "," : "", distance(device, other));
    fputc(']', out);
}

/* Stops at the first error, so the fields that are present say how far it got. */
static void print_gpu(unsigned index, enum detail detail)
{
    fprintf(out, "\"index\":%u", index);
    nvmlDevice_t device = NULL;
    char name[TEXT_BYTES] = "", uuid[TEXT_BYTES] = "";
    if (failed(CALL(nvmlDeviceGetHandleByIndex_v2, index, &device)) ||
        failed(CALL(nvmlDeviceGetName, device, name, TEXT_BYTES - 1)))
        return;
    fputc(',', out);
    print_text("name", name);

    unsigned current = 0, pending = 0, minor = 0;
    bool is_mig =
        CALL(nvmlDeviceGetMigMode, device, &current, &pending).status == NVML_SUCCESS && current;
    nvmlMemory_v2_t memory = {.version = nvmlMemory_v2};
    struct result memory_result = CALL(nvmlDeviceGetMemoryInfo_v2, device, &memory);
    /* In MIG mode the driver may refuse to give the whole card's figures, which then stay 0. */
    if ((!is_mig && failed(memory_result)) ||
        failed(CALL(nvmlDeviceGetUUID, device, uuid, TEXT_BYTES - 1)) ||
        failed(CALL(nvmlDeviceGetMinorNumber, device, &minor)))
        return;
    fprintf(out, ",\"card\":{");
    print_text("uuid", uuid);
    fprintf(out,
            ",\"minor\":%u,\"isMig\":%s,\"totalBytes\":%" PRIu64 ",\"usableBytes\":%" PRIu64
            "},\"usedBytes\":%" PRIu64 ",\"freeBytes\":%" PRIu64,
            minor, is_mig ? "true" : "false", memory.total, memory.total - memory.reserved,
            memory.used, memory.free);

    if (detail >= DETAIL_USAGE)
        print_usage(device, is_mig);
    if (detail >= DETAIL_TOPOLOGY)
        print_distances(device, index);
}

void print_report(enum detail detail)
{
    char version[TEXT_BYTES] = "";
    unsigned count = 0;
    struct result result = CALL(nvmlSystemGetDriverVersion, version, TEXT_BYTES - 1);
    if (result.status == NVML_SUCCESS)
        result = CALL(nvmlDeviceGetCount_v2, &count);
    if (result.status != NVML_SUCCESS) {
        print_failed_call(result);
        return;
    }

    fputc('{', out);
    print_text("driverVersion", version);
    if (nvml.path) {
        fputc(',', out);
        print_text("nvmlPath", nvml.path);
    }
    fprintf(out, ",\"gpus\":[");
    for (unsigned index = 0; index < count; index++) {
        fprintf(out, "%s{", index ? "," : "");
        print_gpu(index, detail);
        fputc('}', out);
    }
    fputs("]}\n", out);
}

void print_failed_call(struct result result)
{
    fputc('{', out);
    print_error(result);
    fputs("}\n", out);
}

void print_failed_load(const char *reason)
{
    fputc('{', out);
    print_text("loadError", reason);
    fputs("}\n", out);
}
