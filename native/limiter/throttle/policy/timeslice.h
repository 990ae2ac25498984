/*
 * Weights, by weighted round robin. In each round the GPU gives every busy context one time slice.
 * The host gives each slice a quantum in proportion to its weight. The slice divides that among its
 * busy contexts, so that starting more of them gains it nothing:
 *
 *   time slice = (quantum << shift) / contexts
 *
 * With many contexts the result can be too short to work. So all slices on a GPU scale their quanta
 * by the same power of two, which keeps the ratios. They agree on the shift by voting: each busy
 * process publishes the three numbers of enum gs_vote, and the highest of each counts.
 *
 *   shift = max(required, min(preferred, allowed))
 */
#ifndef GPUSLICE_TIMESLICE_H
#define GPUSLICE_TIMESLICE_H

#include "limiter/throttle/policy/state.h"
#include "shm/presence.h" /* only for the numbering of the votes */

/* What CUDA sets for its contexts. */
#define GS_DEFAULT_TIMESLICE_US 2048U

struct gs_quantum {
    uint32_t quantum_us;
    uint32_t contexts; /* how many of the slice's contexts run in each round */
    uint32_t votes[GS_VOTES];
};

/* The state of the controller that lengthens a process's time slice. It starts as all zero. */
struct gs_timeslice_boost {
    double fraction; /* from 0 to 1; the time slice is multiplied by 1 + fraction */
    uint64_t adjusted_at;
};

/*
 * Returns the slice's own votes. The rates are of the whole slice: the sum over its contexts, and
 * the highest. Their ratio counts the contexts, so one that runs in every tenth round counts 0.1.
 */
struct gs_quantum gs_timeslice_vote(uint32_t quantum_us, double restores_per_s,
                                    double max_restores_per_s);

/* The time slice for this process's groups, once `quantum` holds the highest votes on the GPU. */
uint32_t gs_timeslice_us(struct gs_timeslice_boost *boost, const struct gs_quantum *quantum,
                         const struct gs_policy *policy, const struct gs_throttle_input *in);

/* What a process knows of the priority classes on its GPU. Peers are in other slices. */
struct gs_classes {
    bool higher_active;
    bool higher_unheard; /* one is busy by its lock, and this process has heard no wake since */
    bool covers_bursts;  /* see struct gs_yield */
    bool peers_busy;     /* of the same class */
    bool lower_busy;
};

/*
 * Priority also works through time slices, which cover what pausing does not: isolated requests,
 * and long kernels. A short one limits how long a higher class waits for the GPU, and a long one
 * lets it finish once it has it. Among several busy contexts of one class, the first would waste
 * the GPU on context switches and the second would defeat their weights, so they then change less.
 */
enum gs_timeslice_mode {
    GS_TIMESLICE_ORDINARY,
    GS_TIMESLICE_SHORTEST,
    GS_TIMESLICE_SHORTER,
    GS_TIMESLICE_LONG,
};

enum gs_timeslice_mode gs_timeslice_mode(const struct gs_classes *classes,
                                         const struct gs_quantum *quantum);

/* `ordinary_us` is from gs_timeslice_us. */
uint32_t gs_timeslice_in_mode(enum gs_timeslice_mode mode, uint32_t ordinary_us);

#endif
