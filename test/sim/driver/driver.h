/* The simulated driver's state. One thread owns all of it, so nothing here is locked. */
#ifndef SIM_DRIVER_H
#define SIM_DRIVER_H

#include "../abi.h"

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
    unsigned clients;
    bool hmm;
    struct uvm_range *ranges;
    uint64_t peak_resident_bytes;
    struct process_use {
        uint64_t used_bytes, peak_bytes, imported_bytes, busy_ns, paused_ns, pauses;
        unsigned devices, compute_objects, graphics_objects;
    } on[MAX_GPUS];
};

/* Allocated memory. It lives until the last object or descriptor that refers to it is gone. */
struct memory {
    struct gpu *gpu; /* NULL in host memory */
    struct process *allocator;
    uint64_t bytes;
    unsigned references;
};

/* One open file description of the control device. */
struct file {
    LIST_ENTRY(file) link;
    off_t number;
    LIST_HEAD(, object) clients;
    struct memory **exports; /* allocated by the first export to it */
};

/* A channel group, which is what the card schedules. */
struct group {
    TAILQ_ENTRY(group) link;
    struct object *object;
    bool on_graphics_engine, cut;
    uint64_t timeslice_us, turn_left_ns, queued_ns;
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
    bool disabled;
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
};

struct settings {
    char version[64];
    uint32_t host_pids, count_imports, await_exits, longer_calls, min_timeslice_us, trace;
};

extern struct settings settings;
extern struct gpu gpus[MAX_GPUS];
extern unsigned gpu_count;

/* main.c */
_Noreturn void die(const char *what);
void *zeroed(size_t bytes);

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
enum device {
    DEVICE_OTHER,
    DEVICE_CONTROL,
    DEVICE_UVM,
};
void open_devices(void);
enum device identify(pid_t thread, int fd, struct file **file);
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

/* sharing.c */
uint32_t duplicate(const struct call *call, struct NVOS55_PARAMETERS *request);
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
uint32_t ring_doorbell(const struct call *call, struct doorbell_call *request);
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
};
struct fault {
    uint32_t escape, selector; /* selector 0 matches any */
    uint32_t skip, times;
    enum effect effect;
    uint32_t value;
};
bool add_fault(struct fault fault);
void clear_faults(void);
struct fault take_fault(uint32_t escape, uint32_t selector);

/* console.c, truth.c */
void obey(char *line);
void print_truth(void);

#endif
