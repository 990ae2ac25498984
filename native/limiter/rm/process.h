/* This process's membership of the slice. Nothing happens until it first talks to the driver. */
#ifndef GPUSLICE_PROCESS_H
#define GPUSLICE_PROCESS_H

#include "nolibc/mutex.h"
#include "shm/attach.h"

/*
 * Guards the region handle, the objects and the managed ranges. It is never held across a call
 * that the program asked for. Take gs_channels_lock first if both are needed.
 */
extern struct gs_mutex gs_process_lock;

extern struct gs_region gs_slice;

/*
 * Attaches gs_slice unless it is attached, and returns whether it is. While it is not, video memory
 * is refused. Call it with no lock held.
 */
bool gs_process_attach(void);

static inline bool gs_process_attached(void)
{
    return GS_LOAD(gs_slice.usage) != NULL;
}

#endif
