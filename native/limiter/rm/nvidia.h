/*
 * The parts of the interface of NVIDIA's kernel driver (the resource manager, RM) that the limiter
 * uses, for drivers from 535 on. Names are NVIDIA's own, so they can be looked up in
 * open-gpu-kernel-modules, except those that start with GS_ or gs_. Fields called `unused` stand
 * for several that we skip.
 * test/driver/check.sh compares this file with NVIDIA's headers.
 */
#ifndef GPUSLICE_NVIDIA_H
#define GPUSLICE_NVIDIA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The ioctls of /dev/nvidiactl, which NVIDIA calls escapes. */
#define NV_IOCTL_MAGIC 'F'
#define NV_ESC_RM_ALLOC_OBJECT 0x28
#define NV_ESC_RM_FREE 0x29
#define NV_ESC_RM_CONTROL 0x2a
#define NV_ESC_RM_ALLOC 0x2b
#define NV_ESC_RM_DUP_OBJECT 0x34
#define NV_ESC_RM_VID_HEAP_CONTROL 0x4a
#define NV_ESC_RM_MAP_MEMORY 0x4e
#define NV_ESC_RM_UNMAP_MEMORY 0x4f
#define NV_ESC_RM_UPDATE_DEVICE_MAPPING_INFO 0x5e
#define NV_ESC_IOCTL_XFER_CMD 211

/* An escape reports its result in a status field; the ioctl itself usually returns 0. */
#define NV_OK 0
#define NV_ERR_NO_MEMORY 0x51
#define NV_ERR_NOT_SUPPORTED 0x56
#define NV_ERR_GENERIC 0xffff

/* Object classes. The first three all create a client, the root of a tree of objects. */
#define NV01_ROOT 0x0
#define NV01_ROOT_NON_PRIV 0x1
#define NV01_ROOT_CLIENT 0x41
#define NV01_MEMORY_LOCAL_USER 0x40 /* video memory */
#define NV01_DEVICE_0 0x80
#define NV20_SUBDEVICE_0 0x2080
#define KEPLER_CHANNEL_GROUP_A 0xa06c

/*
 * Each GPU generation has its own class for these, always with the same low byte: for example,
 * AMPERE_COMPUTE_A is 0xc6c0 and HOPPER_COMPUTE_A is 0xcbc0. NVIDIA has no name for the pattern.
 */
enum gs_class_family {
    GS_FAMILY_USERMODE = 0x61,
    GS_FAMILY_CHANNEL = 0x6f,
    GS_FAMILY_GRAPHICS = 0x97,
    GS_FAMILY_COPY = 0xb5,
    GS_FAMILY_COMPUTE = 0xc0,
};

static inline bool gs_in_family(uint32_t class_id, enum gs_class_family family)
{
    return class_id > 0xa000 && class_id <= 0xffff && (class_id & 0xff) == family;
}

/* Commands of NV_ESC_RM_CONTROL. The four digits are the class of the object that takes them. */
#define NV0000_CTRL_CMD_GPU_GET_ATTACHED_IDS 0x201
#define NV0000_CTRL_CMD_GPU_GET_ID_INFO_V2 0x205
#define NV0000_CTRL_CMD_GPU_GET_UUID_FROM_GPU_ID 0x275
#define NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECT_TO_FD 0x3d05
#define NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECT_FROM_FD 0x3d06
#define NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECTS_TO_FD 0x3d0b
#define NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECTS_FROM_FD 0x3d0c
#define NV0041_CTRL_CMD_GET_SURFACE_INFO 0x410110
#define NV2080_CTRL_CMD_GPU_GET_PIDS 0x2080018d
#define NV2080_CTRL_CMD_GPU_GET_PID_INFO 0x2080018e
#define NV2080_CTRL_CMD_FIFO_DISABLE_CHANNELS 0x2080110b
#define NV2080_CTRL_CMD_GR_GET_CTXSW_STATS 0x20801215
#define NV2080_CTRL_CMD_FB_GET_INFO 0x20801301
#define NV2080_CTRL_CMD_FB_GET_INFO_V2 0x20801303
#define NV2080_CTRL_CMD_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2 0x20802096
#define NVA06C_CTRL_CMD_GPFIFO_SCHEDULE 0xa06c0101U
#define NVA06C_CTRL_CMD_SET_TIMESLICE 0xa06c0103U
#define NVA06F_CTRL_CMD_GPFIFO_SCHEDULE 0xa06f0103U
#define NVB06F_CTRL_CMD_GET_CHANNEL_HW_STATE 0xb06f010fU

