/*
 * Tells the host which of the throttle's driver calls fail at present, for `gpuslice ps` to show.
 * The marks are in the process's slot, so they end with the process. Callers hold gs_groups_lock.
 */
#ifndef GPUSLICE_FAILING_H
#define GPUSLICE_FAILING_H

#include "limiter/rm/process.h"

/* Sets the marks `what` (GS_FAILING_*) after a failure, or clears them. May remove groups. */
void gs_failing_report(int gpu, uint16_t what, bool ok);

static inline uint16_t gs_failing(int gpu)
{
    return GS_LOAD(gs_slice.slot->gpus[gpu].failing);
}

#endif
