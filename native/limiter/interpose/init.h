/*
 * Sets the limiter up on first use, and resets it in a forked child. A process that never calls the
 * NVIDIA driver opens and maps nothing.
 */
#ifndef GPUSLICE_INIT_H
#define GPUSLICE_INIT_H

#include <stdbool.h>

/* The part of the set-up that takes glibc's locks. It makes no system call. */
void gs_init_early(void);

/*
 * Resets the limiter if this is a forked child in which our fork handler has not run yet, because
 * another library's comes first. Call it before touching any state.
 */
void gs_init_notice_fork(void);

/*
 * Maps the slice's region into gs_slice, unless that is done, and returns whether it is mapped.
 * While it is not, all video memory is refused. Call it with no lock held.
 */
bool gs_init(void);

#endif
