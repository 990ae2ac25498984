/* A set of addresses, kept as a sorted array of disjoint half-open ranges. */
#ifndef GPUSLICE_RANGES_H
#define GPUSLICE_RANGES_H

#include "nolibc/sys.h"

struct gs_ranges {
    struct gs_range {
        uint64_t start, end;
    } * items;
    size_t count;
    size_t capacity;
    uint64_t bytes;
    uint64_t lowest, highest; /* both 0 when empty */
};

/* A quick bounds test: false means no overlap. The only function here that needs no lock. */
static inline bool gs_ranges_may_overlap(struct gs_ranges *set, uint64_t start, uint64_t bytes)
{
    return start < GS_LOAD(set->highest) && gs_sum(start, bytes) > GS_LOAD(set->lowest);
}

/* Allocates ahead, so that the next gs_ranges_add cannot fail. */
bool gs_ranges_reserve(struct gs_ranges *set);

void gs_ranges_add(struct gs_ranges *set, uint64_t start, uint64_t bytes);

/* Returns whether the set changed. */
bool gs_ranges_remove(struct gs_ranges *set, uint64_t start, uint64_t bytes);

/* How many of these addresses are in the set. */
uint64_t gs_ranges_overlap(const struct gs_ranges *set, uint64_t start, uint64_t bytes);

#endif
