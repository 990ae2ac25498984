/*
 * This process's channel groups that run kernels or draw, followed from set-up to teardown. Groups
 * that only copy or decode are left alone.
 */
#ifndef GPUSLICE_CHANNELS_H
#define GPUSLICE_CHANNELS_H

#include "limiter/rm/driver.h"
#include "nolibc/mutex.h"

#define GS_GROUP_CHANNELS 128

struct gs_group {
    int gpu;
    int fd;
    uint32_t client, device, subdevice;
    uint32_t handle; /* of the group, or of a channel that has none */
    bool bare;       /* which of the two */
    bool proven;     /* the driver has the control that pauses it */
    bool paused;
    uint64_t ready_at; /* 0 until scheduled; before this it is still being set up or torn down */
    uint32_t time_slice_us;
    bool counted;
    NV2080_CTRL_GR_GET_CTXSW_STATS_PARAMS counts; /* at the last reading */
    uint32_t channel_count;
    uint32_t channels[GS_GROUP_CHANNELS];
};

/* Guards the groups, and is held across every call that pauses, resumes or frees one. */
extern struct gs_mutex gs_channels_lock;

/* The ready or paused group on this GPU that follows `previous` (NULL: the first), or NULL. */
struct gs_group *gs_channels_next(int gpu, struct gs_group *previous);

#define GS_EACH_GROUP(group, gpu)                                                                  \
    for (struct gs_group * (group) = gs_channels_next(gpu, NULL); (group);                         \
         (group) = gs_channels_next(gpu, group))

bool gs_channels_any(void);

/* Drops the groups whose descriptor the program has closed. */
void gs_channels_prune(void);

/* The rest take the lock themselves. */

/* A compute or graphics object was made on a channel. Returns a driver status. */
uint32_t gs_channels_add(struct gs_target engine);

/* Follows a control that scheduled a group or set its time slice. May turn it into a failure. */
void gs_channels_controlled(int fd, NVOS54_PARAMETERS *request);

/* Whether freeing an object of this class may end a channel, or our means to resume one. */
bool gs_channels_depend_on(uint32_t class_id);

/* Makes such a call, with the channels concerned running. */
long gs_channels_free(const struct gs_call *call, uint32_t client, uint32_t handle,
                      const uint32_t *status);

/* In a forked child. */
void gs_channels_forget(void);

#endif
