/*
 * The table of this process's channel groups that run kernels or draw. A channel is a queue of work
 * for the GPU, and a channel group (a TSG) is what the GPU schedules: one for each CUDA context.
 * channels.h fills the table. Callers hold gs_groups_lock.
 */
#ifndef GPUSLICE_GROUPS_H
#define GPUSLICE_GROUPS_H

#include "limiter/rm/driver.h"
#include "nolibc/mutex.h"

#define GS_GROUP_CHANNELS 128

/*
 * The throttle leaves a group alone while it is being set up. CUDA ends its set-up by setting the
 * time slice. With other libraries there is no such sign, so they are given this long.
 */
#define GS_GROUP_SET_UP_NS (500 * GS_MS)
#define GS_GROUP_READY 1 /* a value of ready_at that is always in the past */

/* After one of a group's channels is freed, the rest are given this long to go. */
#define GS_GROUP_TEARDOWN_NS (100 * GS_MS)

struct gs_group {
    int gpu;
    int fd;
    uint32_t client, device, subdevice;
    uint32_t handle;   /* of the group, or of the channel if bare_channel is set */
    bool bare_channel; /* a channel in no group, which has no time slice to set */
    bool can_pause;    /* the driver has accepted the control that pauses it */
    /* Only pause.c writes the next three. */
    uint32_t pauses;    /* that need a resume (see pause.h); if any, channels may be disabled */
    bool wholly_paused; /* all of them are */
    uint8_t paused_for; /* a set of enum gs_pause_reason */
    uint64_t ready_at;  /* 0 until scheduled; before this time it is being set up or torn down */
    uint32_t timeslice_us;
    bool counters_known;
    NV2080_CTRL_GR_GET_CTXSW_STATS_PARAMS counters; /* at the last reading */
    uint32_t channel_count;
    uint32_t channels[GS_GROUP_CHANNELS];
};

struct gs_group_table {
    struct gs_group *items;
    uint32_t count;
    size_t capacity;
};

extern struct gs_group_table gs_groups;

/* Also held across every driver call that pauses, resumes or frees a group. */
extern struct gs_mutex gs_groups_lock;

/* The ready or paused group on this GPU that follows `previous` (NULL: the first), or NULL. */
struct gs_group *gs_groups_next(int gpu, struct gs_group *previous);

#define GS_EACH_GROUP(group, gpu)                                                                  \
    for (struct gs_group * (group) = gs_groups_next(gpu, NULL); (group);                           \
         (group) = gs_groups_next(gpu, group))

/* Returns a new entry for the caller to fill, or NULL. The other entries may move. */
struct gs_group *gs_groups_append(void);

/* Drops the groups whose descriptor the program has closed, which frees them with no ioctl. */
void gs_groups_prune(void);

static inline struct gs_target gs_group_subdevice(const struct gs_group *group)
{
    return (struct gs_target){group->fd, group->client, group->subdevice};
}

#endif
