/*
 * Moves one object between the card and its host pages. It keeps its GPU addresses and its handle.
 * For the swap thread, with the gate closed, every channel paused, and no lock held.
 *
 * Whatever the result, the object is whole in one place on return. If the driver will not even let
 * a move be undone, these report that to the host and keep trying, since the program must not run.
 */
#ifndef GPUSLICE_MOVE_H
#define GPUSLICE_MOVE_H

#include "limiter/swap/memory.h"

/* The object must have host pages. */
bool gs_move_out(struct gs_swap_memory *memory);

/* The caller has claimed room for it. On failure, that is released. */
bool gs_move_in(struct gs_swap_memory *memory);

#endif
