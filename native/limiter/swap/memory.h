/*
 * The table of this process's video memory objects in a swapping slice: where each one is, and
 * whether it may move. The figures in the process's slot (shm/swap.h) are sums over this table.
 * Callers hold gs_process_lock, except where a comment says otherwise.
 */
#ifndef GPUSLICE_SWAP_MEMORY_H
#define GPUSLICE_SWAP_MEMORY_H

#include "limiter/swap/host_pages.h"

/* After changing `bytes` or one of the flags, call gs_swap_memory_recount. */
struct gs_swap_memory {
    struct gs_swap_memory *next;
    struct gs_swap_device *device;
    uint32_t handle, parent;
    uint64_t bytes;

    bool wanted;    /* the allocation waits for room */
    bool on_card;   /* it counts against the allowance */
    bool on_host;   /* its contents are in `pages` */
    bool allocated; /* the program's allocation has returned */
    bool freed;     /* the swap thread has yet to remove this entry */

    /* It may move out only with the first two set, and the third clear. */
    bool eligible;  /* it can be allocated again from `params` */
    bool mapped;    /* UVM has mapped it, which shows that CUDA uses it */
    bool must_stay; /* something refers to it that a move would not update */

    bool chosen;                /* for the next move out */
    struct gs_host_pages pages; /* they are kept while it is on the card, for the next move */
    uint64_t host_bytes;        /* counted against the host allowance */

    union {
        NV_MEMORY_ALLOCATION_PARAMS start;
        uint8_t all[GS_MEMORY_PARAMS_SIZE];
    } params;

    /* libcuda registers its blocks for GPUDirect, and the driver takes only video memory there. */
    struct {
        uint32_t object; /* 0 unless the program believes it to be registered */
        bool driver_has_it;
        NV503C_CTRL_REGISTER_VIDMEM_PARAMS params;
    } p2p;

    uint64_t lowest_address, highest_address; /* no mapping of it starts outside these */
    struct gs_swap_slot_gpu counted;          /* its part of the slot's figures */
};

/* Only the swap thread removes entries, so it may walk the list with no lock. */
struct gs_swap_memory *gs_swap_memory_first(void);

#define GS_EACH_MEMORY(memory)                                                                     \
    for (struct gs_swap_memory * (memory) = gs_swap_memory_first(); (memory);                      \
         (memory) = (memory)->next)

/* The entry for one of the program's handles, or NULL. */
struct gs_swap_memory *gs_swap_memory_find(uint32_t client, uint32_t handle);

/* Adds an entry that counts for nothing yet. The process must have a slot. */
struct gs_swap_memory *gs_swap_memory_add(struct gs_swap_device *device, uint64_t bytes);

void gs_swap_memory_recount(struct gs_swap_memory *memory);

bool gs_swap_memory_is_movable(const struct gs_swap_memory *memory);

/* From now on nothing is movable. */
void gs_swap_memory_stop_moving(void);

/* The slice's allowance, which is 0 while it is suspended. */
uint64_t gs_swap_memory_allowance(int gpu);

/* Whether the allowance has room for it. */
bool gs_swap_memory_has_room(const struct gs_swap_memory *memory);

/* Sets on_card, if the allowance has room. */
bool gs_swap_memory_claim_room(struct gs_swap_memory *memory);

/*
 * For memory that cannot be in host RAM. Sets on_card although there is no room yet, which makes
 * the slice's processes move other memory out. Returns false if that could not make enough room.
 */
bool gs_swap_memory_displace_others(struct gs_swap_memory *memory);

void gs_swap_memory_release_room(struct gs_swap_memory *memory);

void gs_swap_memory_mark_freed(struct gs_swap_memory *memory);

/* These take the lock themselves. */

/* Gives it host pages, unless it has them, within the host allowance. */
enum gs_swap_problem gs_swap_memory_get_pages(struct gs_swap_memory *memory);

bool gs_swap_memory_drop_pages(struct gs_swap_memory *memory);

/*
 * For the swap thread. Removes the freed entries, and first calls `before_removal` on each, with
 * the lock held. Returns whether none is left.
 */
bool gs_swap_memory_remove_freed(void (*before_removal)(struct gs_swap_memory *));

void gs_swap_memory_after_fork(void);

#endif
