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

/* Whether any has moved since the last call. */
bool gs_put_pointers_moved(struct gs_put_pointers *pointers);

#endif