/* NV_ESC_IOCTL_XFER_CMD wraps another escape, whose argument may be too large for an ioctl. */
typedef struct {
    uint32_t cmd, size;
    void *ptr;
} nv_ioctl_xfer_t;

/* NV_ESC_RM_ALLOC_OBJECT */
typedef struct {
    uint32_t hRoot, hObjectParent, hObjectNew, hClass, status;
} NVOS05_PARAMETERS;

/* NV_ESC_RM_ALLOC takes either of the next two. The driver tells them apart by size. */
typedef struct {
    uint32_t hRoot, hObjectParent, hObjectNew, hClass;
    void *pAllocParms;
    uint32_t paramsSize, status;
} NVOS21_PARAMETERS;

typedef struct {
    uint32_t hRoot, hObjectParent, hObjectNew, hClass;
    void *pAllocParms, *pRightsRequested;
    uint32_t paramsSize, flags, status;
} NVOS64_PARAMETERS;
#define NVOS64_FLAGS_FINN_SERIALIZED 1U

/* NV_ESC_RM_FREE */
typedef struct {
    uint32_t hRoot, hObjectParent, hObjectOld, status;
} NVOS00_PARAMETERS;

/* NV_ESC_RM_DUP_OBJECT */
typedef struct {
    uint32_t hClient, hParent, hObject, hClientSrc, hObjectSrc, flags, status;
} NVOS55_PARAMETERS;

/* NV_ESC_RM_MAP_MEMORY, which prepares an mmap. The descriptor for that follows this structure. */
typedef struct {
    uint32_t hClient, hDevice, hMemory;
    uint64_t offset, length;
    void *pLinearAddress;
    uint32_t status, flags;
} NVOS33_PARAMETERS;

/* NV_ESC_RM_UNMAP_MEMORY */
typedef struct {
    uint32_t hClient, hDevice, hMemory;
    void *pLinearAddress;
    uint32_t status, flags;
} NVOS34_PARAMETERS;

/* NV_ESC_RM_UPDATE_DEVICE_MAPPING_INFO, which tells the driver what that mmap returned. */
typedef struct {
    uint32_t hClient, hDevice, hMemory;
    void *pOldCpuAddress, *pNewCpuAddress;
    uint32_t status;
} NVOS56_PARAMETERS;

/* The start of a channel's parameters. USERD is the memory with the channel's put pointer. */
typedef struct {
    uint32_t hObjectError, hObjectBuffer;
    uint64_t gpFifoOffset;
    uint32_t gpFifoEntries, flags, hContextShare, hVASpace, hUserdMemory[8];
    uint64_t userdOffset[8];
} NV_CHANNEL_ALLOC_PARAMS;
#define GS_USERD_PUT_OFFSET 0x8c /* of GPPut, in every generation's USERD */

/* NV_ESC_RM_CONTROL */
typedef struct {
    uint32_t hClient, hObject, cmd, flags;
    void *params;
    uint32_t paramsSize, status;
} NVOS54_PARAMETERS;

/* The start of the parameters of NV01_MEMORY_LOCAL_USER. Releases have only added to the end. */
typedef struct {
    uint32_t owner, type, flags, width, height, pitch, attr, attr2, format, comprCovg, zcullCovg;
    uint64_t rangeLo, rangeHi, size, alignment, offset, limit;
} NV_MEMORY_ALLOCATION_PARAMS;
#define GS_MEMORY_PARAMS_MIN_SIZE 120 /* their size in driver 535 */

/* NVIDIA defines these two as bit ranges of `attr`; here they extract the bits. */
#define NVOS32_ATTR_PAGE_SIZE(attr) (((attr) >> 23) & 3)
#define NVOS32_ATTR_LOCATION(attr) (((attr) >> 25) & 3)
#define NVOS32_ATTR_PAGE_SIZE_DEFAULT 0
#define NVOS32_ATTR_PAGE_SIZE_BIG 2
#define NVOS32_ATTR_PAGE_SIZE_HUGE 3
#define NVOS32_ATTR_LOCATION_VIDMEM 0
#define NVOS32_ALLOC_FLAGS_VIRTUAL 0x80000U

