/* Admission of video memory. */
#ifndef GPUSLICE_MEMORY_H
#define GPUSLICE_MEMORY_H

#include "limiter/rm/driver.h"

/* An allocation by any escape. The pointers lead into the program's request. */
struct gs_allocation {
    uint32_t client;
    uint32_t parent;
    uint32_t attr;
    uint64_t least_bytes;   /* as asked for */
    const uint32_t *object; /* the driver may choose it */
    const uint64_t *bytes;  /* the driver writes what it really took */
    uint32_t *status;
};

/* Charges it, then makes the call. With no room it answers as a full card does. */
long gs_memory_allocate(const struct gs_call *call, const struct gs_allocation *allocation);

#endif
