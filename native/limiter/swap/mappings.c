#include "limiter/swap/mappings.h"

#include "nolibc/sys.h"

#include <string.h>

/* Each call adds at most two entries, so this allows for 512 calls in progress at once. */
#define SPARE_ENTRIES 1024

struct entry {
    struct gs_uvm_mapping mapping;
    struct gs_swap_memory *memory;
};

/* Sorted by address. No two entries overlap. */
struct list {
    struct entry *items;
    size_t count, capacity;
};

static struct list on_gpu[GS_MAX_GPUS];
static struct list ranges; /* only their bases and lengths are set */

static bool reserve(struct list *list)
{
    struct entry *items =
        gs_grow_array(list->items, &list->capacity, list->count + SPARE_ENTRIES, sizeof *items);
    if (items)
        list->items = items;
    return items != NULL;
}

static uint64_t end_of(const struct entry *entry)
{
    return gs_sum(entry->mapping.base, entry->mapping.length);
}

/* The index of the first entry that ends after `address`. */
static size_t search(const struct list *list, uint64_t address)
{
    size_t low = 0;
    for (size_t high = list->count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (end_of(&list->items[middle]) > address)
            high = middle;
        else
            low = middle + 1;
    }
    return low;
}

static void insert(struct list *list, struct entry entry)
{
    size_t at = search(list, entry.mapping.base);
    memmove(&list->items[at + 1], &list->items[at], (list->count++ - at) * sizeof entry);
    list->items[at] = entry;
    if (entry.memory) {
        entry.memory->lowest_address = gs_min(entry.memory->lowest_address, entry.mapping.base);
        entry.memory->highest_address = gs_max(entry.memory->highest_address, entry.mapping.base);
    }
}

/* An entry that sticks out at either end keeps the part that does. */
static void erase(struct list *list, uint64_t base, uint64_t length)
{
    uint64_t end = gs_sum(base, length);
    size_t first = search(list, base);
    size_t after = first;
    while (length > 0 && after < list->count && list->items[after].mapping.base < end)
        after++;
    if (after == first)
        return;
    struct entry head = list->items[first];
    struct entry tail = list->items[after - 1];
    memmove(&list->items[first], &list->items[after], (list->count - after) * sizeof head);
    list->count -= after - first;
    if (head.mapping.base < base) {
        head.mapping.length = base - head.mapping.base;
        insert(list, head);
    }
    if (end_of(&tail) > end) {
        tail.mapping.offset += end - tail.mapping.base;
        tail.mapping.length = end_of(&tail) - end;
        tail.mapping.base = end;
        insert(list, tail);
    }
}

bool gs_swap_mappings_reserve(int gpu)
{
    return reserve(&on_gpu[gpu]);
}

bool gs_swap_mappings_reserve_range(void)
{
    return reserve(&ranges);
}

void gs_swap_mappings_add_range(uint64_t base, uint64_t length)
{
    erase(&ranges, base, length);
    insert(&ranges, (struct entry){.mapping = {.base = base, .length = length}});
}

void gs_swap_mappings_free_range(uint64_t base)
{
    size_t at = search(&ranges, base);
    if (at == ranges.count || ranges.items[at].mapping.base != base)
        return;
    uint64_t length = ranges.items[at].mapping.length;
    erase(&ranges, base, length);
    for (int gpu = 0; gpu < GS_MAX_GPUS; gpu++)
        erase(&on_gpu[gpu], base, length);
}

void gs_swap_mappings_erase(int gpu, uint64_t base, uint64_t length)
{
    erase(&on_gpu[gpu], base, length);
}

void gs_swap_mappings_add(struct gs_swap_memory *memory, const struct gs_uvm_mapping *mapping)
{
    insert(&on_gpu[memory->device->gpu], (struct entry){*mapping, memory});
}

bool gs_swap_mappings_next(const struct gs_swap_memory *memory, uint64_t from,
                           struct gs_uvm_mapping *found)
{
    const struct list *list = &on_gpu[memory->device->gpu];
    for (size_t at = search(list, gs_max(from, memory->lowest_address));
         at < list->count && list->items[at].mapping.base <= memory->highest_address; at++) {
        if (list->items[at].memory == memory && list->items[at].mapping.base >= from) {
            *found = list->items[at].mapping;
            return true;
        }
    }
    return false;
}

void gs_swap_mappings_forget(struct gs_swap_memory *memory)
{
    for (struct gs_uvm_mapping found = {0}; gs_swap_mappings_next(memory, found.base, &found);)
        gs_swap_mappings_erase(memory->device->gpu, found.base, found.length);
}

/* Another thread may have been half-way through a change, so the arrays are not reused. */
void gs_swap_mappings_after_fork(void)
{
    memset(on_gpu, 0, sizeof on_gpu);
    ranges = (struct list){0};
}
