/*
 * One step of the throttle, which connects the policy (policy/) to the outside. For each GPU it
 * gathers the policy's input from the region and the presence locks, makes the driver call that the
 * policy asks for, and publishes the results. Callers hold gs_groups_lock.
 */
#ifndef GPUSLICE_STEP_H
#define GPUSLICE_STEP_H

#include "limiter/throttle/priority.h"

/* It is all zero while the process has no ready group on the GPU. */
struct gs_gpu_throttle {
    bool active;
    struct gs_policy policy;
    struct gs_timeslice_boost boost;
    struct gs_priority_state priority;

    /* As of the last refresh of what is known about other processes. */
    uint64_t refreshed_at;
    uint64_t retried_at; /* the calls that had failed */
    bool registered_throttled;
    uint32_t frame_shift; /* the frame is the shortest frame << frame_shift */
    uint32_t quantum_us;
    enum gs_timeslice_mode mode;
    struct gs_peer_stats peers;
};

/* The throttle of one process. It starts as all zero. */
struct gs_throttle {
    struct gs_presence presence;
    struct gs_gpu_throttle gpus[GS_MAX_GPUS];
    struct gs_watch watches[GS_MAX_GPUS];
};

/*
 * Carries out at most one action on each GPU. Returns how long to sleep before the next step, in
 * nanoseconds, or UINT64_MAX if the process has no group.
 */
uint64_t gs_throttle_step(struct gs_throttle *throttle);

/* Charges the slice for the time on this GPU that a later step would have charged for. */
void gs_throttle_finish(struct gs_gpu_throttle *state, int gpu);

#endif
