/* The functions of NVML that gpuslice-query calls, with NVIDIA's names. */
#ifndef GPUSLICE_QUERY_LIBRARY_H
#define GPUSLICE_QUERY_LIBRARY_H

#include <stdint.h>

enum nvmlReturn_enum {
    NVML_SUCCESS = 0,
    NVML_ERROR_NOT_SUPPORTED = 3,
    NVML_ERROR_INSUFFICIENT_SIZE = 7,
    NVML_ERROR_FUNCTION_NOT_FOUND = 13,
    NVML_ERROR_MEMORY = 20,
};

enum {
    NVML_P2P_CAPS_INDEX_NVLINK = 2,
    NVML_P2P_STATUS_OK = 0,
    NVML_TOPOLOGY_SYSTEM = 50,
};

#define NVML_VALUE_NOT_AVAILABLE UINT64_MAX

typedef struct nvmlDevice_st *nvmlDevice_t;

typedef struct {
    uint32_t version;
    uint64_t total, reserved, free, used;
} nvmlMemory_v2_t;
#define nvmlMemory_v2 ((uint32_t)sizeof(nvmlMemory_v2_t) | 2U << 24)

typedef struct {
    uint32_t gpu, memory;
} nvmlUtilization_t;

/* Version 1 has all that is needed, in a structure that no release changes. */
typedef struct {
    uint32_t pid;
    uint64_t usedGpuMemory;
} nvmlProcessInfo_v1_t;

#define NVML_FUNCTIONS(X)                                                                          \
    X(nvmlInit_v2, void)                                                                           \
    X(nvmlShutdown, void)                                                                          \
    X(nvmlSystemGetDriverVersion, char *, unsigned)                                                \
    X(nvmlDeviceGetCount_v2, unsigned *)                                                           \
    X(nvmlDeviceGetHandleByIndex_v2, unsigned, nvmlDevice_t *)                                     \
    X(nvmlDeviceGetName, nvmlDevice_t, char *, unsigned)                                           \
    X(nvmlDeviceGetUUID, nvmlDevice_t, char *, unsigned)                                           \
    X(nvmlDeviceGetMinorNumber, nvmlDevice_t, unsigned *)                                          \
    X(nvmlDeviceGetMigMode, nvmlDevice_t, unsigned *, unsigned *)                                  \
    X(nvmlDeviceGetMemoryInfo_v2, nvmlDevice_t, nvmlMemory_v2_t *)                                 \
    X(nvmlDeviceGetComputeMode, nvmlDevice_t, unsigned *)                                          \
    X(nvmlDeviceGetUtilizationRates, nvmlDevice_t, nvmlUtilization_t *)                            \
    X(nvmlDeviceGetComputeRunningProcesses, nvmlDevice_t, unsigned *, nvmlProcessInfo_v1_t *)      \
    X(nvmlDeviceGetGraphicsRunningProcesses, nvmlDevice_t, unsigned *, nvmlProcessInfo_v1_t *)     \
    X(nvmlDeviceGetP2PStatus, nvmlDevice_t, nvmlDevice_t, int, int *)                              \
    X(nvmlDeviceGetTopologyCommonAncestor, nvmlDevice_t, nvmlDevice_t, int *)

#define DECLARE_FUNCTION(name, ...) int (*name)(__VA_ARGS__);

/* A function that the library lacks is NULL. */
extern struct nvml {
    NVML_FUNCTIONS(DECLARE_FUNCTION)
    const char *(*nvmlErrorString)(int);
    /* The file that the loader chose. */
    const char *path;
} nvml;

/* The result of a call, and the function's name for an error message. */
struct result {
    int status;
    const char *function;
};

#define CALL(name, ...)                                                                            \
    ((struct result){nvml.name ? nvml.name(__VA_ARGS__) : NVML_ERROR_FUNCTION_NOT_FOUND, #name})

/* Loads the first library of a NULL-terminated list that loads. Returns NULL, or why none did. */
const char *load_nvml(char *const *paths);

#endif
