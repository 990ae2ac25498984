/*
 * Counts this process's compute and graphics objects on each GPU. Having one is what the driver
 * calls running on that GPU, in its process lists. The caller holds gs_process_lock.
 */
#ifndef GPUSLICE_ENGINES_H
#define GPUSLICE_ENGINES_H

#include "limiter/rm/objects.h"

/* GS_KIND_COMPUTE, GS_KIND_GRAPHICS, or 0 for a class that is neither. */
uint32_t gs_engines_kind(uint32_t class_id);

/* The object is on a GPU of the slice, and the process has a slot. */
void gs_engines_add(struct gs_object *object);

void gs_engines_remove(int gpu, uint32_t kind);

/* In a forked child. */
void gs_engines_forget(void);

#endif
