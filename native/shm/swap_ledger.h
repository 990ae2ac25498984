/*
 * Keeps a swapping slice's processes within the allowances that they share. Each publishes a rise
 * in its own slot first, and then adds up all slots. Of two that compete, at least one therefore
 * sees the other's rise and withdraws. The host does the same from its side: it lowers an allowance
 * first, and then reads the slots. Only gs_swap_ledger_sum needs the process's lock held.
 */
#ifndef GPUSLICE_SWAP_LEDGER_H
#define GPUSLICE_SWAP_LEDGER_H

#include "shm/attach.h"

/* The slice's figures on one GPU. Sweep first, or dead processes count. */
struct gs_swap_sum {
    uint64_t resident_bytes;
    uint64_t unmovable_bytes;
    uint64_t swapped_bytes;
};

struct gs_swap_sum gs_swap_ledger_sum(struct gs_region *region, int gpu);

uint64_t gs_swap_ledger_host_bytes(const struct gs_region *region);

bool gs_swap_ledger_anyone_waits(const struct gs_region *region);

/* The process must have a slot. */
static inline struct gs_swap_slot *gs_swap_ledger_own(const struct gs_region *region)
{
    return &region->swap->slots[gs_region_own_index(region)];
}

static inline uint64_t gs_swap_ledger_allowance(const struct gs_region *region, int gpu)
{
    return GS_LOAD(region->limits->gpus[gpu].allowance_bytes);
}

static inline bool gs_swap_ledger_is_suspended(const struct gs_region *region)
{
    return GS_LOAD(region->limits->flags) & GS_SUSPENDED;
}

/* Tells the host that there is something new to read. */
static inline void gs_swap_ledger_announce(const struct gs_region *region)
{
    GS_ADD(region->swap->changes, 1);
}

#endif
