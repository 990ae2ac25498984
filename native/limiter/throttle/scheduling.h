/*
 * The driver calls that pause, time-slice and observe this process's own ready groups on one GPU.
 * None of them changes a setting of the card. The caller holds gs_channels_lock.
 */
#ifndef GPUSLICE_SCHEDULING_H
#define GPUSLICE_SCHEDULING_H

#include "limiter/throttle/channels.h"
#include "limiter/throttle/meter.h"

bool gs_scheduling_pause(int gpu);
bool gs_scheduling_resume(int gpu);

/* Makes the call even if the group is not paused, which shows that the driver has it. */
bool gs_scheduling_resume_group(struct gs_group *group);

void gs_scheduling_set_time_slice(int gpu, uint32_t time_slice_us);

bool gs_scheduling_count(int gpu, struct gs_counts *counts);

/* Whether a paused channel has work, or the driver would not say. */
bool gs_scheduling_has_work(int gpu, uint32_t *channels_asked);

/* The whole card's busy fraction over the last `span_ns`, and lately. Leaves both on failure. */
void gs_scheduling_card_busy(int gpu, uint64_t span_ns, double *over_span, double *lately);

#endif
