/*
 * The parts of the NVIDIA kernel driver's interface that the limiter reads, for drivers from 535
 * on. test/driver/layouts.inc gives NVIDIA's name for each, and checks it against their headers.
 */
#ifndef GPUSLICE_NVIDIA_H
#define GPUSLICE_NVIDIA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define NV_IOCTL_TYPE 'F'

enum nv_escape {
    NV_ESCAPE_ALLOC_OBJECT = 0x28,
    NV_ESCAPE_FREE = 0x29,
    NV_ESCAPE_CONTROL = 0x2a,
    NV_ESCAPE_ALLOC = 0x2b,
    NV_ESCAPE_DUP = 0x34,
    NV_ESCAPE_HEAP = 0x4a,
    NV_ESCAPE_TRANSFER = 211,
};

enum nv_status {
    NV_OK = 0,
    NV_NO_MEMORY = 0x51,
    NV_NOT_SUPPORTED = 0x56,
    NV_CALL_FAILED = 0xffff, /* the ioctl itself failed */
};

enum nv_class {
    NV_CLASS_ROOT = 0x0,
    NV_CLASS_ROOT_UNPRIVILEGED = 0x1,
    NV_CLASS_VIDEO_MEMORY = 0x40,
    NV_CLASS_CLIENT = 0x41,
    NV_CLASS_DEVICE = 0x80,
    NV_CLASS_SUBDEVICE = 0x2080,
    NV_CLASS_CHANNEL_GROUP = 0xa06c,
};

/* Each GPU generation has its own class for these, with the same low byte. */
enum nv_family {
    NV_FAMILY_CHANNEL = 0x6f,
    NV_FAMILY_GRAPHICS = 0x97,
    NV_FAMILY_COMPUTE = 0xc0,
};

static inline bool nv_in_family(uint32_t class_id, enum nv_family family)
{
    return class_id > 0xa000 && class_id <= 0xffff && (class_id & 0xff) == family;
}

enum nv_command {
    NV_GET_ATTACHED_IDS = 0x201,
    NV_GET_ID_INFO = 0x205,
    NV_GET_UUID = 0x275,
    NV_EXPORT_OBJECT = 0x3d05,
    NV_IMPORT_OBJECT = 0x3d06,
    NV_EXPORT_OBJECTS = 0x3d0b,
    NV_IMPORT_OBJECTS = 0x3d0c,
    NV_GET_SURFACE_INFO = 0x410110,
    NV_GET_PIDS = 0x2080018d,
    NV_GET_PID_INFO = 0x2080018e,
    NV_DISABLE_CHANNELS = 0x2080110b,
    NV_GET_SWITCH_COUNTS = 0x20801215,
    NV_GET_MEMORY_INFO_V1 = 0x20801301,
    NV_GET_MEMORY_INFO = 0x20801303,
    NV_GET_BUSY_SAMPLES = 0x20802096,
};
/* These do not fit an int, so they cannot be enumerators. */
#define NV_SCHEDULE_GROUP 0xa06c0101U
#define NV_SET_TIME_SLICE 0xa06c0103U
#define NV_SCHEDULE_CHANNEL 0xa06f0103U
#define NV_GET_CHANNEL_STATE 0xb06f010fU

struct nv_transfer {
    uint32_t escape, size;
    void *argument;
};

/* The three forms of an allocation begin alike. */
struct nv_alloc_head {
    uint32_t client, parent, object, class_id;
};

struct nv_alloc_bare {
    struct nv_alloc_head head;
    uint32_t status;
};

struct nv_alloc_short {
    struct nv_alloc_head head;
    void *params;
    uint32_t params_size, status;
};

struct nv_alloc {
    struct nv_alloc_head head;
    void *params, *rights;
    uint32_t params_size, flags, status;
};
#define NV_ALLOC_SERIALIZED 1U

struct nv_free {
    uint32_t client, parent, object, status;
};

struct nv_dup {
    uint32_t client, parent, object, source_client, source_object, flags, status;
};

struct nv_control {
    uint32_t client, object, command, flags;
    void *params;
    uint32_t params_size, status;
};

/* The start of the parameters of NV_CLASS_VIDEO_MEMORY, which have only grown at their end. */
struct nv_memory_params {
    uint32_t owner, type, flags, width, height, pitch, attr, attr2, format, coverage[2];
    uint64_t range[2], size;
};
#define NV_MEMORY_PARAMS_OLDEST_SIZE 120

#define NV_MEMORY_VIRTUAL 0x80000U
#define NV_ATTR_PAGE_SIZE(attr) (((attr) >> 23) & 3)
#define NV_ATTR_IN_VIDEO_MEMORY(attr) ((((attr) >> 25) & 3) == 0)
enum nv_page_size {
    NV_PAGE_DEFAULT,
    NV_PAGE_SMALL,
    NV_PAGE_BIG,
    NV_PAGE_HUGE,
};

enum nv_heap_function {
    NV_HEAP_ALLOC_SIZE = 2,
    NV_HEAP_FREE = 3,
    NV_HEAP_INFO = 5,
    NV_HEAP_ALLOC_TILED = 6,
    NV_HEAP_ALLOC_RANGE = 14,
};

struct nv_heap {
    uint32_t client, parent, function, address_space, heap_number, status;
    uint64_t total, free;
    union {
        struct { /* every function that allocates or frees */
            uint32_t owner, object, type, flags;
        } any;
        struct {
            uint32_t head[4], attr, other[6];
            uint64_t size;
        } sized;
        struct {
            uint32_t head[4], height, pitch, attr, other[5];
            uint64_t size;
        } tiled;
        struct {
            uint32_t head[4], attr, other[4];
            uint64_t size;
        } ranged;
        struct {
            uint64_t other[2], largest_free;
        } info;
        uint8_t bytes[144];
    };
};

