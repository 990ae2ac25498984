/*
 * The NVIDIA kernel driver's interface, as the simulated driver and its stand-in libraries speak
 * it. Written from NVIDIA's open kernel modules (release 580), and on purpose apart from the
 * limiter's own declarations: a mistake in either shows as a failed test.
 */
#ifndef SIM_ABI_H
#define SIM_ABI_H

#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#define MIB (1024ULL * 1024)
#define CONTROL_DEVICE "/dev/nvidiactl"
#define UVM_DEVICE "/dev/nvidia-uvm"
#define IOCTL_MAGIC 'F'
#define MAX_GPUS 32
#define NO_GPU_ID 0xffffffffU

enum escape {
    ESC_ALLOC_MEMORY = 0x27,
    ESC_FREE = 0x29,
    ESC_CONTROL = 0x2a,
    ESC_ALLOC = 0x2b,
    ESC_DUP = 0x34,
    ESC_HEAP = 0x4a,
    ESC_CARD_INFO = 200,
    ESC_VERSION = 210,
    ESC_XFER = 211,
    /* Not NVIDIA's. Real work reaches a card through mapped memory, with no system call. */
    ESC_SIM_DOORBELL = 0xf0,
};

enum uvm_request {
    UVM_SEMAPHORE_POOL = 68,
    UVM_VALIDATE_RANGE = 72,
    UVM_INITIALIZE = 0x30000001,
    UVM_DEINITIALIZE = 0x30000002,
};
#define UVM_DISABLE_HMM 1U

enum status {
    ST_OK = 0,
    ST_DUPLICATE_NAME = 0x19,
    ST_INVALID_ADDRESS = 0x1e,
    ST_INVALID_ARGUMENT = 0x1f,
    ST_INVALID_CLIENT = 0x23,
    ST_INVALID_HANDLE = 0x33,
    ST_INVALID_PARENT = 0x36,
    ST_INVALID_STRUCT = 0x3a,
    ST_INVALID_PARAMETER = 0x3b,
    ST_NO_MEMORY = 0x51,
    ST_NOT_SUPPORTED = 0x56,
    ST_NOT_FOUND = 0x57,
    ST_IN_USE = 0x63,
    ST_GENERIC = 0xffff,
};

enum object_class {
    CLASS_ROOT = 0x00,
    CLASS_ROOT_UNPRIVILEGED = 0x01,
    CLASS_HOST_MEMORY = 0x3e,
    CLASS_VIDEO_MEMORY = 0x40,
    CLASS_CLIENT = 0x41,
    CLASS_PINNED_MEMORY = 0x71,
    CLASS_DEVICE = 0x80,
    CLASS_SUBDEVICE = 0x2080,
    CLASS_VIRTUAL_MEMORY = 0x50a0,
    CLASS_CONTEXT_SHARE = 0x9067,
    CLASS_GROUP = 0xa06c,
    CLASS_CHANNEL = 0xc86f,
    CLASS_COPY = 0xc8b5,
    CLASS_GRAPHICS = 0xcb97,
    CLASS_COMPUTE = 0xcbc0,
};

#define CTRL_ATTACHED_IDS 0x201U
#define CTRL_ID_INFO 0x202U
#define CTRL_ID_INFO_V2 0x205U
#define CTRL_PROBED_IDS 0x214U
#define CTRL_UUID_OF_ID 0x275U
#define CTRL_ADDRESS_SPACE 0xd01U
#define CTRL_EXPORT_ONE 0x3d05U
#define CTRL_IMPORT_ONE 0x3d06U
#define CTRL_EXPORT_MANY 0x3d0bU
#define CTRL_IMPORT_MANY 0x3d0cU
#define CTRL_SURFACE_INFO 0x410110U
#define CTRL_GPU_INFO 0x20800102U
#define CTRL_NAME 0x20800110U
#define CTRL_COMPUTE_RULES 0x20800131U
#define CTRL_GID 0x2080014aU
#define CTRL_PIDS 0x2080018dU
#define CTRL_PID_INFO 0x2080018eU
#define CTRL_DISABLE_CHANNELS 0x2080110bU
#define CTRL_SWITCH_COUNTS 0x20801215U
#define CTRL_FB_INFO 0x20801301U
#define CTRL_FB_INFO_V2 0x20801303U
#define CTRL_SAMPLES 0x20802096U
#define CTRL_SCHEDULE 0xa06c0101U
#define CTRL_SET_TIMESLICE 0xa06c0103U
#define CTRL_GET_TIMESLICE 0xa06c0104U
#define CTRL_CHANNEL_STATE 0xb06f010fU

