#include "shm/swap_ledger.h"

#include "shm/shares.h"

struct gs_swap_sum gs_swap_ledger_sum(struct gs_region *region, int gpu)
{
    struct gs_swap_sum sum = {0};
    for (uint32_t index = 0; index < gs_region_slots(region); index++) {
        struct gs_swap_slot_gpu *part = &region->swap->slots[index].gpus[gpu];
        sum.resident_bytes = gs_sum(sum.resident_bytes, GS_LOAD(part->resident_bytes));
        sum.unmovable_bytes = gs_sum(sum.unmovable_bytes, GS_LOAD(part->unmovable_bytes));
        sum.swapped_bytes = gs_sum(sum.swapped_bytes, GS_LOAD(part->swapped_bytes));
    }
    /* Shared memory gets its row before it leaves its owner's slot, so read in this order. */
    uint64_t orphaned_bytes = gs_shares_orphaned_bytes(region, gpu);
    sum.resident_bytes = gs_sum(sum.resident_bytes, orphaned_bytes);
    sum.unmovable_bytes = gs_sum(sum.unmovable_bytes, orphaned_bytes);
    return sum;
}

uint64_t gs_swap_ledger_host_bytes(const struct gs_region *region)
{
    uint64_t bytes = 0;
    for (uint32_t index = 0; index < gs_region_slots(region); index++)
        bytes = gs_sum(bytes, GS_LOAD(region->swap->slots[index].host_bytes));
    return bytes;
}

bool gs_swap_ledger_anyone_waits(const struct gs_region *region)
{
    for (uint32_t index = 0; index < gs_region_slots(region); index++)
        if (GS_LOAD(region->swap->slots[index].state) & GS_SWAP_WAITING)
            return true;
    return false;
}
