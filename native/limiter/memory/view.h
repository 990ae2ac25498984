/* Rewrites the driver's answers, so that the card looks as big as the slice and as empty. */
#ifndef GPUSLICE_VIEW_H
#define GPUSLICE_VIEW_H

#include "limiter/rm/driver.h"
#include "shm/slice_view.h"

/* Makes the call. */
long gs_view_heap(const struct gs_call *call, NVOS32_PARAMETERS *request);

/* The rest follow a control. This one also a call that may not have been the driver's. */
void gs_view_memory(int fd, NVOS54_PARAMETERS *request);

/*
 * Process lists come from the region and not from the driver, which gives host PIDs in some builds
 * and the caller's own in others.
 */
void gs_view_processes(int fd, NVOS54_PARAMETERS *request);

/* Describes the slice on one GPU, for the virtual NVML. False if the GPU is not in the slice. */
bool gs_view_slice(const uint8_t uuid[GS_UUID_BYTES], struct gs_slice_view *view);

#endif
