/*
 * Pauses and resumes this process's channel groups. This module owns the paused state: no other
 * code disables or enables a channel, or writes gs_group.pauses. Callers hold gs_groups_lock.
 *
 * A pause preempts a running kernel. The program can still queue work, which waits for the resume.
 *
 * Driver 580 counts a channel's pauses: it runs again only after as many resumes, and a resume too
 * many is ignored. NVIDIA's header says that one resume is enough. To be right either way, every
 * pause gets a resume of its own, but none is sent while a reason for the pause is left.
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

/*
 * Clears one group's reasons and resumes it, even if it is running. While GS_FOR_SWAP holds, the
 * resume is put off until that ends. A failure is not reported to the host.
 */
bool gs_pause_release(struct gs_group *group);

/*
 * Swap must also pause the channels that are in no entry of groups.h, such as those that copy. So
 * it lists all channels itself: a function of this type calls gs_pause_channels for each of them.
 */
typedef bool gs_pause_every_channel(bool paused);

/* For at most GS_PAUSE_BATCH channels. One that is paused for another reason stays paused. */
#define GS_PAUSE_BATCH NV2080_CTRL_FIFO_DISABLE_CHANNELS_MAX_ENTRIES
bool gs_pause_channels(struct gs_target subdevice, const uint32_t *channels, uint32_t count,
                       bool paused);

/* Adds or removes GS_FOR_SWAP. After a failure it can be called again. */
bool gs_pause_for_swap(gs_pause_every_channel *every_channel, bool paused);

/* In a forked child. */
void gs_pause_forget(void);

#endif
