/* A set of addresses, kept as a sorted array of disjoint half-open ranges. */
#ifndef GPUSLICE_RANGES_H
#define GPUSLICE_RANGES_H

#include "nolibc/sys.h"

struct gs_range {
    uint64_t start, end;
};

/* Adjacent ranges are not merged. */
struct gs_ranges {
    struct gs_range *items;
    size_t count;
    size_t capacity;
    uint64_t bytes;
};

static inline uint64_t gs_range_bytes(struct gs_range range)
{
    return range.end - range.start;
}

/* Allocates ahead, so that the next gs_ranges_add cannot fail. */
bool gs_ranges_reserve(struct gs_ranges *set);

void gs_ranges_add(struct gs_ranges *set, uint64_t start, uint64_t bytes);

/* Returns whether the set changed. */
bool gs_ranges_remove(struct gs_ranges *set, uint64_t start, uint64_t bytes);

/* How many of these addresses are in the set. */
uint64_t gs_ranges_overlap(const struct gs_ranges *set, uint64_t start, uint64_t bytes);

/* The first part of `within` that is in the set, or that is not. It is empty if there is none. */
struct gs_range gs_ranges_first_inside(const struct gs_ranges *set, struct gs_range within);
struct gs_range gs_ranges_first_outside(const struct gs_ranges *set, struct gs_range within);

#endif
