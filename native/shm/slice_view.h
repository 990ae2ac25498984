/* The interface by which the virtual NVML queries the limiter. Both always come from one build. */
#ifndef GPUSLICE_SLICE_VIEW_H
#define GPUSLICE_SLICE_VIEW_H

#include "shm/region.h"

#include <stdbool.h>

struct gs_process_view {
    uint32_t pid;
    uint32_t utilization_ppm;
};

struct gs_slice_view {
    struct gs_process_view *processes; /* an array that the caller provides */
    uint32_t process_capacity;
    uint32_t process_count; /* may be more than fit */
    uint64_t limit_bytes;
    uint64_t used_bytes;
    uint64_t now_ns;
    uint32_t utilization_ppm;
};

/* Describes the slice on one GPU: no use, if the GPU is not part of it. False if there is no slice.
 */
__attribute__((visibility("default"))) bool gpuslice_view(const uint8_t uuid[GS_UUID_BYTES],
                                                          struct gs_slice_view *view);

#endif
