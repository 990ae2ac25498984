/*
 * Charges for managed memory (cudaMallocManaged), which is a shared mapping of /dev/nvidia-uvm. It
 * belongs to no one GPU and can migrate to any on which the process has a context, so each of those
 * GPUs is charged for all of it.
 */
#ifndef GPUSLICE_MANAGED_H
#define GPUSLICE_MANAGED_H

#include "limiter/rm/driver.h"

#include <sys/types.h>

struct gs_mapping {
    uintptr_t at;
    size_t bytes;
    int protection;
    int flags;
    int fd;
    off_t offset;
};

/*
 * These make the program's call, and return a negative errno on failure. The ioctl must be
 * UVM_INITIALIZE or UVM_ALLOC_SEMAPHORE_POOL.
 */
long gs_managed_ioctl(const struct gs_call *call);
long gs_managed_map(const struct gs_mapping *mapping);
long gs_managed_unmap(uintptr_t at, size_t bytes);

/*
 * Charges a GPU on which the process is creating a context for the managed memory that already
 * exists. Returns whether it fits. The caller holds gs_process_lock.
 */
bool gs_managed_charge_gpu(int gpu);

/* In a forked child, where the driver has disabled the inherited mappings. */
void gs_managed_after_fork(void);

#endif
