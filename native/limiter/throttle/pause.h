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
};

/* Adds or removes a reason, for all the groups on a GPU. A failure is also reported to the host. */
bool gs_pause_set(int gpu, enum gs_pause_reason reason, bool paused);

/* The reasons for which any group on the GPU is paused. */
uint8_t gs_pause_reasons(int gpu);

/* Resumes one group whatever the reasons. It always calls the driver, and reports no failure. */
bool gs_pause_release(struct gs_group *group);

#endif
