/*
 * The interface of NVIDIA's kernel driver, as the simulated driver and the fake libraries use it,
 * with NVIDIA's identifiers. It follows NVIDIA's open kernel modules (release 580). It is kept
 * apart from the limiter's own declarations on purpose, so that a mistake in either fails a test.
 */
#ifndef SIM_ABI_H
#define SIM_ABI_H

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#define MIB (1024ULL * 1024)
#define CONTROL_DEVICE "/dev/nvidiactl"
#define UVM_DEVICE "/dev/nvidia-uvm"
#define NV_IOCTL_MAGIC 'F'
#define MAX_GPUS 32
#define NV0000_CTRL_GPU_INVALID_ID 0xffffffffU

enum escape {
    NV_ESC_RM_ALLOC_MEMORY = 0x27,
    NV_ESC_RM_FREE = 0x29,
    NV_ESC_RM_CONTROL = 0x2a,
    NV_ESC_RM_ALLOC = 0x2b,
    NV_ESC_RM_DUP_OBJECT = 0x34,
    NV_ESC_RM_SHARE = 0x35,
    NV_ESC_RM_VID_HEAP_CONTROL = 0x4a,
    NV_ESC_RM_MAP_MEMORY = 0x4e,
    NV_ESC_RM_UNMAP_MEMORY = 0x4f,
    NV_ESC_RM_UPDATE_DEVICE_MAPPING_INFO = 0x5e,
    NV_ESC_CARD_INFO = 200,
    NV_ESC_REGISTER_FD = 201,
    NV_ESC_CHECK_VERSION_STR = 210,
    NV_ESC_IOCTL_XFER_CMD = 211,
    /* Not NVIDIA's. Real work reaches a card through mapped memory, with no system call. */
    SIM_ESC_DOORBELL = 0xf0,
};

enum uvm_request {
    UVM_REGISTER_GPU_VASPACE = 25,
    UVM_UNREGISTER_GPU_VASPACE = 26,
    UVM_REGISTER_CHANNEL = 27,
    UVM_UNREGISTER_CHANNEL = 28,
    UVM_MAP_EXTERNAL_ALLOCATION = 33,
    UVM_FREE = 34,
    UVM_SET_PREFERRED_LOCATION = 42,
    UVM_UNSET_PREFERRED_LOCATION = 43,
    UVM_ENABLE_READ_DUPLICATION = 44,
    UVM_DISABLE_READ_DUPLICATION = 45,
    UVM_MIGRATE = 51,
    UVM_UNMAP_EXTERNAL = 66,
    UVM_ALLOC_SEMAPHORE_POOL = 68,
    UVM_VALIDATE_VA_RANGE = 72,
    UVM_CREATE_EXTERNAL_RANGE = 73,
    /* Not NVIDIA's. The real driver learns these from its mmap handlers and from page faults. */
    SIM_UVM_MAPPED = 0xf0,
    SIM_UVM_UNMAPPED = 0xf1,
    SIM_UVM_TOUCHED = 0xf2,
    UVM_INITIALIZE = 0x30000001,
    UVM_DEINITIALIZE = 0x30000002,
};
#define UVM_INIT_FLAGS_DISABLE_HMM 1U
#define UVM_MIGRATE_FLAG_ASYNC 1U
#define UVM_CPU_UUID "\xa6\x5e\x0f\x4e\xd7\xd4\x7b\xa2\x50\x47\x41\x2c\x14\x2a\x77\x73"

enum status {
    NV_OK = 0,
    NV_ERR_INSERT_DUPLICATE_NAME = 0x19,
    NV_ERR_INSUFFICIENT_PERMISSIONS = 0x1b,
    NV_ERR_INVALID_ADDRESS = 0x1e,
    NV_ERR_INVALID_ARGUMENT = 0x1f,
    NV_ERR_INVALID_CHANNEL = 0x21,
    NV_ERR_INVALID_CLIENT = 0x23,
    NV_ERR_INVALID_DEVICE = 0x26,
    NV_ERR_INVALID_FLAGS = 0x29,
    NV_ERR_INVALID_LIMIT = 0x2e,
    NV_ERR_INVALID_OBJECT_HANDLE = 0x33,
    NV_ERR_INVALID_OBJECT_PARENT = 0x36,
    NV_ERR_INVALID_OFFSET = 0x37,
    NV_ERR_INVALID_PARAM_STRUCT = 0x3a,
    NV_ERR_INVALID_PARAMETER = 0x3b,
    NV_ERR_NO_MEMORY = 0x51,
    NV_ERR_NOT_SUPPORTED = 0x56,
    NV_ERR_OBJECT_NOT_FOUND = 0x57,
    NV_ERR_STATE_IN_USE = 0x63,
    NV_ERR_UVM_ADDRESS_IN_USE = 0x68,
    NV_ERR_GENERIC = 0xffff,
};

