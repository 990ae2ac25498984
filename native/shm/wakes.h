/*
 * How a higher priority class tells the lower ones on its GPU that it is working: by waking futexes
 * in the host-wide page, the file named "census". Every slice maps it read-only, which is enough to
 * wait on a futex and to wake it. Nothing is ever written, so a process that dies or stops leaves
 * nothing behind. A wake reaches only those who are waiting at that moment.
 *
 * The choice of futex and bitset is a protocol between versions.
 */
#ifndef GPUSLICE_WAKES_H
#define GPUSLICE_WAKES_H

#include "shm/attach.h"

/* Maps the page for the life of the process, or returns NULL. */
const uint32_t *gs_wakes_map(const struct gs_region *region);

/* Wakes the classes below `class`. `gpu_key` is from gs_region_gpu_key. */
void gs_wakes_send(const uint32_t *page, uint32_t gpu_key, enum gs_priority class);

/* Sleeps until a class above `class` sends a wake, and returns true, or until the timeout. */
bool gs_wakes_wait(const uint32_t *page, uint32_t gpu_key, enum gs_priority class,
                   uint64_t timeout_ns);

#endif
