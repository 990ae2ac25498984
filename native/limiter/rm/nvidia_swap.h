/*
 * The parts of the driver's interface that only swap uses, named as in nvidia.h. They hold for
 * drivers 550.54 to 595, and the host refuses swap on any other. test/driver/check.sh compares this
 * file with NVIDIA's headers.
 */
#ifndef GPUSLICE_NVIDIA_SWAP_H
#define GPUSLICE_NVIDIA_SWAP_H

#include "limiter/rm/nvidia.h"

#define NV_ESC_RM_ALLOC_MEMORY 0x27
#define NV_ESC_RM_SHARE 0x35
#define NV_ESC_RM_ALLOC_CONTEXT_DMA2 0x54
#define NV_ESC_RM_MAP_MEMORY_DMA 0x57
#define NV_ESC_CARD_INFO 200
#define NV_ESC_REGISTER_FD 201
#define NV_ESC_EXPORT_TO_DMABUF_FD 217 /* its argument starts with a descriptor and the client */

#define NV01_MEMORY_SYSTEM_OS_DESCRIPTOR 0x71 /* pinned pages of the process */
#define NV_MEMORY_FABRIC 0xf8
#define GS_FABRIC_MEMORY_HANDLE_OFFSET 40 /* of map.hVidMem in its parameters */
#define NV2080_ENGINE_TYPE_GRAPHICS 1

#define NV0000_CTRL_CMD_CLIENT_GET_ADDR_SPACE_TYPE 0xd01
#define NV0000_CTRL_CMD_CLIENT_SHARE_OBJECT 0xd06
#define NV00E0_CTRL_CMD_EXPORT_MEM 0xe00101
#define NV00FD_CTRL_CMD_ATTACH_MEM 0xfd0102
#define NV503C_CTRL_CMD_REGISTER_VIDMEM 0x503c0104
#define NV503C_CTRL_CMD_UNREGISTER_VIDMEM 0x503c0105 /* its argument is the handle */
#define NVC36F_CTRL_CMD_GPFIFO_GET_WORK_SUBMIT_TOKEN 0xc36f0108U

#define NVOS32_ATTR_COMPR(attr) (((attr) >> 12) & 3)
#define NVOS32_ALLOC_FLAGS_FIXED_ADDRESS_ALLOCATE 0x10U

/* NV_ESC_CARD_INFO takes an array of NV_MAX_DEVICES of these. */
#define NV_MAX_DEVICES 32
typedef struct { /* NOLINT(clang-analyzer-optin.performance.Padding): the driver's layout */
    uint8_t valid;
    uint32_t pci_info[3], gpu_id;
    uint64_t unused[4];
    uint32_t minor_number;
    uint8_t dev_name[10];
} nv_ioctl_card_info_t;

/* NV_ESC_RM_ALLOC_MEMORY. A descriptor follows this structure, as it does NVOS33_PARAMETERS. */
typedef struct {
    uint32_t hRoot, hObjectParent, hObjectNew, hClass, flags;
    void *pMemory;
    uint64_t limit; /* the size less 1 */
    uint32_t status;
} NVOS02_PARAMETERS;
/* NVOS02_FLAGS: PHYSICALITY_NONCONTIGUOUS, COHERENCY_CACHED and MAPPING_NO_MAP. */
#define GS_PIN_FLAGS (1U << 4 | 1U << 12 | 1U << 30)

typedef struct {
    uint32_t hObjectError, hObjectEccError, hVASpace, engineType;
    uint8_t bIsCallingContextVgpuPlugin;
} NV_CHANNEL_GROUP_ALLOCATION_PARAMETERS;

/* The largest size, in these releases, of the parameters whose start nvidia.h declares. */
#define GS_MEMORY_PARAMS_SIZE 128
#define GS_CHANNEL_PARAMS_SIZE 368

typedef struct {
    uint32_t version, engineType;
} NVB0B5_ALLOCATION_PARAMETERS;

typedef struct {
    uint8_t bEnable, bSkipSubmit, bSkipEnable; /* the last is not there before driver 575 */
} NVA06F_CTRL_GPFIFO_SCHEDULE_PARAMS;

