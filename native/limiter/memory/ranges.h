/* A set of addresses, kept as sorted ranges. */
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

/* False if the addresses are surely outside the set. The one function that needs no lock. */
static inline bool gs_ranges_near(struct gs_ranges *set, uint64_t start, uint64_t bytes)
{
    return start < GS_LOAD(set->highest) && gs_sum(start, bytes) > GS_LOAD(set->lowest);
}

/* After this has succeeded, one gs_ranges_add will. */
bool gs_ranges_make_room(struct gs_ranges *set);

void gs_ranges_add(struct gs_ranges *set, uint64_t start, uint64_t bytes);

/* Returns whether the set changed. */
bool gs_ranges_remove(struct gs_ranges *set, uint64_t start, uint64_t bytes);

/* How many of these addresses are in the set. */
uint64_t gs_ranges_overlap(const struct gs_ranges *set, uint64_t start, uint64_t bytes);

#endif
