/*
 * The throttle's interface to the rest of the limiter. It watches the program's driver calls that
 * create, schedule and free channels, and keeps the table of groups.h up to date. Groups that only
 * copy, encode or decode are not entered, and so are never throttled.
 *
 * The functions take gs_groups_lock themselves. Call them with no lock held.
 */
#ifndef GPUSLICE_CHANNELS_H
#define GPUSLICE_CHANNELS_H

#include "limiter/rm/driver.h"

/*
 * The program has created a compute or graphics object on a channel. Starts the throttle thread if
 * need be. Returns the driver status that the program should see.
 */
uint32_t gs_channels_add(struct gs_target engine);

/* The program has scheduled a group or set its time slice. May change the status to a failure. */
void gs_channels_controlled(int fd, NVOS54_PARAMETERS *request);

/* Whether freeing an object of this class may free a channel, or the subdevice that resumes it. */
bool gs_channels_depend_on(uint32_t class_id);

/* Forwards the program's call to free such an object, after resuming the groups that it affects. */
long gs_channels_free(const struct gs_call *call, uint32_t client, uint32_t handle,
                      const uint32_t *status);

/* Resets the throttle in a forked child. The parent's thread keeps throttling inherited groups. */
void gs_channels_forget(void);

#endif