typedef struct {
    uint32_t hMemory;
    uint64_t address, size, offset;
} NV503C_CTRL_REGISTER_VIDMEM_PARAMS;

/* The doorbell: a process writes a channel's token here, in its mapping of a usermode object. */
#define NVC361_NOTIFY_CHANNEL_PENDING 0x90

/* The methods of a copy engine. They are the same in every generation's class. */
#define NVC36F_SET_OBJECT 0x0
#define NVC7B5_SET_SEMAPHORE_A 0x240 /* then the low half of the address, and the value */
#define NVC7B5_LAUNCH_DMA 0x300
#define NVC7B5_OFFSET_IN_UPPER 0x400 /* then the low half, and both halves of the destination */
#define NVC7B5_LINE_LENGTH_IN 0x418
/* A GPFIFO entry has the commands' address in its low 40 bits, and their number from this bit. */
#define GS_GP_ENTRY_LENGTH_SHIFT 42
/* LAUNCH_DMA: NON_PIPELINED, FLUSH_ENABLE, RELEASE_ONE_WORD_SEMAPHORE, and PITCH on both sides. */
#define GS_LAUNCH_COPY (2U | 1U << 2 | 1U << 3 | 1U << 7 | 1U << 8)

#define UVM_UNREGISTER_GPU_VASPACE 26U
#define UVM_REGISTER_CHANNEL 27U
#define UVM_UNREGISTER_CHANNEL 28U
#define UVM_MAP_EXTERNAL_ALLOCATION 33U
#define UVM_FREE 34U
#define UVM_UNMAP_EXTERNAL 66U
#define UVM_MAP_EXTERNAL_SPARSE 74U

typedef struct {
    uint8_t gpuUuid[16];
    int32_t rmCtrlFd;
    uint32_t hClient, hChannel;
    uint64_t base, length;
    uint32_t rmStatus;
} UVM_REGISTER_CHANNEL_PARAMS;

typedef struct {
    uint8_t gpuUuid[16];
    uint32_t rmStatus;
} UVM_UNREGISTER_GPU_VASPACE_PARAMS;

/* NVIDIA's UvmGpuMappingAttributes is a GPU's UUID and then this. */
struct gs_mapping_attributes {
    uint32_t gpuMappingType, gpuCachingType, gpuFormatType, gpuElementBits, gpuCompressionType;
};
#define GS_MAPPING_READ_WRITE_ATOMIC 1

typedef struct {
    uint64_t base, length, offset;
    struct {
        uint8_t gpuUuid[16];
        struct gs_mapping_attributes attributes;
    } perGpuAttributes[256];
    uint64_t gpuAttributesCount;
    int32_t rmCtrlFd;
    uint32_t hClient, hMemory, rmStatus;
} UVM_MAP_EXTERNAL_ALLOCATION_PARAMS;

/* Also the argument of UVM_MAP_EXTERNAL_SPARSE. */
typedef struct {
    uint64_t base, length;
    uint8_t gpuUuid[16];
    uint32_t rmStatus;
} UVM_UNMAP_EXTERNAL_PARAMS;

GS_SIZE_IS(nv_ioctl_card_info_t, 72);
GS_SIZE_IS(NVOS02_PARAMETERS, 48);
GS_SIZE_IS(NVOS33_PARAMETERS, 48);
GS_SIZE_IS(NV_CHANNEL_GROUP_ALLOCATION_PARAMETERS, 20);
GS_SIZE_IS(NV503C_CTRL_REGISTER_VIDMEM_PARAMS, 32);
GS_SIZE_IS(UVM_REGISTER_CHANNEL_PARAMS, 56);
GS_SIZE_IS(UVM_UNREGISTER_GPU_VASPACE_PARAMS, 20);
GS_SIZE_IS(UVM_MAP_EXTERNAL_ALLOCATION_PARAMS, 9264);
GS_SIZE_IS(UVM_UNMAP_EXTERNAL_PARAMS, 40);

#endif
