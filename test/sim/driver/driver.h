/* The simulated driver's state. One thread owns all of it, so nothing here is locked. */
#ifndef SIM_DRIVER_H
#define SIM_DRIVER_H

#include "../abi_mappings.h"

#include <stdbool.h>
#include <stdio.h>
#include <sys/queue.h>
#include <sys/types.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

struct gpu {
    char uuid[41], name[64];
    uint32_t gpu_id, device_id, minor, bus, probe_order;
    uint64_t total_bytes, usable_bytes;
    uint32_t mig, compute_rules;
    uint64_t used_bytes, peak_bytes; /* of allocations */
    uint64_t overhead_bytes;         /* contexts' extra memory, attributed to no process */
    TAILQ_HEAD(, group) groups;      /* the run list; the first group runs now */
    struct group *resident;
    uint64_t clock_ns, busy_ns, sampled_busy_ns, next_sample_ns;
    struct {
        uint64_t time_ns;
        uint32_t hundredths;
        struct process *process;
    } samples[NV2080_CTRL_PERF_GPUMON_SAMPLE_COUNT_PERFMON_UTIL];
    uint64_t sample_count;
};

/* Kept after the process has gone, for its peak. */
struct process {
    LIST_ENTRY(process) link;
    pid_t pid, inner_pid;
    uint64_t pid_ns;
    unsigned clients, address_ranges;
    bool hmm;
    struct uvm_range *ranges;
    uint64_t peak_resident_bytes;
    struct process_use {
        uint64_t used_bytes, peak_bytes, imported_bytes, busy_ns, paused_ns, pauses;
        uint64_t pinned_bytes, copied_to_host_bytes, copied_to_gpu_bytes;
        unsigned devices, compute_objects, graphics_objects, channels, paused_channels;
        unsigned registered_blocks, gpu_faults;
    } on[MAX_GPUS];
};

/* Allocated memory. It lives until the last object or descriptor that refers to it is gone. */
struct memory {
    struct gpu *gpu; /* NULL in host memory */
    struct process *allocator;
    uint64_t bytes;
    unsigned references;
    uint8_t **chunks; /* its contents; the table, and each chunk, is NULL while all zero */
    /* Pinned pages have their contents in the allocator, at this address. */
    uint64_t pinned_at;
    int pinned_image; /* its /proc/PID/mem, which reads nothing after an exit or an exec */
    uint64_t *pinned_tally;
};

enum device {
    DEVICE_OTHER,
    DEVICE_CONTROL,
    DEVICE_UVM,
    DEVICE_GPU,
};

/* One open file description of a device. */
struct file {
    LIST_ENTRY(file) link;
    enum device device;
    off_t number;
    int node; /* the driver's own descriptor for the same inode */
    /* Of the control device. */
    LIST_HEAD(, object) clients;
    struct memory **exports; /* allocated by the first export to it */
    /* Of the UVM device. */
    struct address_space *space;
    /* Of a GPU's node. */
    struct gpu *gpu;
    ino_t inode;
    off_t control;            /* the number of the file that it is registered with */
    bool maps_memory;         /* a description serves for one mapping only */
    uint32_t doorbell_client; /* if that mapping is of a usermode object */
};

/* A channel group, which is what the card schedules. */
struct group {
    TAILQ_ENTRY(group) link;
    struct object *object;
    bool on_graphics_engine, cut, scheduled;
    uint32_t engine;
    STAILQ_HEAD(, job) jobs;
    uint64_t timeslice_us, timeslice_left_ns, queued_ns;
    struct object *busy_channel;
    struct NV2080_CTRL_GR_GET_CTXSW_STATS_PARAMS counts;
};

struct object {
    uint64_t key; /* the client's handle, then its own */
    uint32_t handle, class_id;
    struct object *client, *parent;
    LIST_ENTRY(object) sibling;
    LIST_HEAD(, object) children;
    struct file *file;
    struct process *process;
    struct gpu *gpu;
    struct memory *memory;
    struct group *group; /* of a group, and of everything below it */
    unsigned pauses;     /* that no resume has matched yet; a channel with any is disabled */
    bool shared;         /* other processes may duplicate this handle */
    bool registered;     /* for GPUDirect */
    /* Of a channel. */
    off_t space_file; /* the number of the UVM file that it is registered with */
    uint32_t token;
    bool broken;       /* by a fault; it runs nothing more */
    struct ring *ring; /* if its work comes through memory */
};

