#include "limiter/memory/memory.h"

#include "limiter/memory/reclaim.h"
#include "limiter/memory/residency.h"
#include "limiter/rm/lifetime.h"
#include "limiter/rm/process.h"
#include "shm/ledger.h"
#include "shm/shares.h"

#define SMALL_PAGE (4ULL << 10)
#define BIG_PAGE (64ULL << 10)
#define HUGE_PAGE (2ULL << 20)

/* Charging this before the call, and not the size requested, keeps the use within the limit. */
uint64_t gs_memory_expected_bytes(const struct gs_allocation *allocation)
{
    uint64_t bytes = allocation->requested_bytes;
    uint32_t page_size = NVOS32_ATTR_PAGE_SIZE(allocation->attr);
    if (page_size == NVOS32_ATTR_PAGE_SIZE_DEFAULT)
        return gs_round_up(bytes, bytes >= HUGE_PAGE ? HUGE_PAGE : BIG_PAGE);
    if (page_size == NVOS32_ATTR_PAGE_SIZE_HUGE)
        return gs_round_up(bytes, HUGE_PAGE);
    return gs_round_up(bytes, page_size == NVOS32_ATTR_PAGE_SIZE_BIG ? BIG_PAGE : SMALL_PAGE);
}

/* Before giving up, releases the charges of any clients that the program has closed. */
static bool try_charge(uint32_t client, int gpu, uint64_t bytes)
{
    if (gs_ledger_charge(&gs_slice, gpu, bytes))
        return true;
    gs_lifetime_reap(client);
    return gs_ledger_charge(&gs_slice, gpu, bytes);
}

/* Charges the GPU that the allocation's parent is on. Returns that GPU's index, or -1 to refuse. */
static int reserve(const struct gs_allocation *allocation, uint64_t bytes)
{
    gs_mutex_lock(&gs_process_lock);
    gs_residency_release_freed_if_cheap(); /* so that it does not count towards the peak */
    const struct gs_object *parent = gs_objects_find(allocation->client, allocation->parent);
    int gpu = parent ? parent->gpu : -1;
    bool charged = gpu >= 0 && try_charge(allocation->client, gpu, bytes);
    gs_mutex_unlock(&gs_process_lock);

    if (gpu < 0) {
        gs_region_fault(&gs_slice, GS_FAULT_UNKNOWN_GPU);
        return -1;
    }
    if (charged)
        return gpu;
    gs_reclaim_freed();
    GS_HOLD(gs_process_lock);
    if (gs_ledger_charge(&gs_slice, gpu, bytes))
        return gpu;
    gs_ledger_note_refusal(&gs_slice, gpu, bytes);
    return -1;
}

/* Corrects the charge to the real size and records it on the new object. False to refuse. */
static bool record_allocation(struct gs_target created, const struct gs_allocation *allocation,
                              int gpu, uint64_t reserved)
{
    GS_HOLD(gs_process_lock);
    uint64_t bytes = *allocation->bytes;
    if (bytes > reserved && !try_charge(created.client, gpu, bytes - reserved)) {
        gs_ledger_note_refusal(&gs_slice, gpu, bytes);
        return false;
    }
    struct gs_object *object =
        gs_lifetime_record(created, allocation->parent, NV01_MEMORY_LOCAL_USER);
    if (!object) {
        gs_ledger_release(&gs_slice, gpu, gs_excess(bytes, reserved));
        return false;
    }
    gs_ledger_release(&gs_slice, gpu, gs_excess(reserved, bytes));
    object->gpu = gpu;
    object->charge.bytes = bytes;
    gs_ledger_note_peak(&gs_slice, gpu);

    struct gs_object *client = gs_objects_find(created.client, created.client);
    if (client && !client->charge.listed) {
        gs_shares_list_client(&gs_slice, created.client, true);
        client->charge.listed = true;
    }
    return true;
}

long gs_memory_allocate(const struct gs_call *call, const struct gs_allocation *allocation)
{
    uint64_t reserved = gs_memory_expected_bytes(allocation);
    int gpu = reserve(allocation, reserved);
    if (gpu < 0) {
        *allocation->status = NV_ERR_NO_MEMORY;
        return 0;
    }

    long result = gs_forward(call);
    if (result == 0 && *allocation->status == NV_OK) {
        struct gs_target created = {call->fd, allocation->client, *allocation->object};
        if (record_allocation(created, allocation, gpu, reserved))
            return 0;
        gs_driver_free(created, allocation->parent);
        *allocation->status = NV_ERR_NO_MEMORY;
    }
    GS_HOLD(gs_process_lock);
    gs_ledger_release(&gs_slice, gpu, reserved);
    return result;
}
