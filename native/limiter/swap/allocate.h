/* Allocates video memory in a swapping slice, where an allocation may have to wait for room. */
#ifndef GPUSLICE_SWAP_ALLOCATE_H
#define GPUSLICE_SWAP_ALLOCATE_H

#include "limiter/memory/memory.h"

/*
 * Does what gs_memory_allocate does, within the slice's allowance. If the wait times out, the
 * memory starts in host RAM. If it cannot, the slice's other memory moves out to make room, and
 * gs_demand_wait says when to give up. `params` are the program's, or NULL if they are in a form
 * from which we could not allocate again; such memory never moves.
 */
long gs_swap_allocate(const struct gs_call *call, const struct gs_allocation *allocation,
                      NV_MEMORY_ALLOCATION_PARAMS *params);

#endif
