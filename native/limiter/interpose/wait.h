/*
 * A container that waits in the queue starts at once, and its programs block here, before their
 * first call to the driver. A program that was told "no device" instead would fall back to the CPU.
 *
 * The only state is whether each of two messages was printed, which a forked child keeps.
 */
#ifndef GPUSLICE_WAIT_H
#define GPUSLICE_WAIT_H

#include <stdbool.h>

/*
 * Returns at once unless the slice is waiting. Returns false if its deadline has passed. Call it
 * after gs_init, with no lock held.
 */
bool gs_wait_until_admitted(void);

#endif
