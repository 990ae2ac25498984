/* The state, inputs and actions of the state machine in policy.h, and what its two modes share. */
#ifndef GPUSLICE_POLICY_STATE_H
#define GPUSLICE_POLICY_STATE_H

#include "limiter/throttle/policy/budget.h"
#include "limiter/throttle/policy/meter.h"

/*
 * Every call that the throttle makes holds one driver lock that covers all of the host's GPUs.
 * Other programs' start-ups and large allocations wait for that lock. These are the times for which
 * each call holds it, measured on an H200.
 */
#define GS_PAUSE_NS 550000
#define GS_RESUME_NS 380000
#define GS_READ_COUNTERS_NS 270000
#define GS_CHECK_CHANNEL_NS 180000
#define GS_SET_TIMESLICE_NS 225000
#define GS_READ_GPU_BUSY_NS 1400000

/* The fraction of that lock's time that all processes of the host together may take, by purpose. */
#define GS_LOCK_SHARE_THROTTLING 0.065
#define GS_LOCK_SHARE_COUNTERS 0.02
#define GS_LOCK_SHARE_GPU_BUSY 0.01
#define GS_LOCK_SHARE_TIMESLICES 0.005
#define GS_LOCK_SHARE_IDLE 0.01 /* replaces the counters' share, for idle processes with no cap */

/* The driver takes one sample of the whole GPU's utilization in each such period. */
#define GS_GPU_BUSY_PERIOD_NS (200 * GS_MS)

/* The time constant of the utilization that users see. */
#define GS_UTILIZATION_TAU_NS (300.0 * GS_MS)

/* A busy slice whose gross share is below this is taken to be competing with somebody. */
#define GS_UNCONTENDED_SHARE 0.85

/* What is known of other processes. A sibling is another process of the same slice. */
struct gs_peer_stats {
    /* On the whole host, this process included. Counts are rounded up to a power of two. */
    uint32_t host_metered;
    uint32_t host_readers; /* those that read a GPU's utilization */
    bool host_throttling;  /* at least one process is throttled */

    /* The processes of other slices on this GPU. */
    bool others_unthrottled; /* one of them is busy and not throttled */
    bool others_throttled;   /* one of them is busy and throttled */
    double others_min_busy;  /* the sum of their gs_policy.min_busy */

    /* Sums over the siblings on this GPU. */
    double siblings_gross_share; /* gs_meter_gross_share */
    double siblings_share;       /* gs_meter_share */
    double siblings_demand;      /* gs_policy.demand */
};

/* All that the policy knows of the outside, at one moment. */
struct gs_throttle_input {
    uint64_t now;
    struct gs_budget *budget;
    double cap;          /* a fraction of the GPU; 1 is no cap */
    double window_start; /* a fraction of the frame */
    uint64_t frame_ns;
    double timeslice_ns;
    uint32_t groups; /* the number of this process's channel groups on the GPU */
    struct gs_peer_stats peers;
};

/* What the caller must do next, and the function to which it reports the outcome. */
enum gs_action {
    GS_WAIT,          /* until gs_policy.wake_at at the latest; nothing to report */
    GS_PAUSE,         /* gs_throttled_on_pause */
    GS_RESUME,        /* gs_throttled_on_resume */
    GS_READ_COUNTERS, /* gs_policy_on_counters */
    GS_CHECK_PENDING, /* ask if a paused channel has work; gs_throttled_on_pending */
    GS_READ_GPU_BUSY, /* since gs_unthrottled.uncharged_since; gs_unthrottled_on_gpu_busy */
};

/* A throttled process goes through the last four in each frame, and may skip the check. */
enum gs_phase {
    GS_UNTHROTTLED,
    GS_WINDOW_OPEN,
    GS_PAUSED_TO_READ,  /* the window has closed, and the counters are to be read */
    GS_PAUSED_TO_CHECK, /* the counters did not show whether work is pending */
    GS_PAUSED,          /* until the next window */
};

