/*
 * The program's ioctls on /dev/nvidia-uvm. They show each new range of managed memory, and each
 * prefetch or piece of advice that could move a range to a GPU. residency.h says which may move.
 */
#ifndef GPUSLICE_MANAGED_H
#define GPUSLICE_MANAGED_H

#include "limiter/rm/driver.h"

/* Whether gs_managed_ioctl needs to see this request. Needs no lock. */
bool gs_managed_handles(uint32_t request);

/* Makes the program's call, and returns a negative errno on failure. */
long gs_managed_ioctl(const struct gs_call *call);

/* In a forked child. */
void gs_managed_after_fork(void);

#endif