enum object_class {
    NV01_ROOT = 0x00,
    NV01_ROOT_NON_PRIV = 0x01,
    NV01_MEMORY_SYSTEM = 0x3e,
    NV01_MEMORY_LOCAL_USER = 0x40,
    NV01_ROOT_CLIENT = 0x41,
    NV01_MEMORY_SYSTEM_OS_DESCRIPTOR = 0x71,
    NV01_DEVICE_0 = 0x80,
    NV20_SUBDEVICE_0 = 0x2080,
    NV50_THIRD_PARTY_P2P = 0x503c,
    NV50_MEMORY_VIRTUAL = 0x50a0,
    FERMI_CONTEXT_SHARE_A = 0x9067,
    FERMI_VASPACE_A = 0x90f1,
    KEPLER_CHANNEL_GROUP_A = 0xa06c,
    HOPPER_USERMODE_A = 0xc661,
    HOPPER_CHANNEL_GPFIFO_A = 0xc86f,
    HOPPER_DMA_COPY_A = 0xc8b5,
    HOPPER_A = 0xcb97,
    HOPPER_COMPUTE_A = 0xcbc0,
};

#define NV0000_CTRL_CMD_GPU_GET_ATTACHED_IDS 0x201U
#define NV0000_CTRL_CMD_GPU_GET_ID_INFO 0x202U
#define NV0000_CTRL_CMD_GPU_GET_ID_INFO_V2 0x205U
#define NV0000_CTRL_CMD_GPU_GET_PROBED_IDS 0x214U
#define NV0000_CTRL_CMD_GPU_GET_UUID_FROM_GPU_ID 0x275U
#define NV0000_CTRL_CMD_CLIENT_GET_ADDR_SPACE_TYPE 0xd01U
#define NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECT_TO_FD 0x3d05U
#define NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECT_FROM_FD 0x3d06U
#define NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECTS_TO_FD 0x3d0bU
#define NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECTS_FROM_FD 0x3d0cU
#define NV0041_CTRL_CMD_GET_SURFACE_INFO 0x410110U
#define NV2080_CTRL_CMD_GPU_GET_INFO_V2 0x20800102U
#define NV2080_CTRL_CMD_GPU_GET_NAME_STRING 0x20800110U
#define NV2080_CTRL_CMD_GPU_QUERY_COMPUTE_MODE_RULES 0x20800131U
#define NV2080_CTRL_CMD_GPU_GET_GID_INFO 0x2080014aU
#define NV2080_CTRL_CMD_GPU_GET_PIDS 0x2080018dU
#define NV2080_CTRL_CMD_GPU_GET_PID_INFO 0x2080018eU
#define NV2080_CTRL_CMD_FIFO_DISABLE_CHANNELS 0x2080110bU
#define NV2080_CTRL_CMD_GR_GET_CTXSW_STATS 0x20801215U
#define NV2080_CTRL_CMD_FB_GET_INFO 0x20801301U
#define NV2080_CTRL_CMD_FB_GET_INFO_V2 0x20801303U
#define NV2080_CTRL_CMD_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2 0x20802096U
#define NV503C_CTRL_CMD_REGISTER_VIDMEM 0x503c0104U
#define NV503C_CTRL_CMD_UNREGISTER_VIDMEM 0x503c0105U
#define NVA06C_CTRL_CMD_GPFIFO_SCHEDULE 0xa06c0101U
#define NVA06C_CTRL_CMD_SET_TIMESLICE 0xa06c0103U
#define NVA06C_CTRL_CMD_GET_TIMESLICE 0xa06c0104U
#define NVB06F_CTRL_CMD_GET_CHANNEL_HW_STATE 0xb06f010fU
#define NVC36F_CTRL_CMD_GPFIFO_GET_WORK_SUBMIT_TOKEN 0xc36f0108U

