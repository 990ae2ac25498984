/*
 * A simulation of one GPU and the processes that use it, on a virtual clock. Each process runs the
 * limiter's real throttle, from gs_throttle_step down. Only what lies beneath that is simulated:
 *
 *   model.c          the workloads, and the GPU's round-robin scheduler
 *   model_driver.c   the driver's controls, which cost what they did on an H200
 *   model_kernel.c   the clock, the file locks and the futexes
 *   model_thread.c   each process's threads, as coroutines
 */
#ifndef MODEL_H
#define MODEL_H

#include "limiter/throttle/groups.h"
#include "limiter/throttle/step.h"

#include <ucontext.h>

#define MODEL_MAX_PROCESSES 40
#define MODEL_MAX_LOCKS (MODEL_MAX_PROCESSES * 12)
#define MODEL_MAX_SECONDS 64
#define MODEL_MAX_LATENCIES 4096
#define MODEL_CHANNELS 8 /* of each process, with handles from 1. The last one gets the work. */

#define HOG_MS 1e6 /* the batch of a hog, which is a process that always has work */
#define NO_CAP 100

/* The part of the GPU that context switches leave to busy processes, with or without a cap. */
#define AFTER_SWITCHING 0.891

struct model_slice {
    struct gs_limits limits;
    struct gs_usage *usage;
    double work_by_second[MODEL_MAX_SECONDS];
    unsigned pauses;
};

struct model_thread {
    ucontext_t context;
    uint64_t wake_at;
    bool is_sleeping;  /* between two steps, and not in a driver call */
    bool woken;        /* by a futex, since it last went to sleep */
    uint64_t runs_at;  /* while it is due but waits for a CPU; otherwise 0 */
    const void *futex; /* on which it waits, or NULL */
    uint32_t futex_bits;
};

struct model_process {
    struct model_slice *slice; /* NULL: it has no limiter */

    /* The workload: a batch of this much work, then a rest, over and over. With 0 it is idle. */
    double work_ns;
    double rest_ns;
    bool short_kernels; /* which finish before they can be preempted */
    bool even_rests;    /* otherwise each is from half to one and a half times rest_ns */

    /* A service: after a reply of 50 to 500 batches, it rests for twice as long as they take. */
    bool makes_replies;
    int batches_left;
    uint64_t batch_began_at, reply_began_at;
    double reply_alone_ns; /* how long the present reply would take on an idle GPU */
    struct model_latencies {
        int count;
        double ratios[MODEL_MAX_LATENCIES]; /* of each reply, or else batch, to its time alone */
    } latencies;

    uint64_t cpu_quota_ns; /* the process runs for this much of every 100 ms; 0: always */
    uint64_t stopped_until;
    uint64_t longest_pause_ns; /* a result; it leaves out time for which the process was stopped */

    /* What the GPU and the driver know of it. */
    double backlog_ns;
    uint64_t next_work_at, paused_at;
    bool paused;
    unsigned unmatched_pauses; /* by the driver's count */
    uint32_t timeslice_us;
    uint32_t userd[GS_USERD_PUT_OFFSET / sizeof(uint32_t) + 1]; /* the same for all its channels */
    NV2080_CTRL_GR_GET_CTXSW_STATS_PARAMS counters;

    /* Its limiter. */
    struct gs_region region;
    struct gs_group group;
    struct gs_throttle throttle;
    struct model_thread throttle_thread, priority_thread;
};

struct model_lock {
    int fd;
    uint64_t at;
};

struct model {
    uint64_t elapsed_ns;
    uint64_t clock_offset;   /* CLOCK_REALTIME - elapsed_ns */
    double failure_chance;   /* of each driver call */
    bool no_measurements;    /* the driver has neither counters nor utilization samples */
    uint64_t driver_lock_ns; /* for how long the driver's lock has been held in all */
    uint64_t driver_lock_free_at;

    /* A busy host: each time that a thread wakes, it may have to wait for a CPU. */
    struct model_lateness {
        double chance;
        double max_ms;
    } late_workloads, late_limiters;

    struct model_slice slices[MODEL_MAX_PROCESSES];
    struct model_process processes[MODEL_MAX_PROCESSES];
    struct model_lock locks[MODEL_MAX_LOCKS];
    int slice_count, process_count, lock_count;

    struct model_process *calling; /* whose thread is running */
    struct model_thread *running;
    unsigned polls; /* futex calls that read a put pointer or send a wake */
    struct model_process *resident;
    uint64_t switched_at;
    double busy_by_sample[MODEL_MAX_SECONDS * GS_SECOND / GS_GPU_BUSY_PERIOD_NS];
};

extern struct model model;

/* Starts again, with an idle GPU and no slices. */
void model_reset(void);

/* Adds a slice, whose window follows that of the slice before. A cap of 100 is no cap. */
struct model_slice *model_slice(double cap_percent, uint32_t weight);

void model_set_cap(struct model_slice *slice, double cap_percent);

void model_set_priority(struct model_slice *slice, enum gs_priority priority);

struct model_process *model_process(struct model_slice *slice, double work_ms, double rest_ms);

void model_run(double seconds);

/* The work that a slice really did over whole seconds, in percent of the GPU. */
double model_share(const struct model_slice *slice, int from_second, int to_second);

/* The utilization that the slice's processes have published in the usage file, in percent. */
double model_utilization(const struct model_slice *slice);

/* The ratio below which this fraction of a process's latencies lie. */
double model_latency(struct model_process *process, double fraction);

/* For how much of the time so far the driver's lock was held, in percent. */
double model_lock_percent(void);

/* The number of presence locks at this offset of the host-wide file. */
int model_locks_at(uint64_t at);

/* The rest is for the model's own files. */

void model_set_paused(struct model_process *process, bool paused);

/* For how long a thread that wakes now waits for a CPU. */
uint64_t model_delay_ns(struct model_lateness lateness);

void model_thread_create(struct model_process *process);

/* Runs those of the process's threads that are due, until they next sleep. */
void model_thread_run(struct model_process *process);

/* Called on a thread: lets the simulation go on until this value of elapsed_ns. */
void model_thread_sleep_until(uint64_t wake_at);

#endif
