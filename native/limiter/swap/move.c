/*
 * While an object is out, the program's handle names a duplicate of the pinned host pages. So the
 * program can still map the object or free it, and the driver needs to know nothing of swap.
 */
#include "limiter/swap/move.h"

#include "limiter/rm/lifetime.h"
#include "limiter/rm/process.h"
#include "limiter/swap/copy_channel.h"
#include "limiter/swap/mappings.h"
#include "limiter/swap/report.h"

#include <string.h>

#define RETRY_NS (20 * GS_MS)

typedef bool step(struct gs_swap_memory *memory);

static struct gs_target handle_of(const struct gs_swap_memory *memory)
{
    return gs_swap_device_object(memory->device, memory->handle);
}

static bool next_mapping(const struct gs_swap_memory *memory, struct gs_uvm_mapping *mapping)
{
    GS_HOLD(gs_process_lock);
    return gs_swap_mappings_next(memory, mapping->base + mapping->length, mapping);
}

static bool map_everywhere(const struct gs_swap_memory *memory, uint32_t handle)
{
    const struct gs_swap_device *device = memory->device;
    for (struct gs_uvm_mapping mapping = {0}; next_mapping(memory, &mapping);)
        if (gs_uvm_map(gs_swap_uvm_fd, gs_swap_device_uuid(device), &mapping,
                       gs_swap_device_object(device, handle)) != NV_OK)
            return false;
    return true;
}

static bool map_host_pages(struct gs_swap_memory *memory)
{
    return map_everywhere(memory, memory->pages.handle);
}

static bool map_video_memory(struct gs_swap_memory *memory)
{
    return map_everywhere(memory, memory->handle);
}

static bool free_handle(struct gs_swap_memory *memory)
{
    return gs_driver_free(handle_of(memory), memory->parent) == NV_OK;
}

static bool give_handle_to_host_pages(struct gs_swap_memory *memory)
{
    return gs_driver_duplicate(handle_of(memory), memory->parent, memory->pages.handle) == NV_OK;
}

static bool give_handle_to_video_memory(struct gs_swap_memory *memory)
{
    __auto_type params = memory->params;
    return gs_driver_alloc(handle_of(memory), memory->parent, NV01_MEMORY_LOCAL_USER, &params) ==
           NV_OK;
}

/* The object may be gone without any call, if the program has closed its descriptor. */
static bool is_gone(const struct gs_swap_memory *memory)
{
    GS_HOLD(gs_process_lock);
    gs_lifetime_reap(0);
    return memory->freed;
}

/* For a step without which the object would not be whole. */
static void insist(step *run, struct gs_swap_memory *memory)
{
    while (!run(memory) && !is_gone(memory)) {
        gs_report_problem(GS_SWAP_DRIVER_FAILED);
        gs_sleep(RETRY_NS);
    }
}

/* An address at which the program has mapped the whole object as a copy would, or 0. */
static uint64_t address_of(const struct gs_swap_memory *memory)
{
    for (struct gs_uvm_mapping mapping = {0}; next_mapping(memory, &mapping);)
        if (mapping.offset == 0 && mapping.length >= memory->bytes &&
            memcmp(&mapping.attributes, &gs_plain_mapping, sizeof gs_plain_mapping) == 0)
            return mapping.base;
    return 0;
}

static bool stop_copying(struct gs_swap_memory *memory)
{
    return gs_copy_channel_stop(memory->device);
}

/*
 * The host pages must be mapped at the program's addresses, and the copy uses one of those if
 * address_of finds one. Otherwise it maps them once more, which takes half as long as the copy and
 * holds the driver's lock meanwhile.
 */
static bool copy(struct gs_swap_memory *memory, bool to_host)
{
    struct gs_copy_end host = {memory->pages.handle, address_of(memory)};
    struct gs_copy_end card = {.handle = memory->handle};
    if (gs_copy_channel_copy(memory->device, to_host ? host : card, to_host ? card : host,
                             memory->bytes))
        return true;
    insist(stop_copying, memory); /* or it could overwrite what the program writes next */
    return false;
}

bool gs_move_out(struct gs_swap_memory *memory)
{
    if (!map_host_pages(memory) || !copy(memory, true) || !free_handle(memory)) {
        insist(map_video_memory, memory);
        return false;
    }
    insist(give_handle_to_host_pages, memory);

    GS_HOLD(gs_process_lock);
    memory->p2p.driver_has_it = false;
    memory->on_host = true;
    gs_swap_memory_release_room(memory);
    return true;
}

/* The handle names new video memory. If this fails, the host pages are still what is mapped. */
static bool fill_and_map(struct gs_swap_memory *memory)
{
    if (!copy(memory, false))
        return false;
    if (map_video_memory(memory))
        return true;
    insist(map_host_pages, memory);
    return false;
}

static bool bring_in(struct gs_swap_memory *memory)
{
    if (!free_handle(memory))
        return false;
    if (give_handle_to_video_memory(memory)) {
        if (fill_and_map(memory))
            return true;
        insist(free_handle, memory);
    }
    insist(give_handle_to_host_pages, memory);
    return false;
}

bool gs_move_in(struct gs_swap_memory *memory)
{
    bool ok = bring_in(memory);
    /* Nothing uses the registration, as swap is refused with GPUDirect. So it may fail. */
    if (ok && memory->p2p.object)
        memory->p2p.driver_has_it =
            gs_driver_control(gs_swap_device_object(memory->device, memory->p2p.object),
                              NV503C_CTRL_CMD_REGISTER_VIDMEM, &memory->p2p.params,
                              sizeof memory->p2p.params) == NV_OK;

    GS_HOLD(gs_process_lock);
    memory->on_host = !ok;
    memory->on_card = ok;
    gs_swap_memory_recount(memory);
    return ok;
}
