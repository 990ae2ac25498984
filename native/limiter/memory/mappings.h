/* Asks the kernel which addresses of this process are still mappings of /dev/nvidia-uvm. */
#ifndef GPUSLICE_MAPPINGS_H
#define GPUSLICE_MAPPINGS_H

#include "limiter/memory/ranges.h"

/*
 * Calls `visit` on each range of addresses that has no such mapping. Without /proc it calls it on
 * none. The caller holds gs_process_lock.
 */
void gs_mappings_visit_gaps(void (*visit)(struct gs_range gap));

#endif
