/*
 * Decides which of this process's managed memory (cudaMallocManaged) may be on a GPU.
 *
 * The driver migrates pages without any call that we see. So each range is either charged, whether
 * or not its pages are on a GPU yet, or is kept in host memory, where the GPU reaches it over the
 * bus. A charged range can migrate to any GPU on which the process has a context, so each of those
 * is charged for it.
 *
 * A charged range stays charged until it is freed. Moving its pages to the host would not help: the
 * driver (580) keeps their video memory until the whole GPU runs short.
 *
 * The caller holds gs_process_lock.
 */
#ifndef GPUSLICE_RESIDENCY_H
#define GPUSLICE_RESIDENCY_H

#include "limiter/memory/ranges.h"

/* Whether the process has ever had managed memory. The only function that needs no lock. */
bool gs_residency_in_use(void);

/* Whether this many more bytes could be charged now. */
bool gs_residency_has_room(uint64_t bytes);

/*
 * Records a new range of the UVM descriptor `fd`. It charges as much as fits, and keeps the rest in
 * host memory. Returns false if that fails.
 */
bool gs_residency_add(int fd, struct gs_range range);

/* Drops the record of addresses that are known to be managed memory no longer. */
void gs_residency_forget(struct gs_range range);

/*
 * Finds the ranges that the program has freed, and releases their charges. libcuda frees managed
 * memory with mmap alone, so we have to look. That takes a system call for each charged range.
 */
void gs_residency_release_freed(void);

/* The same, unless it would take more than a small part of the process's time. */
void gs_residency_release_freed_if_cheap(void);

/* Charges as much of `range` as there is room for by now, so that it may move to a GPU. */
void gs_residency_admit(struct gs_range range);

/* The ranges that must stay in host memory. */
const struct gs_ranges *gs_residency_on_host(void);

/* Charges a GPU on which the process is creating a context. Returns whether that fits. */
bool gs_residency_charge_gpu(int gpu);

/* In a forked child, which does not inherit managed memory. */
void gs_residency_after_fork(void);

#endif
