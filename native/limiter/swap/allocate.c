#include "limiter/swap/allocate.h"

#include "limiter/rm/process.h"
#include "limiter/swap/demand.h"
#include "limiter/swap/memory.h"
#include "limiter/swap/thread.h"

#include <string.h>

/* The pause before the driver is asked again, when the card is fuller than the allowance says. */
#define FULL_CARD_RETRY_NS (10 * GS_MS)

/* gs_memory_allocate checks the limit, and then forwards `outer`, which leads back to this file. */
struct request {
    struct gs_call outer;
    const struct gs_call *call;
    const struct gs_allocation *allocation;
    NV_MEMORY_ALLOCATION_PARAMS *params;
    struct gs_swap_memory *memory;
};

/*
 * What libcuda allocates while it sets up its first context stays on the card, and so does memory
 * at a fixed physical address. The driver would not let us reuse a handle that it chose itself.
 */
static bool add_entry(struct request *request)
{
    const struct gs_allocation *allocation = request->allocation;
    GS_HOLD(gs_process_lock);
    struct gs_swap_device *device = gs_swap_devices_get(
        gs_objects_find(allocation->client, allocation->parent), request->call->fd);
    struct gs_swap_memory *memory = request->memory =
        device ? gs_swap_memory_add(device, gs_memory_expected_bytes(allocation)) : NULL;
    if (!memory)
        return false;
    memory->handle = *allocation->object;
    memory->parent = allocation->parent;
    memory->eligible = request->params && memory->handle && gs_swap_device_can_copy(device) &&
                       !(request->params->flags & NVOS32_ALLOC_FLAGS_FIXED_ADDRESS_ALLOCATE);
    if (memory->eligible)
        memcpy(&memory->params, request->params, sizeof memory->params);
    return true;
}

enum attempt {
    DONE,
    NO_ROOM,
    CARD_IS_FULL
};

static enum attempt try_on_card(const struct request *request, long *result)
{
    struct gs_swap_memory *memory = request->memory;
    gs_mutex_lock(&gs_process_lock);
    bool has_room = gs_swap_memory_claim_room(memory);
    gs_mutex_unlock(&gs_process_lock);
    if (!has_room)
        return NO_ROOM;
    *result = gs_forward(request->call);
    if (*result != 0 || *request->allocation->status != NV_ERR_NO_MEMORY)
        return DONE;

    if (memory->eligible) /* the driver may have written to them */
        memcpy(request->params, &memory->params, sizeof memory->params);
    GS_HOLD(gs_process_lock);
    gs_swap_memory_release_room(memory);
    return CARD_IS_FULL;
}

static bool allocate_on_host(const struct request *request)
{
    struct gs_swap_memory *memory = request->memory;
    if (!memory->eligible || !GS_LOAD(memory->device->test_passed) ||
        gs_swap_memory_get_pages(memory) != GS_SWAP_NO_PROBLEM ||
        gs_driver_duplicate(gs_swap_device_object(memory->device, memory->handle), memory->parent,
                            memory->pages.handle) != NV_OK)
        return false;
    request->params->size = memory->bytes;
    request->params->limit = memory->bytes - 1;
    memory->params.start.size = memory->bytes;

    GS_HOLD(gs_process_lock);
    memory->on_host = true;
    memory->wanted = false;
    gs_swap_memory_recount(memory);
    return true;
}

static void set_wanted(struct gs_swap_memory *memory)
{
    GS_HOLD(gs_process_lock);
    memory->wanted = true;
    gs_swap_memory_recount(memory);
}

/* After an attempt has failed. If this returns false, it has set the allocation's status. */
static bool should_try_again(const struct request *request, enum gs_wait wait)
{
    struct gs_swap_memory *memory = request->memory;
    if (wait != GS_KEEP_WAITING && !memory->on_card && allocate_on_host(request)) {
        *request->allocation->status = NV_OK;
        return false;
    }
    GS_HOLD(gs_process_lock);
    if (wait == GS_TIMED_OUT && gs_swap_memory_displace_others(memory))
        return true;
    gs_swap_memory_release_room(memory);
    if (wait != GS_GIVE_UP)
        return true;
    *request->allocation->status = NV_ERR_NO_MEMORY;
    return false;
}

static long place(const struct gs_call *outer)
{
    struct request *request = (struct request *)outer;
    if (!add_entry(request)) {
        *request->allocation->status = NV_ERR_NO_MEMORY;
        return 0;
    }
    long result = 0;
    enum attempt attempt = try_on_card(request, &result);
    if (attempt == DONE)
        return result;

    set_wanted(request->memory);
    gs_demand_begin_wait();
    uint64_t timed_out_ns = 0;
    /* The agent may extend a wait for the allowance, but not one for a full card (full_ns). */
    for (uint64_t full_ns = 0; attempt != DONE; attempt = try_on_card(request, &result)) {
        if (attempt == CARD_IS_FULL) {
            gs_sleep(FULL_CARD_RETRY_NS);
            full_ns += FULL_CARD_RETRY_NS;
        }
        enum gs_wait wait = gs_demand_wait(&timed_out_ns, request->memory->on_card);
        if (!should_try_again(request, full_ns > gs_demand_timeout_ns() ? GS_GIVE_UP : wait))
            break;
    }
    gs_demand_end_wait();
    return result;
}

long gs_swap_allocate(const struct gs_call *call, const struct gs_allocation *allocation,
                      NV_MEMORY_ALLOCATION_PARAMS *params)
{
    if (!gs_swap_thread_start()) {
        *allocation->status = NV_ERR_NO_MEMORY;
        return 0;
    }
    struct request request = {*call, call, allocation, params, NULL};
    request.outer.forward = place;
    long result = gs_memory_allocate(&request.outer, allocation);
    struct gs_swap_memory *memory = request.memory;
    if (!memory)
        return result;

    GS_HOLD(gs_process_lock);
    struct gs_object *object = result == 0 && *allocation->status == NV_OK
                                   ? gs_objects_find(allocation->client, *allocation->object)
                                   : NULL;
    if (!object) {
        gs_swap_memory_mark_freed(memory);
        return result;
    }
    object->charge.swap = memory;
    memory->bytes = *allocation->bytes;
    memory->wanted = false;
    memory->allocated = true;
    /* Host memory cannot be mapped as compressed. The driver has written whether this is. */
    if (memory->eligible && !memory->on_host && NVOS32_ATTR_COMPR(params->attr))
        memory->eligible = false;
    gs_swap_memory_recount(memory);
    return result;
}
