/* The NVML functions that the virtual library overrides or calls, with NVIDIA's names. */
#ifndef GPUSLICE_NVML_H
#define GPUSLICE_NVML_H

#include <stdint.h>

enum nvmlReturn_enum {
    NVML_SUCCESS = 0,
    NVML_ERROR_NOT_FOUND = 6,
    NVML_ERROR_INSUFFICIENT_SIZE = 7,
    NVML_ERROR_FUNCTION_NOT_FOUND = 13,
    NVML_ERROR_ARGUMENT_VERSION_MISMATCH = 25,
};

#define NVML_DEVICE_UUID_V2_BUFFER_SIZE 96

typedef struct {
    uint64_t total, free, used;
} nvmlMemory_t;

typedef struct {
    uint32_t version;
    uint64_t total, reserved, free, used;
} nvmlMemory_v2_t;

typedef struct {
    uint32_t gpu, memory;
} nvmlUtilization_t;

typedef struct {
    uint32_t pid;
    uint64_t timeStamp;
    uint32_t smUtil, memUtil, encUtil, decUtil;
} nvmlProcessUtilizationSample_t;

typedef struct {
    uint64_t timeStamp;
    uint32_t pid, smUtil, memUtil, encUtil, decUtil, jpgUtil, ofaUtil;
} nvmlProcessUtilizationInfo_v1_t;

typedef struct {
    uint32_t version, processSamplesCount;
    uint64_t lastSeenTimeStamp;
    nvmlProcessUtilizationInfo_v1_t *procUtilArray;
} nvmlProcessesUtilizationInfo_v1_t;
#define nvmlProcessesUtilizationInfo_v1                                                            \
    ((uint32_t)sizeof(nvmlProcessesUtilizationInfo_v1_t) | 1U << 24)

enum nvmlSamplingType_enum {
    NVML_GPU_UTILIZATION_SAMPLES = 1,
    NVML_MEMORY_UTILIZATION_SAMPLES = 2,
};

typedef struct {
    uint64_t timeStamp;
    union {
        uint32_t uiVal;
        uint64_t ullVal;
    } sampleValue;
} nvmlSample_t;

#pragma GCC visibility push(default)
int nvmlDeviceGetUUID(void *device, char *text, unsigned size);
int nvmlDeviceGetMemoryInfo(void *device, nvmlMemory_t *memory);
int nvmlDeviceGetMemoryInfo_v2(void *device, nvmlMemory_v2_t *memory);
int nvmlDeviceGetUtilizationRates(void *device, nvmlUtilization_t *rates);
int nvmlDeviceGetSamples(void *device, int type, uint64_t lastSeenTimeStamp, int *value_type,
                         unsigned *count, nvmlSample_t *samples);
int nvmlDeviceGetProcessUtilization(void *device, nvmlProcessUtilizationSample_t *samples,
                                    unsigned *count, uint64_t lastSeenTimeStamp);
int nvmlDeviceGetProcessesUtilizationInfo(void *device, nvmlProcessesUtilizationInfo_v1_t *list);
#pragma GCC visibility pop

#endif