#define LAYOUT(name, bytes) _Static_assert(sizeof(struct name) == (bytes), "layout of " #name)

/* Escapes. Addresses are 64-bit numbers whatever the caller's word size. */

/* The fields that NVOS64_PARAMETERS and NVOS21_PARAMETERS begin with. */
struct alloc_head {
    uint32_t hRoot, hObjectParent, hObjectNew, hClass;
    uint64_t pAllocParms;
};

struct NVOS64_PARAMETERS {
    struct alloc_head head;
    uint64_t pRightsRequested;
    uint32_t paramsSize, flags, status;
};
LAYOUT(NVOS64_PARAMETERS, 48);

struct NVOS21_PARAMETERS {
    struct alloc_head head;
    uint32_t paramsSize, status;
};
LAYOUT(NVOS21_PARAMETERS, 32);

struct nv_ioctl_nvos02_parameters_with_fd {
    uint32_t hRoot, hObjectParent, hObjectNew, hClass, flags;
    uint64_t pMemory, limit;
    uint32_t status, padding;
    int32_t fd;
};
LAYOUT(nv_ioctl_nvos02_parameters_with_fd, 56);

struct NVOS00_PARAMETERS {
    uint32_t hRoot, hObjectParent, hObjectOld, status;
};

struct NVOS54_PARAMETERS {
    uint32_t hClient, hObject, cmd, flags;
    uint64_t params;
    uint32_t paramsSize, status;
};
LAYOUT(NVOS54_PARAMETERS, 32);

struct NVOS55_PARAMETERS {
    uint32_t hClient, hParent, hObject, hClientSrc, hObjectSrc, flags, status;
};
LAYOUT(NVOS55_PARAMETERS, 28);

struct nv_ioctl_nvos33_parameters_with_fd {
    uint32_t hClient, hDevice, hMemory;
    uint64_t offset, length, pLinearAddress;
    uint32_t status, flags;
    int32_t fd;
};
LAYOUT(nv_ioctl_nvos33_parameters_with_fd, 56);

struct NVOS34_PARAMETERS {
    uint32_t hClient, hDevice, hMemory;
    uint64_t pLinearAddress;
    uint32_t status, flags;
};
LAYOUT(NVOS34_PARAMETERS, 32);

struct NVOS56_PARAMETERS {
    uint32_t hClient, hDevice, hMemory;
    uint64_t pOldCpuAddress, pNewCpuAddress;
    uint32_t status;
};
LAYOUT(NVOS56_PARAMETERS, 40);

enum heap_function {
    NVOS32_FUNCTION_ALLOC_SIZE = 2,
    NVOS32_FUNCTION_FREE = 3,
    NVOS32_FUNCTION_INFO = 5,
    NVOS32_FUNCTION_ALLOC_TILED_PITCH_HEIGHT = 6,
    NVOS32_FUNCTION_ALLOC_SIZE_RANGE = 14,
};

struct NVOS32_PARAMETERS {
    uint32_t hRoot, hObjectParent, function, hVASpace;
    int16_t ivcHeapNumber;
    uint32_t status;
    uint64_t total, free;
    uint32_t owner, hMemory;
    union {
        struct {
            uint32_t type, flags, attr, layout[6];
            uint64_t size;
        } AllocSize;
        struct {
            uint32_t type, flags, height, pitch, attr, layout[5];
            uint64_t size;
        } AllocTiledPitchHeight;
        struct {
            uint32_t type, flags, attr, layout[4];
            uint64_t size;
        } AllocSizeRange;
        uint32_t free_flags;
        uint8_t longest[136];
    };
};
LAYOUT(NVOS32_PARAMETERS, 184);
_Static_assert(offsetof(struct NVOS32_PARAMETERS, AllocSize.size) == 88, "function 2");
_Static_assert(offsetof(struct NVOS32_PARAMETERS, AllocTiledPitchHeight.size) == 88, "function 6");
_Static_assert(offsetof(struct NVOS32_PARAMETERS, AllocSizeRange.size) == 80, "function 14");