#define NVOS32_FUNCTION_ALLOC_SIZE 2
#define NVOS32_FUNCTION_FREE 3
#define NVOS32_FUNCTION_INFO 5
#define NVOS32_FUNCTION_ALLOC_TILED_PITCH_HEIGHT 6
#define NVOS32_FUNCTION_ALLOC_SIZE_RANGE 14

/* NV_ESC_RM_VID_HEAP_CONTROL. `function` selects the member of `data`. */
typedef struct {
    uint32_t hRoot, hObjectParent, function, hVASpace, unused, status;
    uint64_t total, free;
    union {
        struct {
            uint32_t owner, hMemory, type, flags, attr, unused[6];
            uint64_t size;
        } AllocSize;
        struct {
            uint32_t owner, hMemory, type, flags, height, pitch, attr, unused[5];
            uint64_t size;
        } AllocTiledPitchHeight;
        struct {
            uint32_t owner, hMemory, type, flags, attr, unused[4];
            uint64_t size;
        } AllocSizeRange;
        struct {
            uint32_t owner, hMemory;
        } Free;
        struct {
            uint64_t unused[2], size; /* of the largest free block */
        } Info;
        uint8_t unused[144];
    } data;
} NVOS32_PARAMETERS;

#define NV0000_CTRL_GPU_MAX_ATTACHED_GPUS 32
#define NV0000_CTRL_GPU_INVALID_ID 0xffffffffU

typedef struct {
    uint32_t gpuId, gpuFlags, deviceInstance, unused[5];
} NV0000_CTRL_GPU_GET_ID_INFO_V2_PARAMS;

typedef struct {
    uint32_t gpuId, flags;
    uint8_t gpuUuid[256];
    uint32_t uuidStrLen;
} NV0000_CTRL_GPU_GET_UUID_FROM_GPU_ID_PARAMS;
#define NV0000_CTRL_CMD_GPU_GET_UUID_FROM_GPU_ID_FLAGS_FORMAT_BINARY 2

/* One question and its answer. Several controls take a list of these. */
typedef struct {
    uint32_t index, data;
} NVXXXX_CTRL_XXX_INFO;

typedef struct {
    uint32_t fbInfoListSize;
    NVXXXX_CTRL_XXX_INFO *fbInfoList;
} NV2080_CTRL_FB_GET_INFO_PARAMS;

typedef struct {
    uint32_t fbInfoListSize;
    NVXXXX_CTRL_XXX_INFO fbInfoList[]; /* longer in later releases */
} NV2080_CTRL_FB_GET_INFO_V2_PARAMS;

/* The answers to these are in KiB. FB is the frame buffer, that is, video memory. */
#define NV2080_CTRL_FB_INFO_INDEX_RAM_SIZE 0x7
#define NV2080_CTRL_FB_INFO_INDEX_TOTAL_RAM_SIZE 0x8
#define NV2080_CTRL_FB_INFO_INDEX_HEAP_SIZE 0x9
#define NV2080_CTRL_FB_INFO_INDEX_MAPPABLE_HEAP_SIZE 0xa
#define NV2080_CTRL_FB_INFO_INDEX_LARGEST_FREE_REGION_SIZE_KB 0x12
#define NV2080_CTRL_FB_INFO_INDEX_HEAP_FREE 0x16
#define NV2080_CTRL_FB_INFO_INDEX_USABLE_RAM_SIZE 0x20

typedef struct {
    uint32_t surfaceInfoListSize;
    NVXXXX_CTRL_XXX_INFO *surfaceInfoList;
} NV0041_CTRL_GET_SURFACE_INFO_PARAMS;
#define NV0041_CTRL_SURFACE_INFO_INDEX_PHYS_SIZE 7 /* in units of 4 KiB */
#define NV0041_CTRL_SURFACE_INFO_INDEX_ADDR_SPACE_TYPE 9
#define NV0000_CTRL_CMD_CLIENT_GET_ADDR_SPACE_TYPE_VIDMEM 2

typedef struct {
    uint32_t type, hDevice, hParent, hObject; /* NVIDIA nests the handles in data.rmObject */
} NV0000_CTRL_OS_UNIX_EXPORT_OBJECT;

typedef struct {
    NV0000_CTRL_OS_UNIX_EXPORT_OBJECT object;
    int32_t fd;
    uint32_t flags;
} NV0000_CTRL_OS_UNIX_EXPORT_OBJECT_TO_FD_PARAMS;

