/*
 * The shares table (struct gs_share), which keeps memory charged after the process that allocated
 * it (the owner) has freed it or died, for as long as another process (a holder) has it imported.
 *
 * With CUDA IPC the owner makes no driver call when it shares memory, so the holder writes the row.
 * A piece of memory is identified by the owner's driver handles for it: client << 32 | object.
 */
#ifndef GPUSLICE_SHARES_H
#define GPUSLICE_SHARES_H

#include "shm/attach.h"

static inline uint32_t gs_shares_count(const struct gs_region *region)
{
    return (uint32_t)gs_min(GS_LOAD(region->usage->shares_used), GS_MAX_SHARES);
}

/* Adds an RM client to the list in this process's slot, or removes it. The slot must exist. */
void gs_shares_list_client(struct gs_region *region, uint32_t client, bool listed);

/*
 * Adds a HELD or EXPORTED row called `name`, for the same memory as the row `like`.
 * The process must have a slot. Returns NULL if the table is full.
 */
struct gs_share *gs_shares_copy(struct gs_region *region, enum gs_share_state state, uint64_t name,
                                struct gs_share *like);

/* The same, for the memory `identity`, which the process in `owner_slot` allocated. */
struct gs_share *gs_shares_add(struct gs_region *region, enum gs_share_state state, uint64_t name,
                               uint64_t identity, uint32_t owner_slot);

/* The HELD row with this name, or NULL. */
struct gs_share *gs_shares_find(struct gs_region *region, uint64_t name);

/* The index of the slot that lists this client, or -1. */
int gs_shares_find_client(const struct gs_region *region, uint32_t client);

void gs_shares_set_size(struct gs_region *region, struct gs_share *row, int gpu, uint64_t bytes);

void gs_shares_remove(struct gs_share *row);

/* This process has freed memory that it owned. Any rows for it carry the charge from now on. */
void gs_shares_disown(struct gs_region *region, uint64_t identity, int gpu, uint64_t bytes);

/* The process in this slot has died. Frees the rows that it held, and disowns its memory. */
void gs_shares_forget_slot(struct gs_region *region, uint32_t index);

/* The size of the memory that has holders but no owner. Each piece counts once. */
uint64_t gs_shares_orphaned_bytes(struct gs_region *region, int gpu);

#endif