#define NVOS32_ALLOC_FLAGS_MEMORY_HANDLE_PROVIDED 0x4000U
#define NVOS32_ALLOC_FLAGS_VIRTUAL 0x80000U
#define NVOS32_FREE_FLAGS_MEMORY_HANDLE_PROVIDED 1U
#define ATTR_PAGE_SHIFT 23 /* two bits: default, 4 KiB, 64 KiB, 2 MiB */
#define ATTR_HUGE_PAGES (3U << ATTR_PAGE_SHIFT)
#define ATTR_IN_HOST (1U << 25)
#define ATTR_ANYWHERE (3U << 25)

struct nv_ioctl_xfer_t {
    uint32_t cmd, size;
    uint64_t ptr;
};

struct nv_ioctl_card_info_t {
    uint8_t valid, padding[3];
    uint32_t domain;
    uint8_t bus, slot, function, more_padding;
    uint16_t vendor, device;
    uint32_t gpu_id;
    uint16_t interrupt;
    uint64_t windows[4];
    uint32_t minor_number;
    char name[10];
};
LAYOUT(nv_ioctl_card_info_t, 72);

struct nv_ioctl_rm_api_version_t {
    uint32_t cmd, reply;
    char versionString[64];
};
#define NV_RM_API_VERSION_CMD_QUERY '2'

struct UVM_INITIALIZE_PARAMS {
    uint64_t flags;
    uint32_t rmStatus;
};

struct UVM_VALIDATE_VA_RANGE_PARAMS {
    uint64_t base, length;
    uint32_t rmStatus;
};

struct UVM_SET_PREFERRED_LOCATION_PARAMS {
    uint64_t requestedBase, length;
    uint8_t preferredLocation[16];
    int32_t preferredCpuNumaNode;
    uint32_t rmStatus;
};

struct UVM_MIGRATE_PARAMS {
    uint64_t base, length;
    uint8_t destinationUuid[16];
    uint32_t flags;
    uint64_t semaphoreAddress;
    uint32_t semaphorePayload;
    int32_t cpuNumaNode;
    uint64_t userSpaceStart, userSpaceLength;
    uint32_t rmStatus;
};

/* Parameters of allocations. */

struct NV0080_ALLOC_PARAMETERS {
    uint32_t deviceId, unused[13];
};
LAYOUT(NV0080_ALLOC_PARAMETERS, 56);

struct NV_MEMORY_ALLOCATION_PARAMS {
    uint32_t owner, type, flags, width, height, pitch, attr, attr2, layout[3];
    uint64_t range[2], size, alignment, offset, limit, address;
    uint32_t unused[5];
};
LAYOUT(NV_MEMORY_ALLOCATION_PARAMS, 128);
_Static_assert(offsetof(struct NV_MEMORY_ALLOCATION_PARAMS, size) == 64, "allocation size");

struct NV_CHANNEL_GROUP_ALLOCATION_PARAMETERS {
    uint32_t hObjectError, hObjectEccError, hVASpace, engineType, bIsCallingContextVgpuPlugin;
};
#define NV2080_ENGINE_TYPE_GRAPHICS 1U /* compute runs on it too */
#define NV2080_ENGINE_TYPE_COPY0 9U

struct NV_CHANNEL_ALLOC_PARAMS {
    uint32_t hObjectError, hObjectBuffer;
    uint64_t gpFifoOffset;
    uint32_t gpFifoEntries, flags, hContextShare, hVASpace, hUserdMemory[8];
    uint64_t userdOffset[8];
    uint32_t engineType, rest[59];
};
LAYOUT(NV_CHANNEL_ALLOC_PARAMS, 368);

/* A channel's USERD. The program advances GPPut with each submission. */
struct userd {
    uint32_t unused[35], GPPut, rest[92];
};
LAYOUT(userd, 512);

/* Parameters of controls. */

struct NVXXXX_CTRL_XXX_INFO {
    uint32_t index, data;
};

/* The V2 form of a list of queries. Its capacity varies; this is release 580's for memory. */
struct info_list {
    uint32_t count;
    struct NVXXXX_CTRL_XXX_INFO entries[128];
};
LAYOUT(info_list, 1028);
#define GPU_INFO_LIST_BYTES 564