/* One intercepted ioctl. */
struct call {
    int listener;
    uint64_t id;
    pid_t thread;
    int fd;
    uint32_t request;
    uint64_t address;
    struct file *file;
    bool opens; /* not an ioctl but an openat, with the path at `address` */
};

struct settings {
    char version[64];
    uint32_t host_pids, count_imports, count_pauses, await_exits, longer_calls, min_timeslice_us;
    uint32_t trace;
};

extern struct settings settings;
extern struct gpu gpus[MAX_GPUS];
extern unsigned gpu_count;

/* main.c */
_Noreturn void die(const char *what);
void *zeroed(size_t bytes);

static inline uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

/* intercept.c */
int listen_to_own_ioctls(void);
void answer_next_call(int listener);
void release_stalled_calls(void);
unsigned stalled_calls(void);

/* namespaces.c */
void mark_descendants(void);
void join_host(pid_t driver);
void end_descendants(void);
void await_exits_beside(pid_t thread);

/* callers.c */
LIST_HEAD(process_list, process);
extern struct process_list processes;
bool copy_in(const struct call *call, void *to, uint64_t from, size_t bytes);
bool copy_out(const struct call *call, uint64_t to, const void *from, size_t bytes);
struct process *process_of(pid_t thread);
pid_t pid_seen_by(const struct process *viewer, const struct process *process);
int borrow_descriptor(pid_t thread, int fd);

/* files.c */
void open_devices(void);
enum device identify(pid_t thread, int fd, struct file **file);
struct file *uvm_file_of(const struct call *call);
struct file *file_numbered(off_t number);
struct gpu *gpu_being_opened(const struct call *call);
int open_gpu_node(struct gpu *gpu);
bool doorbell_holds(const struct object *channel, uint32_t token);
void sweep_closed_files(void);
uint64_t managed_bytes(const struct process *process);

/* objects.c */
struct object *find_object(uint32_t client, uint32_t handle);
uint32_t find_own(const struct call *call, uint32_t client, uint32_t handle, struct object **found);
uint32_t create_client(const struct call *call, uint32_t *handle);
uint32_t create_object(struct object *parent, uint32_t *handle, uint32_t class_id, struct gpu *gpu,
                       struct object **made);
void free_object(struct object *object);
struct process_use *use_of(const struct object *object);

/* memory.c */
uint64_t free_bytes(const struct gpu *gpu);
uint32_t allocate_memory(struct object *parent, uint32_t *handle, uint32_t class_id, uint32_t attr,
                         uint64_t *bytes);
uint32_t name_memory(struct object *parent, uint32_t *handle, struct memory *memory);
void unname_memory(struct object *object);
void release_memory(struct memory *memory);
void note_peaks(const struct call *call);

/* contents.c */
struct memory *pin_pages(struct process *process, uint64_t address, uint64_t bytes);
bool read_bytes(struct memory *memory, uint64_t offset, void *to, size_t bytes);
bool write_bytes(struct memory *memory, uint64_t offset, const void *from, size_t bytes);
void drop_contents(struct memory *memory);

/* host_access.c */
uint32_t register_descriptor(const struct call *call, void *arguments);
uint32_t pin_for_gpu(struct object *parent, struct nv_ioctl_nvos02_parameters_with_fd *request);
uint32_t map_for_cpu(const struct call *call, void *arguments);

/* address_space.c */
bool concerns_address_space(uint32_t request);
uint32_t mapping_selector(const struct call *call);
int run_on_address_space(const struct call *call, uint32_t forced_status);

/* mappings.c */
struct address_space {
    struct process *process;
    bool has_gpu[MAX_GPUS];
    void *ranges;
};
struct mapping {
    struct mapping *next;
    const struct gpu *gpu;
    uint64_t start, end, offset;
    struct memory *memory;
    bool read_only;
};
uint32_t create_range(struct address_space *space, uint64_t base, uint64_t length);
uint32_t free_range(struct address_space *space, uint64_t base, uint64_t length);
uint32_t unmap_span(struct address_space *space, const struct gpu *gpu, uint64_t base,
                    uint64_t length);