#define NV_MAX_ATTACHED 32
#define NV_NO_GPU_ID 0xffffffffU

struct nv_id_info {
    uint32_t gpu_id, flags, device_instance, other[5];
};

struct nv_gpu_uuid {
    uint32_t gpu_id, flags;
    uint8_t uuid[256];
    uint32_t length;
};
#define NV_UUID_BINARY 2

/* Several controls take a list of these. */
struct nv_info {
    uint32_t index, value;
};

struct nv_info_list {
    uint32_t count;
    struct nv_info *entries;
};

struct nv_info_array {
    uint32_t count;
    struct nv_info entries[];
};

enum nv_memory_index { /* values in KiB */
    NV_MEMORY_RAM = 0x7,
    NV_MEMORY_TOTAL_RAM = 0x8,
    NV_MEMORY_HEAP = 0x9,
    NV_MEMORY_MAPPABLE_HEAP = 0xa,
    NV_MEMORY_LARGEST_FREE = 0x12,
    NV_MEMORY_FREE = 0x16,
    NV_MEMORY_USABLE_RAM = 0x20,
};

#define NV_SURFACE_PAGES 7 /* of 4 KiB */
#define NV_SURFACE_PLACE 9
#define NV_SURFACE_IN_VIDEO_MEMORY 2

struct nv_object_path {
    uint32_t type, device, parent, object;
};

struct nv_export_object {
    struct nv_object_path path;
    int32_t fd;
    uint32_t flags;
};

struct nv_import_object {
    int32_t fd;
    struct nv_object_path path;
};

struct nv_export_objects {
    int32_t fd;
    uint32_t device;
    uint16_t capacity;
    uint8_t metadata[64];
    uint32_t objects[512];
    uint16_t count, first_index;
};

struct nv_import_objects {
    int32_t fd;
    uint32_t parent, objects[128];
    uint8_t types[128];
    uint16_t count, first_index;
};

#define NV_PIDS_BY_CLASS 0

struct nv_pids {
    uint32_t id_type, id, count, pids[950];
};

struct nv_pid_info {
    uint32_t pid, index, result;
    uint64_t private_bytes, other_bytes[5];
    uint32_t mig_instance[2];
};

struct nv_pid_infos {
    uint32_t count;
    struct nv_pid_info entries[200];
};

#define NV_DISABLE_MAX 64

struct nv_disable_channels {
    uint8_t disable;
    uint32_t count;
    uint8_t scheduling_only, rewind;
    void *event;
    uint32_t clients[NV_DISABLE_MAX], channels[NV_DISABLE_MAX];
};

struct nv_switch_counts {
    uint32_t group, flags, saves, restores, idle_saves, block_saves, instruction_saves,
        graphics_saves;
};

#define NV_CHANNEL_HAS_WORK 6U /* bit 1: its context must be reloaded; bit 2: work is pending */

/* A ring of samples follows. Each starts with a timestamp; their size depends on the release. */
struct nv_busy_samples {
    uint8_t type;
    uint32_t ring_bytes, count, tail;
    uint8_t ring[];
};
/* A sample's size and where its busy figure is, newest release first. */
#define NV_BUSY_SAMPLE_LAYOUTS(layout) layout(776, 136) layout(704, 124) layout(472, 124)
#define NV_BUSY_SAMPLE_TYPE 2
#define NV_BUSY_SAMPLE_COUNT 72
#define NV_BUSY_WHOLE 10000

/* The requests of /dev/nvidia-uvm are plain numbers. Both arguments start with a uint64_t. */
#define UVM_INITIALIZE 0x30000001U   /* flags */
#define UVM_ALLOC_SEMAPHORE_POOL 68U /* base address */
#define UVM_DISABLE_HMM 1U

#define NV_LAYOUT(type, bytes) _Static_assert(sizeof(struct type) == (bytes), #type)
#define NV_FIELD(type, field, at) _Static_assert(offsetof(struct type, field) == (at), #field)
NV_LAYOUT(nv_transfer, 16);
NV_LAYOUT(nv_alloc_bare, 20);
NV_LAYOUT(nv_alloc_short, 32);
NV_LAYOUT(nv_alloc, 48);
NV_LAYOUT(nv_free, 16);
NV_LAYOUT(nv_dup, 28);
NV_LAYOUT(nv_control, 32);
NV_FIELD(nv_memory_params, size, 64);
NV_LAYOUT(nv_heap, 184);
NV_FIELD(nv_heap, sized.size, 88);
NV_FIELD(nv_heap, tiled.size, 88);
NV_FIELD(nv_heap, ranged.size, 80);
NV_LAYOUT(nv_id_info, 32);
NV_LAYOUT(nv_gpu_uuid, 268);
NV_LAYOUT(nv_export_object, 24);
NV_LAYOUT(nv_import_object, 20);
NV_LAYOUT(nv_export_objects, 2128);
NV_LAYOUT(nv_import_objects, 652);
NV_LAYOUT(nv_pids, 3812);
NV_LAYOUT(nv_pid_infos, 14408);
NV_LAYOUT(nv_disable_channels, 536);
NV_LAYOUT(nv_switch_counts, 32);
NV_LAYOUT(nv_busy_samples, 16);

#endif