typedef struct {
    int32_t fd;
    NV0000_CTRL_OS_UNIX_EXPORT_OBJECT object;
} NV0000_CTRL_OS_UNIX_IMPORT_OBJECT_FROM_FD_PARAMS;

typedef struct {
    int32_t fd;
    uint32_t hDevice;
    uint16_t maxObjects;
    uint8_t metadata[64];
    uint32_t objects[512];
    uint16_t numObjects, index;
} NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_PARAMS;

typedef struct {
    int32_t fd;
    uint32_t hParent, objects[128];
    uint8_t objectTypes[128];
    uint16_t numObjects, index;
} NV0000_CTRL_OS_UNIX_IMPORT_OBJECTS_FROM_FD_PARAMS;

typedef struct {
    uint32_t idType, id, pidTblCount, pidTbl[950];
} NV2080_CTRL_GPU_GET_PIDS_PARAMS;
#define NV2080_CTRL_GPU_GET_PIDS_ID_TYPE_CLASS 0

typedef struct {
    uint32_t pid, index, result;
    uint64_t memPrivate, unused[5]; /* NVIDIA nests these in data.vidMemUsage */
    uint32_t smcSubscription[2];    /* the process's MIG instance */
} NV2080_CTRL_GPU_PID_INFO;

typedef struct {
    uint32_t pidInfoListCount;
    NV2080_CTRL_GPU_PID_INFO pidInfoList[200];
} NV2080_CTRL_GPU_GET_PID_INFO_PARAMS;

#define NV2080_CTRL_FIFO_DISABLE_CHANNELS_MAX_ENTRIES 64

typedef struct {
    uint8_t bDisable;
    uint32_t numChannels;
    uint8_t bOnlyDisableScheduling, bRewindGpPut;
    void *pRunlistPreemptEvent;
    uint32_t hClientList[NV2080_CTRL_FIFO_DISABLE_CHANNELS_MAX_ENTRIES];
    uint32_t hChannelList[NV2080_CTRL_FIFO_DISABLE_CHANNELS_MAX_ENTRIES];
} NV2080_CTRL_FIFO_DISABLE_CHANNELS_PARAMS;

/*
 * Context switch counters. A context is saved when it has gone idle (wfi), or is preempted between
 * thread blocks (cta), between instructions (cilp) or during graphics work (gfxp).
 */
typedef struct {
    uint32_t hChannel, flags, saveCnt, restoreCnt, wfiSaveCnt, ctaSaveCnt, cilpSaveCnt, gfxpSaveCnt;
} NV2080_CTRL_GR_GET_CTXSW_STATS_PARAMS;

/* In NVB06F_CTRL_CMD_GET_CHANNEL_HW_STATE: bit 1, the context must be reloaded; 2, work pending. */
#define GS_CHANNEL_HAS_WORK 6U

/* A ring of GPU utilization samples. Each starts with a timestamp; its size varies by release. */
typedef struct {
    uint8_t type;
    uint32_t bufSize, count, tracker;
    uint8_t samples[];
} NV2080_CTRL_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2_PARAMS;
#define NV2080_CTRL_GPUMON_SAMPLE_TYPE_PERFMON_UTIL 2
#define NV2080_CTRL_PERF_GPUMON_SAMPLE_COUNT_PERFMON_UTIL 72
/* A sample's size and the offset of its gr.util, newest release first. */
#define GS_UTIL_SAMPLE_LAYOUTS(layout) layout(776, 136) layout(704, 124) layout(472, 124)
#define GS_UTIL_FULL_SCALE 10000 /* gr.util when the GPU is always busy */

/* The ioctls of /dev/nvidia-uvm are plain numbers. */
#define UVM_INITIALIZE 0x30000001U /* its argument starts with 64 bits of flags */
#define UVM_INIT_FLAGS_DISABLE_HMM 1U
#define UVM_SET_PREFERRED_LOCATION 42U
#define UVM_UNSET_PREFERRED_LOCATION 43U
#define UVM_ENABLE_READ_DUPLICATION 44U
#define UVM_MIGRATE 51U
#define UVM_MIGRATE_RANGE_GROUP 53U
#define UVM_ALLOC_SEMAPHORE_POOL 68U
#define UVM_VALIDATE_VA_RANGE 72U
#define UVM_CREATE_EXTERNAL_RANGE 73U

