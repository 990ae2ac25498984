/* Recognizes the NVIDIA driver's ioctls, and routes each to the part of the limiter it concerns. */
#ifndef GPUSLICE_DISPATCH_H
#define GPUSLICE_DISPATCH_H

#include "limiter/rm/driver.h"

/* A quick test by the number alone. If it is false, the ioctl can be passed on directly. */
bool gs_dispatch_may_concern_us(unsigned long request);

/*
 * Makes an ioctl for the program. One that is not NVIDIA's is passed on, and its argument is not
 * read. Returns the ioctl's result, or a negative errno.
 */
long gs_dispatch_ioctl(const struct gs_call *call);

#endif
