/* The one thread that meters, paces and weights this process. It starts with the first context. */
#ifndef GPUSLICE_PACER_H
#define GPUSLICE_PACER_H

#include <stdbool.h>

/* Returns whether the thread is running. Call it with no lock held. */
bool gs_pacer_start(void);

/* The process's groups have changed. */
void gs_pacer_wake(void);

/* In a forked child, which has no such thread. */
void gs_pacer_forget(void);

#endif
