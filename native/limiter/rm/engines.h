/*
 * Counts this process's engine objects: the compute and graphics objects that a context creates on
 * its channels. The driver lists a process as running on a GPU while it has one there, so the slot
 * publishes the same in gs_slot_gpu.kinds. The caller holds gs_process_lock.
 */
#ifndef GPUSLICE_ENGINES_H
#define GPUSLICE_ENGINES_H

#include <stdint.h>

/* GS_KIND_COMPUTE, GS_KIND_GRAPHICS, or 0 for a class that is neither. */
uint32_t gs_engines_kind(uint32_t class_id);

/* Adds 1 or -1 to the count. The process must have a slot. */
void gs_engines_count(int gpu, uint32_t kind, int change);

/* In a forked child. */
void gs_engines_after_fork(void);

#endif
