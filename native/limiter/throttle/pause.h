/*
 * Pauses and resumes this process's channel groups. This module owns the paused state: no other
 * code disables or enables a channel, or writes gs_group.paused. Callers hold gs_groups_lock.
 *
 * A pause preempts a running kernel. The program can still queue work, which waits for the resume.
 */
#ifndef GPUSLICE_PAUSE_H
#define GPUSLICE_PAUSE_H

#include "limiter/throttle/groups.h"

/* A group runs only while it is paused for no reason. */
enum gs_pause_reason {
    GS_FOR_CAP = 1,
    GS_FOR_PRIORITY = 2,
    GS_FOR_SWAP = 4, /* it holds for the whole process, and is set by gs_pause_for_swap */
};

/* Adds or removes a reason, for all the groups on a GPU. A failure is also reported to the host. */
bool gs_pause_set(int gpu, enum gs_pause_reason reason, bool paused);

/* The reasons for which any group on the GPU is paused. */
uint8_t gs_pause_reasons(int gpu);

/* Resumes one group whatever its own reasons, even if it is running. It reports no failure. */
bool gs_pause_release(struct gs_group *group);

/*
 * Adds or removes GS_FOR_SWAP. Swap must also pause the channels that are in no entry of groups.h,
 * such as those that copy, so it lists all channels itself. It calls this for each device, with at
 * most GS_PAUSE_BATCH channels at a time. A channel that is paused for another reason stays paused.
 */
#define GS_PAUSE_BATCH NV2080_CTRL_FIFO_DISABLE_CHANNELS_MAX_ENTRIES
bool gs_pause_for_swap(struct gs_target subdevice, const uint32_t *channels, uint32_t count,
                       bool paused);

/* In a forked child. */
void gs_pause_forget(void);

#endif
