/*
 * The table of memory that processes of the slice share (struct gs_share).
 *
 * An exporter may make no call at all when it shares memory, so importers write the rows. Memory
 * is named by its driver handles, client << 32 | object.
 */
#ifndef GPUSLICE_SHARES_H
#define GPUSLICE_SHARES_H

#include "shm/attach.h"

static inline uint32_t gs_shares_count(const struct gs_region *region)
{
    return (uint32_t)gs_min(GS_LOAD(region->usage->shares_used), GS_MAX_SHARES);
}

/* Lists a client in this process's slot, or takes it out. */
void gs_shares_list_client(struct gs_region *region, uint32_t client, bool listed);

/*
 * Adds a HELD or EXPORTED row called `name`, for the same memory as the row `like`.
 * The process must have a slot. Returns NULL if the table is full.
 */
struct gs_share *gs_shares_copy(struct gs_region *region, enum gs_share_state state, uint64_t name,
                                struct gs_share *like);

/* The same, for memory that a slot allocated itself, under the name `identity`. */
struct gs_share *gs_shares_add(struct gs_region *region, enum gs_share_state state, uint64_t name,
                               uint64_t identity, uint32_t owner_slot);

/* The HELD row with this name, or NULL. */
struct gs_share *gs_shares_find(struct gs_region *region, uint64_t name);

/* The slot that lists this client, or -1. */
int gs_shares_find_client(const struct gs_region *region, uint32_t client);

void gs_shares_set_size(struct gs_region *region, struct gs_share *row, int gpu, uint64_t bytes);

void gs_shares_remove(struct gs_share *row);

/* This process freed memory of its own: whoever still holds it pays from now on. */
void gs_shares_disown(struct gs_region *region, uint64_t identity, int gpu, uint64_t bytes);

/* A process died: it neither holds nor owns anything. */
void gs_shares_forget_slot(struct gs_region *region, uint32_t index);

/* The memory that only importers still hold, each piece counted once. */
uint64_t gs_shares_orphaned_bytes(struct gs_region *region, int gpu);

#endif
