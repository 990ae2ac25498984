/*
 * Ordinary pages of this process, pinned and made a memory object, so that a GPU can use them. They
 * count in the process's memory cgroup, and a forked child does not get them. No lock is needed.
 */
#ifndef GPUSLICE_HOST_PAGES_H
#define GPUSLICE_HOST_PAGES_H

#include "limiter/swap/devices.h"
#include "shm/swap.h"

struct gs_host_pages {
    void *at; /* NULL if there are none */
    uint64_t bytes;
    uint32_t handle;
};

/* Reserves addresses that are aligned to a huge page, or returns NULL. */
void *gs_host_pages_reserve(uint64_t bytes, int protection);

/* Pins pages that the caller has mapped. Returns the new object's handle, or 0. */
uint32_t gs_host_pages_pin(struct gs_swap_device *device, void *at, uint64_t bytes);

/* Returns GS_SWAP_NO_PROBLEM and fills `pages`, or says what failed. */
enum gs_swap_problem gs_host_pages_create(struct gs_swap_device *device, uint64_t bytes,
                                          struct gs_host_pages *pages);

/* If the driver fails to let go of them, they stay as they are, and this returns false. */
bool gs_host_pages_destroy(struct gs_swap_device *device, struct gs_host_pages *pages);

#endif
