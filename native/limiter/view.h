/* Rewrites the driver's answers, so that the card looks as big as the slice and as empty. */
#ifndef GPUSLICE_VIEW_H
#define GPUSLICE_VIEW_H

#include "limiter/driver.h"

long gs_view_memory(const struct gs_call *call, struct nv_control *request);
long gs_view_heap(const struct gs_call *call, struct nv_heap *request);

/*
 * Process lists come from the region and not from the driver, which gives host PIDs in some builds
 * and the caller's own in others.
 */
long gs_view_processes(const struct gs_call *call, struct nv_control *request);

#endif
