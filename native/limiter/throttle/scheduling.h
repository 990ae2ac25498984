/*
 * The driver calls that set the time slice of this process's groups on one GPU, and that measure
 * them. None changes a setting of the GPU itself. Each reports its outcome to failing.h, so a
 * failure may remove groups. Callers hold gs_groups_lock.
 */
#ifndef GPUSLICE_SCHEDULING_H
#define GPUSLICE_SCHEDULING_H

#include "limiter/throttle/policy/state.h"

void gs_scheduling_set_timeslice(int gpu, uint32_t timeslice_us);

/* Gives the change in the context-switch counters since the last call. Returns false on failure. */
bool gs_scheduling_read_counters(int gpu, struct gs_switch_counts *counts);

/* Whether a paused channel has work pending. A channel that cannot be asked counts as one. */
bool gs_scheduling_has_pending(int gpu, uint32_t *channels_checked);

/*
 * Gives the whole GPU's utilization, from 0 to 1: its mean over the last `span_ns`, and over no
 * more than the last three samples. Both are 1 on failure. The GPU must have a ready group.
 */
void gs_scheduling_read_gpu_busy(int gpu, uint64_t span_ns, double *over_span, double *recent);

/* Repeats those of the last two calls that failed, only to learn whether they still do. */
void gs_scheduling_retry_measuring(int gpu);

#endif
