#ifndef GPUSLICE_ESCAPE_H
#define GPUSLICE_ESCAPE_H

#include "limiter/rm/driver.h"

/*
 * Makes an ioctl for the program: decodes it if it is NVIDIA's, and otherwise passes it on without
 * reading its argument. Returns a negative errno on failure.
 */
long gs_escape(const struct gs_call *call);

#endif