/* The state of one process on one GPU. It starts as all zero: unthrottled, with nothing known. */
struct gs_policy {
    enum gs_phase phase;
    uint64_t wake_at;

    /* Results. Fractions are of the GPU's time. */
    struct gs_meter meter;
    double utilization; /* as shown to users */
    double min_busy;    /* a low estimate of it, which other slices subtract from the GPU's */
    double demand;      /* while throttled: the share that the process would take if it were not */
    uint64_t busy_ns;   /* GPU time used; the caller collects it and sets it to 0 */
    uint64_t throttled_ns; /* time paused while busy; collected in the same way */

    uint64_t last_step_at;
    uint64_t random;
    uint64_t next_poll_at; /* see gs_policy_rate_limit */

    struct gs_unthrottled {
        uint64_t counters_read_at;
        uint64_t counters_due_at;
        uint64_t uncharged_since;  /* the next three are totals since this time */
        double resident_ns;        /* of this process */
        double slice_resident_ns;  /* of the whole slice */
        double others_busy_ns;     /* the other slices' min_busy */
        double gpu_busy;           /* the GPU's recent utilization, at the last reading */
        uint64_t gpu_busy_read_at; /* gs_budget.gpu_busy_read_at of that reading */
        bool gpu_busy_known;       /* there has been a reading */
        bool gpu_busy_steady;      /* it was not much higher than the one before */
        bool is_reader;            /* this process made it, and not a sibling */
    } unthrottled;

    struct gs_throttled {
        uint64_t opened_at;
        uint64_t close_at;  /* as planned */
        uint64_t closed_at; /* as it happened */
        uint64_t previous_closed_at;
        uint64_t resume_not_before;
        uint64_t sample_at; /* when to sample residency in this window; 0 for no sample */
        struct gs_meter_interval window;
        uint32_t pending_history; /* one bit a window, newest lowest: work was pending at its end */
        uint32_t late_history;    /* likewise: it closed late */
        uint32_t idle_windows;    /* consecutive windows in which the process never ran */
        bool pause_failed;
        bool stop_throttling; /* at the next resume */
    } throttled;
};

static inline bool gs_is_capped(const struct gs_throttle_input *in)
{
    return in->cap < 1;
}

static inline enum gs_action gs_wait_until(struct gs_policy *policy, uint64_t time)
{
    policy->wake_at = time;
    return GS_WAIT;
}

/* Uniform in [0, 1). Samples are jittered so that they cannot alias with a periodic load. */
static inline double gs_policy_random(struct gs_policy *policy)
{
    policy->random = policy->random * 6364136223846793005ULL + 1442695040888963407ULL;
    return (double)(policy->random >> 40) / (1 << 24);
}

/* While nobody is throttled, the share of the lock for throttling goes to reading counters. */
static inline double gs_lock_share(const struct gs_throttle_input *in)
{
    return GS_LOCK_SHARE_COUNTERS + (in->peers.host_throttling ? 0 : GS_LOCK_SHARE_THROTTLING);
}

/*
 * Rate-limits optional driver calls. After one that held the driver's lock for `cost_ns`, the next
 * waits for cost_ns * processes / share. So all the host's processes together keep to that share of
 * the lock.
 */
static inline void gs_policy_rate_limit(struct gs_policy *policy,
                                        const struct gs_throttle_input *in, double cost_ns)
{
    double share = gs_lock_share(in);
    if (!gs_is_capped(in) && policy->meter.samples == 0 && policy->meter.residency == 0)
        share = GS_LOCK_SHARE_IDLE;
    uint64_t wait_ns = (uint64_t)(cost_ns * in->peers.host_metered / share);
    policy->next_poll_at = gs_max(policy->next_poll_at, in->now) + wait_ns;
}

/* The process's share of the GPU, scaled down if the slice's estimates add up to more than 1. */
static inline double gs_policy_share(const struct gs_policy *policy,
                                     const struct gs_throttle_input *in)
{
    double share = gs_meter_share(&policy->meter);
    double total = share + in->peers.siblings_share;
    return total > 1 ? share / total : share;
}

#endif
