#include "limiter/swap/cleanup.h"

#include "limiter/rm/process.h"
#include "limiter/swap/copy_channel.h"
#include "limiter/swap/gate.h"
#include "limiter/swap/mappings.h"
#include "limiter/swap/self_test.h"
#include "shm/swap_ledger.h"

static bool has_host_room(uint64_t more_bytes)
{
    return gs_sum(gs_swap_ledger_host_bytes(&gs_slice), more_bytes) <=
           GS_LOAD(gs_slice.limits->host_allowance_bytes);
}

static bool has_kept_pages(const struct gs_swap_memory *memory)
{
    GS_HOLD(gs_process_lock);
    return memory->allocated && memory->pages.at && !memory->on_host && !memory->chosen;
}

bool gs_cleanup_kept_pages(uint64_t more_bytes)
{
    for (struct gs_swap_memory *memory = gs_swap_memory_first();
         memory && !has_host_room(more_bytes); memory = memory->next)
        if (has_kept_pages(memory) && gs_swap_memory_drop_pages(memory))
            gs_swap_ledger_announce(&gs_slice);
    return has_host_room(more_bytes);
}

void gs_cleanup_for_siblings(void)
{
    for (uint32_t index = 0; index < gs_region_slots(&gs_slice); index++) {
        const struct gs_swap_slot *slot = &gs_slice.swap->slots[index];
        if (slot != gs_swap_ledger_own(&gs_slice) &&
            GS_LOAD(slot->problem) == GS_SWAP_NO_HOST_MEMORY) {
            gs_cleanup_kept_pages(UINT64_MAX);
            return;
        }
    }
}

static bool is_in_use(const struct gs_swap_device *device)
{
    GS_EACH_MEMORY (memory)
        if (memory->device == device)
            return true;
    return false;
}

static bool needs_cleanup(const struct gs_swap_device *device)
{
    GS_HOLD(gs_process_lock);
    return device->freed || gs_copy_channel_is_broken(device);
}

void gs_cleanup(void)
{
    gs_swap_memory_remove_freed(gs_swap_mappings_forget);
    gs_cleanup_kept_pages(0);
    struct gs_swap_device *next = NULL;
    for (struct gs_swap_device *device = gs_swap_devices_first(); device; device = next) {
        next = device->next;
        if (!needs_cleanup(device))
            continue;
        gs_gate_close();
        gs_mutex_lock(&gs_process_lock);
        if (gs_copy_channel_destroy(device) && device->freed && !is_in_use(device) &&
            gs_self_test_free(device))
            gs_swap_devices_remove(device);
        gs_mutex_unlock(&gs_process_lock);
        gs_gate_open();
    }
}