static inline long release_of(const char *version)
{
    return strtol(version, NULL, 10);
}

static inline size_t fb_info_list_bytes(const char *version)
{
    long release = release_of(version);
    return release < 545 ? 436 : release < 560 ? 444 : release < 580 ? 460 : 1028;
}

/* The older form of such a list, which points at its entries. */
struct info_pointer {
    uint32_t count;
    uint64_t entries;
};

/* The sizes under FB_INFO are in KiB, and PHYS_SIZE is in units of 4 KiB. */
enum info_index {
    NV2080_CTRL_FB_INFO_INDEX_RAM_SIZE = 0x07,
    NV2080_CTRL_FB_INFO_INDEX_TOTAL_RAM_SIZE = 0x08,
    NV2080_CTRL_FB_INFO_INDEX_HEAP_SIZE = 0x09,
    NV2080_CTRL_FB_INFO_INDEX_BUS_WIDTH = 0x0b,
    NV2080_CTRL_FB_INFO_INDEX_HEAP_FREE = 0x16,
    NV2080_CTRL_FB_INFO_INDEX_USABLE_RAM_SIZE = 0x20,
    NV2080_CTRL_GPU_INFO_INDEX_GPU_SMC_MODE = 0x2a, /* MIG: 1 on, 2 off */
    NV0041_CTRL_SURFACE_INFO_INDEX_PHYS_SIZE_LO = 2,
    NV0041_CTRL_SURFACE_INFO_INDEX_PHYS_SIZE_HI = 3,
    NV0041_CTRL_SURFACE_INFO_INDEX_PHYS_SIZE = 7,
    NV0041_CTRL_SURFACE_INFO_INDEX_ADDR_SPACE_TYPE = 9,
};

struct NV0000_CTRL_GPU_GET_ID_INFO_V2_PARAMS {
    uint32_t gpuId, gpuFlags, deviceInstance, unused[5];
};
LAYOUT(NV0000_CTRL_GPU_GET_ID_INFO_V2_PARAMS, 32);

#define NV0000_CTRL_CMD_GPU_GET_UUID_FROM_GPU_ID_FLAGS_FORMAT_BINARY 2U
struct NV0000_CTRL_GPU_GET_UUID_FROM_GPU_ID_PARAMS {
    uint32_t gpuId, flags;
    char gpuUuid[256];
    uint32_t uuidStrLen;
};
LAYOUT(NV0000_CTRL_GPU_GET_UUID_FROM_GPU_ID_PARAMS, 268);

struct NV2080_CTRL_GPU_GET_GID_INFO_PARAMS {
    uint32_t index, flags, length;
    char data[256];
};
LAYOUT(NV2080_CTRL_GPU_GET_GID_INFO_PARAMS, 268);

struct NV2080_CTRL_GPU_GET_NAME_STRING_PARAMS {
    uint32_t gpuNameStringFlags;
    char gpuNameString[128];
};

enum compute_rules {
    NV2080_CTRL_GPU_COMPUTE_MODE_RULES_NONE = 0,
    NV2080_CTRL_GPU_COMPUTE_MODE_RULES_COMPUTE_PROHIBITED = 2,
    NV2080_CTRL_GPU_COMPUTE_MODE_RULES_EXCLUSIVE_COMPUTE_PROCESS = 3,
};

struct NV0000_CTRL_CLIENT_GET_ADDR_SPACE_TYPE_PARAMS {
    uint32_t hObject, mapFlags, addrSpaceType; /* 1 host, 2 video, 3 registers */
};

struct NV0000_CTRL_OS_UNIX_EXPORT_OBJECT {
    uint32_t type, hDevice, hParent, hObject;
};

struct NV0000_CTRL_OS_UNIX_EXPORT_OBJECT_TO_FD_PARAMS {
    struct NV0000_CTRL_OS_UNIX_EXPORT_OBJECT object;
    int32_t fd;
    uint32_t flags;
};

struct NV0000_CTRL_OS_UNIX_IMPORT_OBJECT_FROM_FD_PARAMS {
    int32_t fd;
    struct NV0000_CTRL_OS_UNIX_EXPORT_OBJECT object;
};

