/* The part of NVML's public interface that the virtual library overrides. */
#ifndef GPUSLICE_NVML_H
#define GPUSLICE_NVML_H

#include <stdint.h>

enum nvml_result {
    NVML_SUCCESS = 0,
    NVML_NOT_FOUND = 6,
    NVML_INSUFFICIENT_SIZE = 7,
    NVML_FUNCTION_NOT_FOUND = 13,
    NVML_VERSION_MISMATCH = 25,
};

#define NVML_UUID_BUFFER 96

struct nvml_memory {
    uint64_t total, free, used;
};

struct nvml_memory_v2 {
    uint32_t version;
    uint64_t total, reserved, free, used;
};

struct nvml_utilization {
    uint32_t gpu, memory;
};

struct nvml_process_sample {
    uint32_t pid;
    uint64_t time_us;
    uint32_t sm, memory, encoder, decoder;
};

struct nvml_process_record {
    uint64_t time_us;
    uint32_t pid, sm, memory, encoder, decoder, jpeg, optical_flow;
};

struct nvml_process_records {
    uint32_t version, count;
    uint64_t since_us;
    struct nvml_process_record *records;
};
#define NVML_PROCESS_RECORDS_V1 ((uint32_t)sizeof(struct nvml_process_records) | 1U << 24)

enum nvml_sampling {
    NVML_SAMPLES_GPU = 1,
    NVML_SAMPLES_MEMORY = 2,
};

struct nvml_sample {
    uint64_t time_us;
    union {
        uint32_t percent;
        uint64_t widest;
    };
};

#pragma GCC visibility push(default)
int nvmlDeviceGetUUID(void *device, char *text, unsigned size);
int nvmlDeviceGetMemoryInfo(void *device, struct nvml_memory *memory);
int nvmlDeviceGetMemoryInfo_v2(void *device, struct nvml_memory_v2 *memory);
int nvmlDeviceGetUtilizationRates(void *device, struct nvml_utilization *rates);
int nvmlDeviceGetSamples(void *device, int type, uint64_t since_us, int *value_type,
                         unsigned *count, struct nvml_sample *samples);
int nvmlDeviceGetProcessUtilization(void *device, struct nvml_process_sample *samples,
                                    unsigned *count, uint64_t since_us);
int nvmlDeviceGetProcessesUtilizationInfo(void *device, struct nvml_process_records *list);
#pragma GCC visibility pop

#endif
