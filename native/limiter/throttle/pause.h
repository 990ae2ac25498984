/*
 * Pauses and resumes this process's channel groups. This module owns the paused state: no other
 * code disables or enables a channel, or writes gs_group.paused. Callers hold gs_groups_lock.
 *
 * A pause preempts a running kernel. The program can still queue work, which waits for the resume.
 */
#ifndef GPUSLICE_PAUSE_H
#define GPUSLICE_PAUSE_H

#include "limiter/throttle/groups.h"

/* Pauses or resumes all the groups on a GPU. A failure is also reported to the host. */
bool gs_pause_set(int gpu, bool paused);

/* The same for one group. It always calls the driver, and leaves a failure to the caller. */
bool gs_pause_set_group(struct gs_group *group, bool paused);

#endif
