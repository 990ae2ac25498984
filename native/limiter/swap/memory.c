#include "limiter/swap/memory.h"

#include "limiter/rm/process.h"
#include "shm/ledger.h"
#include "shm/swap_ledger.h"

#define ENTRIES_PER_CHUNK 256

static struct {
    struct gs_swap_memory *used, *spare;
    uint32_t freed_count;
    bool stopped;
} table;

struct gs_swap_memory *gs_swap_memory_first(void)
{
    return GS_LOAD(table.used);
}

struct gs_swap_memory *gs_swap_memory_find(uint32_t client, uint32_t handle)
{
    const struct gs_object *object = gs_objects_find(client, handle);
    return object ? object->charge.swap : NULL;
}

static void make_spare(struct gs_swap_memory *memory)
{
    memory->next = table.spare;
    table.spare = memory;
}

struct gs_swap_memory *gs_swap_memory_add(struct gs_swap_device *device, uint64_t bytes)
{
    if (!table.spare) {
        struct gs_swap_memory *chunk = gs_grow(NULL, 0, ENTRIES_PER_CHUNK * sizeof *chunk);
        for (size_t i = 0; chunk && i < ENTRIES_PER_CHUNK; i++)
            make_spare(&chunk[i]);
    }
    struct gs_swap_memory *memory = table.spare;
    if (!memory)
        return NULL;
    table.spare = memory->next;
    *memory = (struct gs_swap_memory){
        .next = table.used, .device = device, .bytes = bytes, .lowest_address = UINT64_MAX};
    GS_STORE(table.used, memory);
    return memory;
}

bool gs_swap_memory_is_movable(const struct gs_swap_memory *memory)
{
    return memory->eligible && memory->mapped && !memory->must_stay && !memory->freed &&
           !table.stopped;
}

static void adjust(uint64_t *sum, uint64_t *part, uint64_t bytes)
{
    if (*part != bytes)
        GS_STORE(*sum, gs_excess(GS_LOAD(*sum), *part) + bytes);
    *part = bytes;
}

void gs_swap_memory_recount(struct gs_swap_memory *memory)
{
    struct gs_swap_slot_gpu *own = &gs_swap_ledger_own(&gs_slice)->gpus[memory->device->gpu];
    struct gs_swap_slot_gpu *part = &memory->counted;
    uint64_t bytes = memory->freed ? 0 : memory->bytes;
    uint64_t resident = memory->on_card ? bytes : 0;
    adjust(&own->wanted_bytes, &part->wanted_bytes, memory->wanted ? bytes - resident : 0);
    adjust(&own->swapped_bytes, &part->swapped_bytes, memory->on_host ? bytes - resident : 0);
    adjust(&own->resident_bytes, &part->resident_bytes, resident);
    adjust(&own->unmovable_bytes, &part->unmovable_bytes,
           gs_swap_memory_is_movable(memory) ? 0 : resident);
}

void gs_swap_memory_stop_moving(void)
{
    table.stopped = true;
    GS_EACH_MEMORY (memory)
        gs_swap_memory_recount(memory);
}

uint64_t gs_swap_memory_allowance(int gpu)
{
    return gs_swap_ledger_is_suspended(&gs_slice) ? 0 : gs_swap_ledger_allowance(&gs_slice, gpu);
}

bool gs_swap_memory_has_room(const struct gs_swap_memory *memory)
{
    int gpu = memory->device->gpu;
    uint64_t allowance = gs_swap_memory_allowance(gpu);
    /* A new allocation has just been charged against the limit, which saves adding up again. */
    if (!memory->allocated && allowance >= gs_ledger_limit(&gs_slice, gpu))
        return true;
    uint64_t more = memory->on_card ? 0 : memory->bytes;
    return gs_sum(gs_swap_ledger_sum(&gs_slice, gpu).resident_bytes, more) <= allowance;
}

bool gs_swap_memory_claim_room(struct gs_swap_memory *memory)
{
    if (!gs_swap_memory_has_room(memory))
        return false;
    memory->on_card = true;
    gs_swap_memory_recount(memory);
    if (!gs_swap_memory_has_room(memory))
        gs_swap_memory_release_room(memory);
    return memory->on_card;
}

bool gs_swap_memory_displace_others(struct gs_swap_memory *memory)
{
    int gpu = memory->device->gpu;
    uint64_t more = memory->on_card ? 0 : memory->bytes;
    memory->on_card = gs_sum(gs_swap_ledger_sum(&gs_slice, gpu).unmovable_bytes, more) <=
                      gs_swap_memory_allowance(gpu);
    gs_swap_memory_recount(memory);
    return memory->on_card;
}

void gs_swap_memory_release_room(struct gs_swap_memory *memory)
{
    memory->on_card = false;
    gs_swap_memory_recount(memory);
}

void gs_swap_memory_mark_freed(struct gs_swap_memory *memory)
{
    GS_STORE(memory->freed, true);
    GS_ADD(table.freed_count, 1);
    gs_swap_memory_recount(memory);
}

static void count_host_bytes(struct gs_swap_memory *memory, uint64_t bytes)
{
    GS_HOLD(gs_process_lock);
    adjust(&gs_swap_ledger_own(&gs_slice)->host_bytes, &memory->host_bytes, bytes);
}

enum gs_swap_problem gs_swap_memory_get_pages(struct gs_swap_memory *memory)
{
    if (memory->pages.at)
        return GS_SWAP_NO_PROBLEM;
    count_host_bytes(memory, memory->bytes);
    enum gs_swap_problem problem =
        gs_swap_ledger_host_bytes(&gs_slice) > GS_LOAD(gs_slice.limits->host_allowance_bytes)
            ? GS_SWAP_NO_HOST_MEMORY
            : gs_host_pages_create(memory->device, memory->bytes, &memory->pages);
    if (problem)
        count_host_bytes(memory, 0);
    return problem;
}

bool gs_swap_memory_drop_pages(struct gs_swap_memory *memory)
{
    if (!memory->pages.at)
        return true;
    if (!gs_host_pages_destroy(memory->device, &memory->pages))
        return false;
    count_host_bytes(memory, 0);
    return true;
}

bool gs_swap_memory_remove_freed(void (*before_removal)(struct gs_swap_memory *))
{
    if (GS_LOAD(table.freed_count) == 0)
        return true;
    GS_EACH_MEMORY (memory) /* giving back many pages takes long, so no lock is held for it */
        if (GS_LOAD(memory->freed))
            gs_swap_memory_drop_pages(memory);

    GS_HOLD(gs_process_lock);
    for (struct gs_swap_memory **link = &table.used; *link && table.freed_count > 0;) {
        struct gs_swap_memory *memory = *link;
        if (!memory->freed || memory->pages.at) {
            link = &memory->next;
            continue;
        }
        before_removal(memory);
        GS_STORE(*link, memory->next);
        GS_ADD(table.freed_count, -1);
        make_spare(memory);
    }
    return table.freed_count == 0;
}

/* The parent's memory stays the parent's to move, and its host pages are not inherited. */
void gs_swap_memory_after_fork(void)
{
    table = (__typeof__(table)){0};
}
