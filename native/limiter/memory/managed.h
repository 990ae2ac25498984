/*
 * Managed memory is a mapping of /dev/nvidia-uvm. It names no GPU, and may migrate to any on which
 * the process has a context, so each of those is charged for all of it.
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

/* These make the program's call, and return a negative errno on failure. */
long gs_managed_ioctl(const struct gs_call *call);
long gs_managed_map(const struct gs_mapping *mapping);
long gs_managed_unmap(uintptr_t at, size_t bytes);

/*
 * The process is getting a context on this GPU: charges it for the managed memory that exists.
 * The caller holds gs_process_lock.
 */
bool gs_managed_reach(int gpu);

/* In a forked child, where the mappings are disabled. */
void gs_managed_forget(void);

#endif
