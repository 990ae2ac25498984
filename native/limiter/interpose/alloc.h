/*
 * The escapes that create and free driver objects. Each one updates the table of objects, and is
 * handed to memory/, throttle/ or swap/ when it concerns them. Each function makes the program's
 * call, and returns what the ioctl should: 0 or a negative errno.
 */
#ifndef GPUSLICE_ALLOC_H
#define GPUSLICE_ALLOC_H

#include "limiter/rm/driver.h"
#include "limiter/rm/process.h"

/* NV_ESC_RM_ALLOC and NV_ESC_RM_ALLOC_OBJECT */
long gs_alloc_object(const struct gs_call *call, uint32_t escape, void *argument, uint32_t size);

/* NV_ESC_RM_VID_HEAP_CONTROL, an older way to allocate, free and query memory */
long gs_alloc_heap(const struct gs_call *call, NVOS32_PARAMETERS *request);

/* Any request to free an object. `status` points at the status field in that request. */
long gs_alloc_free(const struct gs_call *call, uint32_t client, uint32_t handle,
                   const uint32_t *status);

/*
 * Refuses a call that may allocate memory but has a layout that we do not know. We cannot tell
 * where its status field is, so the ioctl itself fails.
 */
static inline long gs_refuse_unknown_layout(void)
{
    gs_region_fault(&gs_slice, GS_FAULT_UNKNOWN_LAYOUT);
    return -EINVAL;
}

#endif
