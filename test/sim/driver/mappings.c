/* The ranges of a GPU address space, and the memory mapped in them. A mapping holds its memory. */
#include "driver.h"

#include <search.h>

#define PAGE_BYTES 4096

struct range {
    uint64_t start, end;
    struct mapping *mappings;
};

/* Ranges that overlap are equal. */
static int compare_ranges(const void *a, const void *b)
{
    const struct range *left = a, *right = b;
    return (left->start >= right->end) - (left->end <= right->start);
}

static struct range *range_at(const struct address_space *space, uint64_t address)
{
    struct range **found =
        tfind(&(struct range){address, address + 1, NULL}, &space->ranges, compare_ranges);
    return found ? *found : NULL;
}

static bool is_whole_pages(uint64_t base, uint64_t length)
{
    return base && base + length > base && (base | length) % PAGE_BYTES == 0;
}

uint32_t create_range(struct address_space *space, uint64_t base, uint64_t length)
{
    struct range wanted = {base, base + length, NULL};
    if (!is_whole_pages(base, length))
        return NV_ERR_INVALID_ADDRESS;
    if (tfind(&wanted, &space->ranges, compare_ranges))
        return NV_ERR_UVM_ADDRESS_IN_USE;
    struct range *range = zeroed(sizeof *range);
    *range = wanted;
    if (!tsearch(range, &space->ranges, compare_ranges))
        die("tsearch");
    space->process->address_ranges++;
    return NV_OK;
}

static void insert(struct range *range, struct mapping mapping)
{
    struct mapping *added = zeroed(sizeof *added);
    *added = mapping;
    added->memory->references++;
    added->next = range->mappings;
    range->mappings = added;
}

static void split_at(struct range *range, uint64_t address)
{
    for (struct mapping *at = range->mappings; at; at = at->next) {
        if (at->start < address && address < at->end) {
            struct mapping upper = *at;
            upper.offset += address - at->start;
            upper.start = at->end = address;
            insert(range, upper);
        }
    }
}

/* With no GPU, on all of them. */
static void clear(struct range *range, const struct gpu *gpu, uint64_t start, uint64_t end)
{
    split_at(range, start);
    split_at(range, end);
    for (struct mapping **link = &range->mappings, *at; (at = *link);) {
        if ((!gpu || at->gpu == gpu) && start <= at->start && at->end <= end) {
            *link = at->next;
            release_memory(at->memory);
            free(at);
        } else {
            link = &at->next;
        }
    }
}

static void destroy_range(void *node)
{
    struct range *range = node;
    clear(range, NULL, range->start, range->end);
    free(range);
}

/* A length of 0 stands for the range's own. */
uint32_t free_range(struct address_space *space, uint64_t base, uint64_t length)
{
    struct range *range = range_at(space, base);
    if (!range || range->start != base || (length && range->end != base + length))
        return NV_ERR_INVALID_ADDRESS;
    tdelete(range, &space->ranges, compare_ranges);
    destroy_range(range);
    space->process->address_ranges--;
    return NV_OK;
}

/* The span must be within one range. */
uint32_t unmap_span(struct address_space *space, const struct gpu *gpu, uint64_t base,
                    uint64_t length)
{
    struct range *range = range_at(space, base);
    if (!is_whole_pages(base, length) || !range || base + length > range->end)
        return NV_ERR_INVALID_ADDRESS;
    clear(range, gpu, base, base + length);
    return NV_OK;
}

/* For a span that unmap_span has just cleared. */
void add_mapping(struct address_space *space, struct mapping mapping)
{
    insert(range_at(space, mapping.start), mapping);
}

/* With no GPU, on any. */
const struct mapping *mapping_at(const struct address_space *space, const struct gpu *gpu,
                                 uint64_t address)
{
    const struct range *range = range_at(space, address);
    for (const struct mapping *at = range ? range->mappings : NULL; at; at = at->next)
        if ((!gpu || at->gpu == gpu) && at->start <= address && address < at->end)
            return at;
    return NULL;
}

static void clear_for_gpu(const void *node, VISIT visit, void *gpu)
{
    struct range *range = *(struct range *const *)node;
    if (visit == leaf || visit == postorder)
        clear(range, gpu, range->start, range->end);
}

void unmap_gpu(struct address_space *space, const struct gpu *gpu)
{
    twalk_r(space->ranges, clear_for_gpu, (void *)gpu);
}

void free_address_space(struct address_space *space)
{
    tdestroy(space->ranges, destroy_range);
    space->process->address_ranges = 0;
    free(space);
}
