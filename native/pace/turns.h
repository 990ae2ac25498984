/*
 * Weights. The GPU gives each busy context one time slice a round, so a slice's turn is divided
 * among its busy contexts, and starting more of them wins nothing.
 */
#ifndef GPUSLICE_TURNS_H
#define GPUSLICE_TURNS_H

#include <stdbool.h>
#include <stdint.h>

#define GS_NATIVE_TIME_SLICE_US 2048U
#define GS_MOST_STRETCH 10U

struct gs_contest {
    uint32_t turn_us;
    uint32_t contexts; /* of this slice, that take a turn in each round */
    bool rivals;       /* another slice is busy on this GPU */
    bool strangers;    /* somebody outside this slice seems to be */
    uint32_t stretch;  /* the most that any busy slice on this GPU needs */
};

/* A context that runs in one round of ten counts for a tenth. */
uint32_t gs_turns_contexts(double turns_per_s, double top_turns_per_s);

/* How often all turns must be doubled for this slice's time slices to be long enough. */
uint32_t gs_turns_stretch(uint32_t turn_us, uint32_t contexts);

uint32_t gs_turns_time_slice_us(const struct gs_contest *contest);

#endif
