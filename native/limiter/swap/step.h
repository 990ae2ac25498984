/*
 * One step of the swap thread. It compares the slice's memory with its allowances, and then moves,
 * pauses or resumes by the rules in shm/swap.h.
 */
#ifndef GPUSLICE_SWAP_STEP_H
#define GPUSLICE_SWAP_STEP_H

#include <stdbool.h>
#include <stdint.h>

/* It starts as all zero. */
struct gs_swap_steps {
    uint64_t swept_ns;
    uint64_t failed_ns, backoff_ns; /* after a failure, nothing is tried for a while */
};

/* Returns how long to sleep before the next step, in nanoseconds. */
uint64_t gs_swap_step(struct gs_swap_steps *steps);

#endif
