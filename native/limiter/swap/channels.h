/*
 * Every channel that this process created, whatever its engine. A move must pause them all, since
 * the program's own copies would otherwise write to memory that has already been copied away.
 * The functions take the locks that they need, except where a comment says otherwise.
 */
#ifndef GPUSLICE_SWAP_CHANNELS_H
#define GPUSLICE_SWAP_CHANNELS_H

#include "limiter/swap/devices.h"

/* The caller holds gs_process_lock for these three. If adding fails, the channel must be freed. */
bool gs_swap_channels_add(struct gs_swap_device *device, uint32_t handle);
void gs_swap_channels_remove(uint32_t client, uint32_t handle);
bool gs_swap_channels_exist_on(const struct gs_swap_device *device);

/*
 * Channels are left alone while a context is being set up or torn down. This says for how much
 * longer that is expected to last; 0 ends it.
 */
void gs_swap_channels_leave_alone(uint64_t ns);
bool gs_swap_channels_are_left_alone(void);

/* The program has done something that may have let a paused channel run. */
void gs_swap_channels_note_scheduled(void);

/* Pausing needs the gate closed. It says whether all are paused. */
bool gs_swap_channels_pause(void);

/* Resumes them, unless they are running. It may be called anywhere but during a move. */
void gs_swap_channels_resume(void);

/* Also true if there is no channel. */
bool gs_swap_channels_are_paused(void);

/* Whether the program has submitted work since the last call. It makes no driver call. */
bool gs_swap_channels_submitted(void);

/* Whether work was submitted that the driver has not been seen to finish. It makes no driver call.
 */
bool gs_swap_channels_may_have_work(void);

enum gs_channel_choice {
    GS_ALL_CHANNELS,
    GS_UNWATCHED_CHANNELS, /* gs_swap_channels_submitted cannot see their submissions */
    GS_USED_CHANNELS,      /* those that gs_swap_channels_may_have_work counts */
};

/* Whether one of these paused channels has unfinished work. That takes a driver call for each. */
bool gs_swap_channels_have_work(enum gs_channel_choice choice);

void gs_swap_channels_after_fork(void);

#endif
