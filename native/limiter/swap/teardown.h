/* Gets out of the way of a context that the program is destroying. */
#ifndef GPUSLICE_TEARDOWN_H
#define GPUSLICE_TEARDOWN_H

#include <stdint.h>

/*
 * Call these inside the gate, with no lock held, before the program's call. They resume the
 * channels and destroy our copy channels, which the next move makes again.
 */
void gs_teardown_begin(void);

/* The same, if freeing this object may free a channel, or something that our channel needs. */
void gs_teardown_before_free(uint32_t client, uint32_t handle);

#endif
