#include "limiter/memory/memory.h"

#include "limiter/rm/lifetime.h"
#include "limiter/rm/process.h"
#include "shm/ledger.h"
#include "shm/shares.h"

#define SMALL_PAGE (4ULL << 10)
#define BIG_PAGE (64ULL << 10)
#define HUGE_PAGE (2ULL << 20)

/* The driver rounds up to a page. Charging that in advance keeps its figure within the limit. */
static uint64_t expected_bytes(const struct gs_allocation *allocation)
{
    uint64_t bytes = allocation->least_bytes;
    uint64_t page = SMALL_PAGE;
    switch (NVOS32_ATTR_PAGE_SIZE(allocation->attr)) {
    case NVOS32_ATTR_PAGE_SIZE_HUGE:
        page = HUGE_PAGE;
        break;
    case NVOS32_ATTR_PAGE_SIZE_BIG:
        page = BIG_PAGE;
        break;
    case NVOS32_ATTR_PAGE_SIZE_DEFAULT:
        page = bytes >= HUGE_PAGE ? HUGE_PAGE : BIG_PAGE;
        break;
    default:
        break;
    }
    return gs_round_up(bytes, page);
}

static bool charge(uint32_t client, int gpu, uint64_t bytes)
{
    if (gs_ledger_charge(&gs_slice, gpu, bytes))
        return true;
    gs_lifetime_reap(client);
    return gs_ledger_charge(&gs_slice, gpu, bytes);
}

/* Returns the GPU that was charged, or -1. */
static int reserve(const struct gs_allocation *allocation, uint64_t bytes)
{
    GS_HOLD(gs_process_lock);
    const struct gs_object *parent = gs_objects_find(allocation->client, allocation->parent);
    if (!parent || parent->gpu < 0) {
        gs_region_fault(&gs_slice, GS_FAULT_UNKNOWN_GPU);
        return -1;
    }
    int gpu = parent->gpu;
    if (charge(allocation->client, gpu, bytes))
        return gpu;
    gs_ledger_note_refusal(&gs_slice, gpu, bytes);
    return -1;
}

/* Moves the reserved charge onto the new object, corrected to its real size. */
static bool settle(struct gs_target made, const struct gs_allocation *allocation, int gpu,
                   uint64_t reserved)
{
    GS_HOLD(gs_process_lock);
    uint64_t bytes = *allocation->bytes;
    if (bytes > reserved && !charge(made.client, gpu, bytes - reserved)) {
        gs_ledger_note_refusal(&gs_slice, gpu, bytes);
        return false;
    }
    struct gs_object *object = gs_lifetime_record(made, allocation->parent, NV01_MEMORY_LOCAL_USER);
    if (!object) {
        gs_ledger_release(&gs_slice, gpu, gs_excess(bytes, reserved));
        return false;
    }
    gs_ledger_release(&gs_slice, gpu, gs_excess(reserved, bytes));
    object->gpu = gpu;
    object->stake.bytes = bytes;
    gs_ledger_note_peak(&gs_slice, gpu);

    struct gs_object *client = gs_objects_find(made.client, made.client);
    if (client && !client->stake.listed) {
        gs_shares_list_client(&gs_slice, made.client, true);
        client->stake.listed = true;
    }
    return true;
}

long gs_memory_allocate(const struct gs_call *call, const struct gs_allocation *allocation)
{
    uint64_t reserved = expected_bytes(allocation);
    int gpu = reserve(allocation, reserved);
    if (gpu < 0) {
        *allocation->status = NV_ERR_NO_MEMORY;
        return 0;
    }

    long result = gs_forward(call);
    if (result == 0 && *allocation->status == NV_OK) {
        struct gs_target made = {call->fd, allocation->client, *allocation->object};
        if (settle(made, allocation, gpu, reserved))
            return 0;
        gs_driver_free(made, allocation->parent);
        *allocation->status = NV_ERR_NO_MEMORY;
    }
    GS_HOLD(gs_process_lock);
    gs_ledger_release(&gs_slice, gpu, reserved);
    return result;
}
