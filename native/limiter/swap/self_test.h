/* Before a device's memory may move, a test pattern is copied to the GPU and back. */
#ifndef GPUSLICE_SELF_TEST_H
#define GPUSLICE_SELF_TEST_H

#include "limiter/swap/memory.h"

/*
 * Makes the copy channel of this object's device, and runs the test on it unless it has passed
 * there before. For the swap thread, with the gate closed and no lock held.
 */
enum gs_swap_problem gs_self_test(const struct gs_swap_memory *like);

/* Frees what a test could not free at its end. Returns false if the driver still refuses. */
bool gs_self_test_free(struct gs_swap_device *device);

#endif
