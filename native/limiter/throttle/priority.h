/*
 * The throttle thread's part in priority. It finds out which classes are busy on a GPU, gives the
 * priority thread (watch.h) its task, and pauses the process when that thread hears wakes. Callers
 * hold gs_groups_lock.
 */
#ifndef GPUSLICE_PRIORITY_H
#define GPUSLICE_PRIORITY_H

#include "limiter/throttle/policy/timeslice.h"
#include "limiter/throttle/policy/yield.h"
#include "limiter/throttle/watch.h"

/* The state of one process on one GPU. It starts as all zero. */
struct gs_priority_state {
    struct gs_yield yield;
    bool involved;      /* some process on the GPU has a priority other than normal */
    bool has_work;      /* as the other classes have been told */
    bool listens;       /* it has work, and would yield */
    uint64_t ran_at;    /* when the counters last showed that it had been given the GPU */
    uint64_t worked_at; /* that time, or when it was last paused while busy */
    uint64_t seen_at;   /* when, with no work itself, it last saw a higher class to be busy */
    struct gs_classes classes;
};

/* Renews `state->classes` and the priority thread's task. `policy` is NULL once no group is left.
 */
void gs_priority_refresh(struct gs_priority_state *state, struct gs_watch *watch,
                         struct gs_presence *presence, const struct gs_policy *policy, int gpu);

/* Whether the process has started to work since the last refresh, so that the next is due now. */
bool gs_priority_has_new_work(const struct gs_priority_state *state,
                              const struct gs_policy *policy);

/* Pauses or resumes for a higher class, if that is due. Returns the time of the next step. */
uint64_t gs_priority_step(struct gs_priority_state *state, struct gs_watch *watch,
                          struct gs_policy *policy, struct gs_throttle_input *in, int gpu);

void gs_priority_on_counters(struct gs_priority_state *state, struct gs_watch *watch,
                             const struct gs_switch_counts *counts);

#endif
