/* The part of the driver's interface that maps memory for a GPU and gives the GPU work. */
#ifndef SIM_ABI_MAPPINGS_H
#define SIM_ABI_MAPPINGS_H

#include "abi.h"

#include <fcntl.h>

/* A GPU's node has no driver behind it here. The simulator answers an open with just these flags.
 */
#define GPU_NODE_FLAGS (O_RDWR | O_CLOEXEC | O_NOCTTY | O_NOFOLLOW)

#define USERMODE_BYTES 65536
#define USERMODE_DOORBELL 0x90

/* Not contiguous, cached, and not mapped for the CPU. */
#define NVOS02_FLAGS_OF_PINNED_PAGES 0x40001010U

struct NVOS57_PARAMETERS {
    uint32_t hClient, hObject, target, accessMask;
    uint16_t type;
    uint8_t action;
    uint32_t status;
};
LAYOUT(NVOS57_PARAMETERS, 24);
#define RS_SHARE_TYPE_ALL 1

struct NVB0B5_ALLOCATION_PARAMETERS {
    uint32_t version, engineType;
};

struct NV503C_CTRL_REGISTER_VIDMEM_PARAMS {
    uint32_t hMemory;
    uint64_t address, size, offset;
};
LAYOUT(NV503C_CTRL_REGISTER_VIDMEM_PARAMS, 32);

struct NvNotification {
    uint32_t timeStamp[2], info32;
    uint16_t info16, status;
};

/* SIM_ESC_DOORBELL queues one of these. It works through its bytes evenly over its duration. */
struct work {
    enum work_kind {
        WORK_DELAY,
        WORK_STEP,     /* next_value() of each 64-bit word at `to` */
        WORK_COPY,     /* between GPU addresses */
        WORK_UPLOAD,   /* `from` is an address of the caller's */
        WORK_DOWNLOAD, /* `to` is */
    } kind;
    uint64_t duration_ns, to, from, bytes;
};

struct doorbell_call {
    uint32_t client, channel;
    struct work work;
    uint64_t queued_ns; /* out */
    uint32_t status;
};

/* Linear, so that many steps are quick to predict. A step lost or repeated changes the result. */
static inline uint64_t next_value(uint64_t value)
{
    return value * 6364136223846793005ULL + 1442695040888963407ULL;
}

/* UVM_UNREGISTER_GPU_VASPACE has only the UUID, and then the status. */
struct UVM_REGISTER_GPU_VASPACE_PARAMS {
    uint8_t gpuUuid[16];
    int32_t rmCtrlFd;
    uint32_t hClient, hVaSpace, rmStatus;
};

struct UVM_REGISTER_CHANNEL_PARAMS {
    uint8_t gpuUuid[16];
    int32_t rmCtrlFd;
    uint32_t hClient, hChannel;
    uint64_t base, length;
    uint32_t rmStatus;
};
LAYOUT(UVM_REGISTER_CHANNEL_PARAMS, 56);

/* From release 590 this has no UUID, and UVM_FREE has no length. */
struct UVM_UNREGISTER_CHANNEL_PARAMS {
    uint8_t gpuUuid[16];
    uint32_t hClient, hChannel, rmStatus;
};
#define SHORT_UVM_RELEASE 590

struct UVM_UNMAP_EXTERNAL_PARAMS {
    uint64_t base, length;
    uint8_t gpuUuid[16];
    uint32_t rmStatus;
};

struct UVM_MAP_EXTERNAL_ALLOCATION_PARAMS {
    uint64_t base, length, offset;
    struct UvmGpuMappingAttributes {
        uint8_t gpuUuid[16];
        uint32_t gpuMappingType, others[4];
    } perGpuAttributes[256];
    struct map_tail {
        uint64_t gpuAttributesCount;
        int32_t rmCtrlFd;
        uint32_t hClient, hMemory, rmStatus;
    } tail;
};
LAYOUT(UVM_MAP_EXTERNAL_ALLOCATION_PARAMS, 9264);
#define UvmGpuMappingTypeReadWriteAtomic 1
#define UvmGpuMappingTypeReadOnly 3

/* Before release 550 the list has room for 32 GPUs. */
static inline struct map_tail *tail_of(struct UVM_MAP_EXTERNAL_ALLOCATION_PARAMS *params,
                                       const char *version)
{
    return release_of(version) < 550 ? (struct map_tail *)&params->perGpuAttributes[32]
                                     : &params->tail;
}

#endif
