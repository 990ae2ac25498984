/* Enforces the memory limit on allocations of video memory. */
#ifndef GPUSLICE_MEMORY_H
#define GPUSLICE_MEMORY_H

#include "limiter/rm/driver.h"

/* An allocation, whichever escape asked for it. The pointers point into the program's request. */
struct gs_allocation {
    uint32_t client;
    uint32_t parent;
    uint32_t attr;
    uint64_t requested_bytes;
    const uint32_t *object; /* the handle, which the driver may choose */
    const uint64_t *bytes;  /* the driver writes the size that it allocated */
    uint32_t *status;
};

/* The size that the driver will round the request up to. */
uint64_t gs_memory_expected_bytes(const struct gs_allocation *allocation);

/*
 * Charges the slice, makes the program's call, and corrects the charge to the size that the driver
 * reports. If the slice has no room, it sets NV_ERR_NO_MEMORY, as the driver does on a full GPU.
 */
long gs_memory_allocate(const struct gs_call *call, const struct gs_allocation *allocation);

#endif
