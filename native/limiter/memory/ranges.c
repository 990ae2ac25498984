#include "limiter/memory/ranges.h"

#include <string.h>

/* The index of the first range that ends after the address. */
static size_t first_after(const struct gs_ranges *set, uint64_t address)
{
    size_t low = 0;
    for (size_t high = set->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (set->items[middle].end > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

/* Adding can take two more entries: one to split a range, and one for the new range. */
bool gs_ranges_reserve(struct gs_ranges *set)
{
    void *items = gs_grow_array(set->items, &set->capacity, set->count + 2, sizeof *set->items);
    if (items)
        set->items = items;
    return items != NULL;
}

/* Puts `count` new ranges in the place of those from `first` up to `last`. */
static void splice_in(struct gs_ranges *set, size_t first, size_t last,
                      const struct gs_range *items, size_t count)
{
    memmove(&set->items[first + count], &set->items[last], (set->count - last) * sizeof *items);
    memcpy(&set->items[first], items, count * sizeof *items);
    set->count = set->count - (last - first) + count;
}

uint64_t gs_ranges_overlap(const struct gs_ranges *set, uint64_t start, uint64_t bytes)
{
    uint64_t end = gs_sum(start, bytes);
    uint64_t overlap = 0;
    for (size_t i = first_after(set, start); i < set->count && set->items[i].start < end; i++)
        overlap += gs_min(end, set->items[i].end) - gs_max(start, set->items[i].start);
    return overlap;
}

struct gs_range gs_ranges_first_inside(const struct gs_ranges *set, struct gs_range within)
{
    size_t i = first_after(set, within.start);
    if (i == set->count || set->items[i].start >= within.end)
        return (struct gs_range){within.end, within.end};
    return (struct gs_range){gs_max(within.start, set->items[i].start),
                             gs_min(within.end, set->items[i].end)};
}

struct gs_range gs_ranges_first_outside(const struct gs_ranges *set, struct gs_range within)
{
    struct gs_range inside = gs_ranges_first_inside(set, within);
    while (inside.start == within.start && within.start < within.end) {
        within.start = inside.end;
        inside = gs_ranges_first_inside(set, within);
    }
    return (struct gs_range){within.start, inside.start};
}

bool gs_ranges_remove(struct gs_ranges *set, uint64_t start, uint64_t bytes)
{
    uint64_t overlap = gs_ranges_overlap(set, start, bytes);
    if (overlap == 0 || (set->count == set->capacity && !gs_ranges_reserve(set)))
        return false;

    uint64_t end = gs_sum(start, bytes);
    size_t first = first_after(set, start);
    size_t last = first;
    while (last < set->count && set->items[last].start < end)
        last++;
    struct gs_range left_over[2];
    size_t count = 0;
    if (set->items[first].start < start)
        left_over[count++] = (struct gs_range){set->items[first].start, start};
    if (set->items[last - 1].end > end)
        left_over[count++] = (struct gs_range){end, set->items[last - 1].end};
    splice_in(set, first, last, left_over, count);
    set->bytes -= overlap;
    return true;
}

void gs_ranges_add(struct gs_ranges *set, uint64_t start, uint64_t bytes)
{
    gs_ranges_remove(set, start, bytes);
    size_t place = first_after(set, start);
    splice_in(set, place, place, &(struct gs_range){start, start + bytes}, 1);
    set->bytes += bytes;
}
