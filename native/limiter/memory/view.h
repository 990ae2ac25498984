/*
 * Rewrites the driver's answers to queries, so that a program sees its slice in place of the GPU:
 * the limit as total memory, the unused part as free memory, and only the slice's processes.
 * A GPU that is visible but not the slice's has no memory, no load and no processes.
 */
#ifndef GPUSLICE_VIEW_H
#define GPUSLICE_VIEW_H

#include "limiter/rm/driver.h"
#include "shm/slice_view.h"

/* NVOS32_FUNCTION_INFO. Makes the program's call, then rewrites the answer. */
long gs_view_heap(const struct gs_call *call, NVOS32_PARAMETERS *request);

/* Called after NV2080_CTRL_CMD_FB_GET_INFO or its V2. Checks by itself that `fd` is NVIDIA's. */
void gs_view_memory(int fd, NVOS54_PARAMETERS *request);

/*
 * Called after NV2080_CTRL_CMD_GPU_GET_PIDS or GET_PID_INFO. The answer is built from the region,
 * because some builds of the driver give host PIDs and others give the container's.
 */
void gs_view_processes(int fd, NVOS54_PARAMETERS *request);

/*
 * Describes the slice on one GPU, for the virtual NVML. On a GPU that is not the slice's,
 * there is no use and no process.
 */
bool gs_view_slice(const uint8_t uuid[GS_UUID_BYTES], struct gs_slice_view *view);

#endif