#define LAYOUT(name, bytes) _Static_assert(sizeof(struct name) == (bytes), "layout of " #name)

/* Escapes. Addresses are 64-bit numbers whatever the caller's word size. */

struct alloc_head {
    uint32_t client, parent, handle, class_id;
    uint64_t params;
};

struct alloc_call {
    struct alloc_head head;
    uint64_t rights;
    uint32_t params_size, flags, status;
};
LAYOUT(alloc_call, 48);

struct short_alloc_call {
    struct alloc_head head;
    uint32_t params_size, status;
};
LAYOUT(short_alloc_call, 32);

struct alloc_memory_call {
    uint32_t client, parent, handle, class_id, flags;
    uint64_t address, limit;
    uint32_t status, padding;
    int32_t fd;
};
LAYOUT(alloc_memory_call, 56);

struct free_call {
    uint32_t client, parent, handle, status;
};

struct control_call {
    uint32_t client, handle, command, flags;
    uint64_t params;
    uint32_t params_size, status;
};
LAYOUT(control_call, 32);

struct dup_call {
    uint32_t client, parent, handle, source_client, source_handle, flags, status;
};
LAYOUT(dup_call, 28);

enum heap_function {
    HEAP_ALLOC = 2,
    HEAP_FREE = 3,
    HEAP_INFO = 5,
    HEAP_ALLOC_TILED = 6,
    HEAP_ALLOC_RANGE = 14,
};

struct heap_call {
    uint32_t client, parent, function, address_space;
    int16_t heap_number;
    uint32_t status;
    uint64_t total, free;
    uint32_t owner, handle;
    union {
        struct {
            uint32_t type, flags, attr, layout[6];
            uint64_t size;
        } plain;
        struct {
            uint32_t type, flags, height, pitch, attr, layout[5];
            uint64_t size;
        } tiled;
        struct {
            uint32_t type, flags, attr, layout[4];
            uint64_t size;
        } range;
        uint32_t free_flags;
        uint8_t longest[136];
    };
};
LAYOUT(heap_call, 184);
_Static_assert(offsetof(struct heap_call, plain.size) == 88, "function 2");
_Static_assert(offsetof(struct heap_call, tiled.size) == 88, "function 6");
_Static_assert(offsetof(struct heap_call, range.size) == 80, "function 14");

#define FLAG_HANDLE_PROVIDED 0x4000U
#define FLAG_VIRTUAL 0x80000U
#define FREE_BY_HANDLE 1U
#define ATTR_PAGE_SHIFT 23 /* two bits: default, 4 KiB, 64 KiB, 2 MiB */
#define ATTR_HUGE_PAGES (3U << ATTR_PAGE_SHIFT)
#define ATTR_IN_HOST (1U << 25)
#define ATTR_ANYWHERE (3U << 25)

struct xfer_call {
    uint32_t escape, size;
    uint64_t address;
};

struct card_info {
    uint8_t valid, padding[3];
    uint32_t domain;
    uint8_t bus, slot, function, more_padding;
    uint16_t vendor, device;
    uint32_t gpu_id;
    uint16_t interrupt;
    uint64_t windows[4];
    uint32_t minor;
    char name[10];
};
LAYOUT(card_info, 72);

struct version_call {
    uint32_t command, recognized;
    char version[64];
};
#define VERSION_QUERY '2'

struct doorbell_call {
    uint32_t client, channel;
    uint64_t add_ns;
    uint64_t queued_ns; /* out */
    uint32_t status;
};

struct uvm_initialize {
    uint64_t flags;
    uint32_t status;
};

struct uvm_range {
    uint64_t base, length;
    uint32_t status;
};

/* Parameters of allocations. */

struct device_params {
    uint32_t device_id, unused[13];
};
LAYOUT(device_params, 56);

struct memory_params {
    uint32_t owner, type, flags, width, height, pitch, attr, attr2, layout[3];
    uint64_t range[2], size, alignment, offset, limit, address;
    uint32_t unused[5];
};
LAYOUT(memory_params, 128);
_Static_assert(offsetof(struct memory_params, size) == 64, "allocation size");

struct group_params {
    uint32_t unused[3], engine, vgpu;
};
#define ENGINE_GRAPHICS 1U /* compute runs on it too */
#define ENGINE_FIRST_COPY 9U

