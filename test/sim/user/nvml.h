/* The part of NVML's interface that the fake has. */
#ifndef SIM_NVML_H
#define SIM_NVML_H

#include <stdint.h>

enum nvml_result {
    NVML_OK = 0,
    NVML_UNINITIALIZED = 1,
    NVML_INVALID_ARGUMENT = 2,
    NVML_NOT_SUPPORTED = 3,
    NVML_NOT_FOUND = 6,
    NVML_INSUFFICIENT_SIZE = 7,
    NVML_DRIVER_NOT_LOADED = 9,
    NVML_VERSION_MISMATCH = 25,
    NVML_UNKNOWN = 999,
};

enum {
    NVML_TOPOLOGY_SINGLE = 10,
    NVML_TOPOLOGY_NODE = 40,
    NVML_TOPOLOGY_SYSTEM = 50,
    NVML_P2P_CAPS_INDEX_NVLINK = 2,
    NVML_P2P_STATUS_OK = 0,
    NVML_P2P_STATUS_NOT_SUPPORTED = 5,
};

struct card;

struct nvml_memory {
    uint64_t total, free, used;
};

struct nvml_memory_v2 {
    uint32_t version;
    uint64_t total, reserved, free, used;
};
#define NVML_MEMORY_V2 (sizeof(struct nvml_memory_v2) | 2U << 24)

struct nvml_pci {
    char short_id[16];
    uint32_t domain, bus, slot, device, subsystem;
    char id[32];
};

struct nvml_process_v1 {
    uint32_t pid;
    uint64_t used;
};

struct nvml_process {
    uint32_t pid;
    uint64_t used;
    uint32_t gpu_instance, compute_instance;
};

struct nvml_utilization {
    uint32_t gpu, memory;
};

struct nvml_process_sample {
    uint32_t pid;
    uint64_t time_us;
    uint32_t sm, memory, encoder, decoder;
};

#pragma GCC visibility push(default)
const char *nvmlErrorString(int result);
int nvmlInit_v2(void);
int nvmlInitWithFlags(unsigned flags);
int nvmlShutdown(void);
int nvmlSystemGetDriverVersion(char *text, unsigned bytes);
int nvmlSystemGetProcessName(unsigned pid, char *text, unsigned bytes);
int nvmlDeviceGetCount_v2(unsigned *count);
int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct card **card);
int nvmlDeviceGetHandleByUUID(const char *uuid, struct card **card);
int nvmlDeviceGetIndex(struct card *card, unsigned *index);
int nvmlDeviceGetName(struct card *card, char *text, unsigned bytes);
int nvmlDeviceGetUUID(struct card *card, char *text, unsigned bytes);
int nvmlDeviceGetMinorNumber(struct card *card, unsigned *minor);
int nvmlDeviceGetPciInfo_v3(struct card *card, struct nvml_pci *pci);
int nvmlDeviceGetMemoryInfo(struct card *card, struct nvml_memory *memory);
int nvmlDeviceGetMemoryInfo_v2(struct card *card, struct nvml_memory_v2 *memory);
int nvmlDeviceGetMigMode(struct card *card, unsigned *current, unsigned *pending);
int nvmlDeviceGetComputeMode(struct card *card, unsigned *mode);
int nvmlDeviceGetTopologyCommonAncestor(struct card *card, struct card *other, int *level);
int nvmlDeviceGetP2PStatus(struct card *card, struct card *other, int capability, int *status);
int nvmlDeviceGetUtilizationRates(struct card *card, struct nvml_utilization *rates);
int nvmlDeviceGetProcessUtilization(struct card *card, struct nvml_process_sample *samples,
                                    unsigned *count, uint64_t since_us);

typedef int nvml_list_v1(struct card *card, unsigned *count, struct nvml_process_v1 *processes);
typedef int nvml_list(struct card *card, unsigned *count, struct nvml_process *processes);
nvml_list_v1 nvmlDeviceGetComputeRunningProcesses, nvmlDeviceGetGraphicsRunningProcesses;
nvml_list nvmlDeviceGetComputeRunningProcesses_v2, nvmlDeviceGetGraphicsRunningProcesses_v2;
nvml_list nvmlDeviceGetComputeRunningProcesses_v3, nvmlDeviceGetGraphicsRunningProcesses_v3;

/* Stands for the private entry points of the real nvidia-smi, which no wrapper can override. */
int simPrivateProcessList(struct card *card, int graphics, unsigned *count,
                          struct nvml_process *processes);
#pragma GCC visibility pop

int nvml_result(uint32_t status);

#endif
