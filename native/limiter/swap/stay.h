/*
 * Keeps memory on the card for good, before a call makes a reference to it that a move would not
 * update: an export, a mapping for the CPU or another GPU, or its use as a channel's USERD.
 */
#ifndef GPUSLICE_STAY_H
#define GPUSLICE_STAY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Words that may be handles of one client. One that only looks like a handle does no harm. */
struct gs_handles {
    uint32_t client;
    const uint32_t *words;
    size_t count;
};

/*
 * Enters the gate once all these objects are on the card, and waits for those that are out. Returns
 * false, outside the gate, if they get no room there.
 */
bool gs_stay_and_enter_gate(struct gs_handles handles);

#endif
