/* The state that all parts of the limiter share: the slice's region, and the process-wide lock. */
#ifndef GPUSLICE_PROCESS_H
#define GPUSLICE_PROCESS_H

#include "nolibc/mutex.h"
#include "shm/slots.h"

/*
 * Guards the region handle, the objects, the managed ranges and swap's tables. It is never held
 * across a call that the program asked for, a call into another library, or a fork.
 * Take gs_groups_lock first if both are needed.
 */
extern struct gs_mutex gs_process_lock;

/* Mapped on the process's first call to the driver (interpose/init.h). */
extern struct gs_region gs_slice;

static inline bool gs_process_attached(void)
{
    return GS_LOAD(gs_slice.usage) != NULL;
}

/* Whether the slice swaps. That never changes, and is false until the region is mapped. */
static inline bool gs_process_swaps(void)
{
    return GS_LOAD(gs_slice.swap) != NULL;
}

#endif