#define NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_MAX_OBJECTS 512
struct NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_PARAMS {
    int32_t fd;
    uint32_t hDevice;
    uint16_t maxObjects;
    uint8_t metadata[64];
    uint32_t objects[NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_MAX_OBJECTS];
    uint16_t numObjects, index;
};
LAYOUT(NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_PARAMS, 2128);

#define NV0000_CTRL_OS_UNIX_IMPORT_OBJECTS_TO_FD_MAX_OBJECTS 128
struct NV0000_CTRL_OS_UNIX_IMPORT_OBJECTS_FROM_FD_PARAMS {
    int32_t fd;
    uint32_t hParent, objects[NV0000_CTRL_OS_UNIX_IMPORT_OBJECTS_TO_FD_MAX_OBJECTS];
    uint8_t objectTypes[NV0000_CTRL_OS_UNIX_IMPORT_OBJECTS_TO_FD_MAX_OBJECTS]; /* 1 video, 2 host */
    uint16_t numObjects, index;
};
LAYOUT(NV0000_CTRL_OS_UNIX_IMPORT_OBJECTS_FROM_FD_PARAMS, 652);

#define NV2080_CTRL_GPU_GET_PIDS_MAX_COUNT 950
struct NV2080_CTRL_GPU_GET_PIDS_PARAMS {
    uint32_t idType, id, pidTblCount, pidTbl[NV2080_CTRL_GPU_GET_PIDS_MAX_COUNT];
};
LAYOUT(NV2080_CTRL_GPU_GET_PIDS_PARAMS, 3812);

#define NV2080_CTRL_GPU_GET_PID_INFO_MAX_COUNT 200
struct NV2080_CTRL_GPU_GET_PID_INFO_PARAMS {
    uint32_t pidInfoListCount;
    struct NV2080_CTRL_GPU_PID_INFO {
        uint32_t pid, index, result;
        uint64_t memPrivate, memSharedOwned, memSharedDuped, protected_bytes[3];
        uint32_t computeInstanceId, gpuInstanceId;
    } pidInfoList[NV2080_CTRL_GPU_GET_PID_INFO_MAX_COUNT];
};
LAYOUT(NV2080_CTRL_GPU_GET_PID_INFO_PARAMS, 14408);

#define NV2080_CTRL_FIFO_DISABLE_CHANNELS_MAX_ENTRIES 64
struct NV2080_CTRL_FIFO_DISABLE_CHANNELS_PARAMS {
    uint8_t bDisable;
    uint32_t numChannels;
    uint8_t bOnlyDisableScheduling, bRewindGpPut;
    uint64_t pRunlistPreemptEvent;
    uint32_t hClientList[NV2080_CTRL_FIFO_DISABLE_CHANNELS_MAX_ENTRIES],
        hChannelList[NV2080_CTRL_FIFO_DISABLE_CHANNELS_MAX_ENTRIES];
};
LAYOUT(NV2080_CTRL_FIFO_DISABLE_CHANNELS_PARAMS, 536);

struct NV2080_CTRL_GR_GET_CTXSW_STATS_PARAMS {
    uint32_t hChannel, flags, saveCnt, restoreCnt, wfiSaveCnt, ctaSaveCnt, cilpSaveCnt, gfxpSaveCnt;
};
LAYOUT(NV2080_CTRL_GR_GET_CTXSW_STATS_PARAMS, 32);

#define NV2080_CTRL_PERF_GPUMON_SAMPLE_COUNT_PERFMON_UTIL 72
#define NV2080_CTRL_GPUMON_SAMPLE_TYPE_PERFMON_UTIL 2
struct NV2080_CTRL_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2_PARAMS {
    uint8_t type;
    uint32_t bufSize, count, tracker;
    struct NV2080_CTRL_PERF_GPUMON_PERFMON_UTIL_SAMPLE {
        uint64_t timeStamp;
        struct {
            uint32_t hundredths, scale, pid, unused[29];
        } fb, gr, video[4];
    } samples[NV2080_CTRL_PERF_GPUMON_SAMPLE_COUNT_PERFMON_UTIL];
};
LAYOUT(NV2080_CTRL_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2_PARAMS, 16 + 72 * 776);

#define CHANNEL_NEEDS_RELOAD 2U
#define CHANNEL_PENDING 4U

#endif