/* Parameters of controls. */

struct info_entry {
    uint32_t index, value;
};

/* A list whose capacity differs between releases. This one is release 580's for memory. */
struct info_list {
    uint32_t count;
    struct info_entry entries[128];
};
LAYOUT(info_list, 1028);
#define GPU_INFO_LIST_BYTES 564

static inline size_t fb_info_list_bytes(const char *version)
{
    long release = strtol(version, NULL, 10);
    return release < 545 ? 436 : release < 560 ? 444 : release < 580 ? 460 : 1028;
}

struct info_pointer {
    uint32_t count;
    uint64_t entries;
};

enum info_index {
    FB_RAM_KIB = 0x07,
    FB_TOTAL_RAM_KIB = 0x08,
    FB_HEAP_KIB = 0x09,
    FB_BUS_WIDTH = 0x0b,
    FB_FREE_KIB = 0x16,
    FB_USABLE_KIB = 0x20,
    GPU_MIG_MODE = 0x2a, /* 1 on, 2 off */
    SURFACE_SIZE_LOW = 2,
    SURFACE_SIZE_HIGH = 3,
    SURFACE_PAGES = 7,
    SURFACE_ADDRESS_SPACE = 9,
};

struct id_info {
    uint32_t gpu_id, flags, device_id, unused[5];
};
LAYOUT(id_info, 32);

#define UUID_AS_BYTES 2U
struct uuid_of_id {
    uint32_t gpu_id, flags;
    char uuid[256];
    uint32_t length;
};
LAYOUT(uuid_of_id, 268);

struct gid_info {
    uint32_t index, flags, length;
    char uuid[256];
};
LAYOUT(gid_info, 268);

struct name_info {
    uint32_t flags;
    char name[128];
};

enum compute_rules {
    RULES_SHARED = 0,
    RULES_PROHIBITED = 2,
    RULES_ONE_PROCESS = 3,
};

struct address_space {
    uint32_t handle, flags, type; /* 1 host, 2 video */
};

struct exported_object {
    uint32_t type, device, parent, handle;
};

struct export_one {
    struct exported_object object;
    int32_t fd;
    uint32_t flags;
};

struct import_one {
    int32_t fd;
    struct exported_object object;
};

#define MAX_EXPORTS 512
struct export_many {
    int32_t fd;
    uint32_t device;
    uint16_t capacity;
    uint8_t metadata[64];
    uint32_t handles[MAX_EXPORTS];
    uint16_t count, index;
};
LAYOUT(export_many, 2128);

#define MAX_IMPORTS 128
struct import_many {
    int32_t fd;
    uint32_t parent, handles[MAX_IMPORTS];
    uint8_t types[MAX_IMPORTS]; /* 1 video, 2 host */
    uint16_t count, index;
};
LAYOUT(import_many, 652);

#define MAX_PIDS 950
struct pid_list {
    uint32_t id_type, class_id, count, pids[MAX_PIDS];
};
LAYOUT(pid_list, 3812);

#define MAX_PID_INFOS 200
struct pid_info_list {
    uint32_t count;
    struct pid_info {
        uint32_t pid, index, status;
        uint64_t private_bytes, shared_owned_bytes, shared_duped_bytes, protected_bytes[3];
        uint32_t compute_instance, gpu_instance;
    } entries[MAX_PID_INFOS];
};
LAYOUT(pid_info_list, 14408);

#define MAX_DISABLED 64
struct disable_channels {
    uint8_t disable;
    uint32_t count;
    uint8_t only_scheduling, rewind;
    uint64_t event;
    uint32_t clients[MAX_DISABLED], channels[MAX_DISABLED];
};
LAYOUT(disable_channels, 536);

struct switch_counts {
    uint32_t handle, flags, saves, restores, idle_saves, block_saves, cut_saves, graphics_saves;
};
LAYOUT(switch_counts, 32);

#define SAMPLE_COUNT 72
#define SAMPLES_OF_UTILIZATION 2
struct sample_ring {
    uint8_t type;
    uint32_t bytes, count, next_offset;
    struct sample {
        uint64_t time_ns;
        struct {
            uint32_t hundredths, scale, pid, unused[29];
        } memory, graphics, video[4];
    } samples[SAMPLE_COUNT];
};
LAYOUT(sample_ring, 16 + 72 * 776);

#define CHANNEL_NEEDS_RELOAD 2U
#define CHANNEL_PENDING 4U

#endif
