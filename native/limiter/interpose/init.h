/*
 * Sets the limiter up on first use, and resets it in a forked child. There is no constructor, so a
 * process that never calls the NVIDIA driver opens and maps nothing.
 */
#ifndef GPUSLICE_INIT_H
#define GPUSLICE_INIT_H

#include <stdbool.h>

/*
 * Maps the slice's region into gs_slice, unless that is done, and returns whether it is mapped.
 * While it is not, all video memory is refused. Call it with no lock held.
 */
bool gs_init(void);

#endif