/*
 * Also the argument of UVM_UNSET_PREFERRED_LOCATION, UVM_CREATE_EXTERNAL_RANGE and
 * UVM_ENABLE_READ_DUPLICATION. Every other argument that names a range starts with the same two
 * fields.
 */
typedef struct {
    uint64_t base, length;
    uint32_t rmStatus;
} UVM_VALIDATE_VA_RANGE_PARAMS;

/* Before driver 550 there is no NUMA node, and the status is in its place. The size is the same. */
typedef struct {
    uint64_t requestedBase, length;
    uint8_t preferredLocation[16];
    int32_t preferredCpuNumaNode;
    uint32_t rmStatus;
} UVM_SET_PREFERRED_LOCATION_PARAMS;

typedef struct {
    uint64_t base, length;
    uint8_t destinationUuid[16];
    uint32_t flags;
    uint64_t semaphoreAddress; /* if not 0, the driver writes the payload there when it is done */
    uint32_t semaphorePayload;
    int32_t cpuNumaNode;
    uint64_t unused[2];
    uint32_t rmStatus;
} UVM_MIGRATE_PARAMS;

typedef struct {
    uint64_t rangeGroupId;
    uint8_t destinationUuid[16];
    uint32_t rmStatus;
} UVM_MIGRATE_RANGE_GROUP_PARAMS;

#define GS_SIZE_IS(type, bytes) _Static_assert(sizeof(type) == (bytes), #type)
#define GS_OFFSET_IS(type, field, at) _Static_assert(offsetof(type, field) == (at), #field)
GS_SIZE_IS(nv_ioctl_xfer_t, 16);
GS_SIZE_IS(NVOS05_PARAMETERS, 20);
GS_SIZE_IS(NVOS21_PARAMETERS, 32);
GS_SIZE_IS(NVOS64_PARAMETERS, 48);
GS_SIZE_IS(NVOS00_PARAMETERS, 16);
GS_SIZE_IS(NVOS55_PARAMETERS, 28);
GS_SIZE_IS(NVOS54_PARAMETERS, 32);
GS_OFFSET_IS(NV_MEMORY_ALLOCATION_PARAMS, size, 64);
GS_SIZE_IS(NVOS32_PARAMETERS, 184);
GS_OFFSET_IS(NVOS32_PARAMETERS, data.AllocSize.size, 88);
GS_OFFSET_IS(NVOS32_PARAMETERS, data.AllocTiledPitchHeight.size, 88);
GS_OFFSET_IS(NVOS32_PARAMETERS, data.AllocSizeRange.size, 80);
GS_SIZE_IS(NV0000_CTRL_GPU_GET_ID_INFO_V2_PARAMS, 32);
GS_SIZE_IS(NV0000_CTRL_GPU_GET_UUID_FROM_GPU_ID_PARAMS, 268);
GS_SIZE_IS(NV0000_CTRL_OS_UNIX_EXPORT_OBJECT_TO_FD_PARAMS, 24);
GS_SIZE_IS(NV0000_CTRL_OS_UNIX_IMPORT_OBJECT_FROM_FD_PARAMS, 20);
GS_SIZE_IS(NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_PARAMS, 2128);
GS_SIZE_IS(NV0000_CTRL_OS_UNIX_IMPORT_OBJECTS_FROM_FD_PARAMS, 652);
GS_SIZE_IS(NV2080_CTRL_GPU_GET_PIDS_PARAMS, 3812);
GS_SIZE_IS(NV2080_CTRL_GPU_GET_PID_INFO_PARAMS, 14408);
GS_SIZE_IS(NV2080_CTRL_FIFO_DISABLE_CHANNELS_PARAMS, 536);
GS_SIZE_IS(NV2080_CTRL_GR_GET_CTXSW_STATS_PARAMS, 32);
GS_SIZE_IS(NV2080_CTRL_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2_PARAMS, 16);
GS_SIZE_IS(UVM_VALIDATE_VA_RANGE_PARAMS, 24);
GS_SIZE_IS(UVM_SET_PREFERRED_LOCATION_PARAMS, 40);
GS_SIZE_IS(UVM_MIGRATE_PARAMS, 80);
GS_SIZE_IS(UVM_MIGRATE_RANGE_GROUP_PARAMS, 32);

#endif