void add_mapping(struct address_space *space, struct mapping mapping);
const struct mapping *mapping_at(const struct address_space *space, const struct gpu *gpu,
                                 uint64_t address);
void unmap_gpu(struct address_space *space, const struct gpu *gpu);
void free_address_space(struct address_space *space);

/* channels.c */
uint32_t create_channel(const struct call *call, struct object *parent, struct alloc_head *head);
uint32_t check_copy_object(const struct call *call, const struct object *channel,
                           const struct alloc_head *head);
void break_channel(struct object *channel, const char *what, uint64_t value);
const struct mapping *channel_mapping(const struct object *channel, uint64_t address);
bool gpu_read(struct object *channel, uint64_t address, void *to, size_t bytes);
bool gpu_write(struct object *channel, uint64_t address, const void *from, size_t bytes);

/* jobs.c */
uint32_t ring_doorbell(const struct call *call, struct doorbell_call *request);
void run_jobs(struct group *group, uint64_t ns);
void drop_jobs(struct group *group);

/* rings.c */
void add_ring(struct object *channel, const struct NV_CHANNEL_ALLOC_PARAMS *params);
void remove_ring(struct object *channel);
int run_rings(void);
void release_stalled_copies(void);
unsigned stalled_copies(void);

/* escapes.c */
uint32_t selector_of(uint32_t escape, const void *arguments);
int run_escape(const struct call *call, uint32_t escape, void *arguments, size_t bytes,
               uint32_t forced_status);

/* uvm.c */
int run_uvm(const struct call *call, uint32_t forced_status);
uint64_t resident_bytes(const struct process *process);

/* controls.c, and the controls that other files answer */
struct control {
    const struct call *call;
    struct object *object;
    void *params;
    size_t bytes;
};
uint32_t run_control(const struct call *call, const struct NVOS54_PARAMETERS *request);
struct gpu *gpu_with_uuid(const uint8_t uuid[16]);

/* sharing.c */
uint32_t duplicate(const struct call *call, struct NVOS55_PARAMETERS *request);
uint32_t share(const struct call *call, void *arguments);
uint32_t register_block(const struct control *control);
uint32_t unregister_block(const struct control *control);
uint32_t export_one(const struct control *control);
uint32_t export_many(const struct control *control);
uint32_t import_one(const struct control *control);
uint32_t import_many(const struct control *control);

/* pids.c */
uint32_t list_pids(const struct control *control);
uint32_t describe_pids(const struct control *control);

/* scheduler.c */
void advance_clocks(void);
void add_group(struct object *object, uint32_t engine);
void leave_group(struct object *object);
bool is_paused(const struct group *group);
uint32_t read_samples(const struct control *control);
uint32_t disable_channels(const struct control *control);
uint32_t set_timeslice(const struct control *control);
uint32_t get_timeslice(const struct control *control);
uint32_t count_switches(const struct control *control);
uint32_t channel_state(const struct control *control);

/* faults.c */
enum effect {
    EFFECT_NONE,
    EFFECT_STATUS,
    EFFECT_ERRNO,
    EFFECT_STALL_BEFORE,
    EFFECT_STALL_AFTER,
    EFFECT_CORRUPT, /* of a copy */
};
/* What a fault can hit besides an ioctl. */
#define EVENT_COPY 0x100 /* selector 1: to host memory, 2: to video memory */
#define EVENT_OPEN 0x101
struct fault {
    uint32_t escape, selector; /* selector 0 matches any */
    uint32_t skip, times;
    enum effect effect;
    uint32_t value;
    pid_t pid; /* 0 matches any */
};
extern unsigned faults_hit;
bool add_fault(struct fault fault);
void clear_faults(void);
struct fault take_fault(uint32_t escape, uint32_t selector, pid_t thread);

/* console.c, truth.c */
void run_console_command(char *line);
void print_truth(bool with_history);

#endif
