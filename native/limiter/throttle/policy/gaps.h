/*
 * Learns the hold time: the longest gap between two submissions that is still part of one burst.
 *
 * Put pointers do not show completion. So a long gap may be idle time, which the lower classes
 * should have, or GPU work, as with the tokens of a large model. The meter's readings tell them
 * apart. While other contexts compete, they take the GPU as soon as this one is idle. So if it is
 * still resident near the end of its gaps, it works through them, and the hold time grows to cover
 * them.
 *
 * Nobody competes during a hold, so nothing is learned then. What was learned therefore expires,
 * and is tested again: after twice as long each time that it was confirmed.
 */
#ifndef GPUSLICE_GAPS_H
#define GPUSLICE_GAPS_H

#include "nolibc/sys.h"

/* The time between two polls of an active process, and so the precision of a gap. */
#define GS_POLL_NS 500000

/* A longer gap always ends a burst: one context switch in this time costs about 1%. */
#define GS_MAX_GAP_NS (50 * GS_MS)

/* It starts as all zero. */
struct gs_gaps {
    uint64_t sample_age_ns; /* how far into the present gap its last sample was; 0 for none */
    bool sample_resident;
    uint32_t score; /* the evidence that the GPU works through the gaps */
    uint64_t longest_busy_ns;

    uint64_t learned_ns;   /* the hold time; 0 for the least */
    uint64_t valid_for_ns; /* in time held */
    uint64_t held_ns;      /* since it was learned */
    uint64_t long_gap_at;  /* the end of the last gap that was at least half as long */
};

uint64_t gs_gaps_hold_time_ns(const struct gs_gaps *gaps);

/* Reports whether the context was resident, `age_ns` after a submission, while others competed. */
void gs_gaps_on_sample(struct gs_gaps *gaps, uint64_t age_ns, bool resident);

/* Reports a submission. Returns true if a new hold time has been learned. */
bool gs_gaps_on_gap(struct gs_gaps *gaps, uint64_t now, uint64_t gap_ns);

void gs_gaps_on_held(struct gs_gaps *gaps, uint64_t elapsed_ns);

#endif
