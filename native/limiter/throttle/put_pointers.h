/*
 * Sees a process submit work, with no driver call and nothing added to the launch path. A channel
 * is a ring of commands, and the program advances the ring's put pointer to submit more. That
 * pointer is in a block of memory called USERD, which the program has mapped. It does not show
 * completion.
 */
#ifndef GPUSLICE_PUT_POINTERS_H
#define GPUSLICE_PUT_POINTERS_H

#include "limiter/rm/driver.h"

/* Enough for sixteen CUDA contexts. Channels beyond this are not watched. */
#define GS_MAX_PUT_POINTERS 128

struct gs_put_pointers {
    uint32_t count;
    struct gs_put_pointer {
        const uint32_t *at;
        uint32_t value; /* at the last reading */
    } items[GS_MAX_PUT_POINTERS];
};

/* Follows the program's calls. Both are called after the driver has answered, with no lock held. */
void gs_put_pointers_note_channel(struct gs_target channel, const void *params, uint32_t size);
void gs_put_pointers_note_mapping(uint32_t escape, const void *argument, uint32_t size);

/*
 * Lists the put pointers of the groups on a GPU, and returns whether it found all. The caller holds
 * gs_groups_lock.
 */
bool gs_put_pointers_find(struct gs_put_pointers *pointers, int gpu);

/* A channel's put pointer, or NULL if it is not known. The caller holds gs_process_lock. */
const uint32_t *gs_put_pointer_of(uint32_t client, uint32_t handle);

/* Whether one pointer has moved since the last call. */
bool gs_put_pointer_moved(struct gs_put_pointer *pointer);

/* Whether it differs from `value`, which is not updated. Safe even while USERD is unmapped. */
bool gs_put_pointer_differs(const struct gs_put_pointer *pointer);

/* Whether any has moved since the last call. */
bool gs_put_pointers_moved(struct gs_put_pointers *pointers);

#endif
