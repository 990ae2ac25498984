/*
 * The throttle thread, which runs the steps of step.h. A process has one, from its first context
 * on. It starts the priority threads (watch.h) if they are needed. All of them block all signals,
 * so that those go to the program's own threads.
 */
#ifndef GPUSLICE_THREAD_H
#define GPUSLICE_THREAD_H

#include <stdbool.h>

/* Starts the thread unless it is running, and returns whether it is. Call it with no lock held. */
bool gs_thread_start(void);

/* Makes the thread take a step now, because the table of groups has changed. */
void gs_thread_wake(void);

/* Call it before a channel on this GPU is freed, since its put pointer may then be unmapped. */
void gs_thread_drop_put_pointers(int gpu);

/* For a forked child, which does not inherit the threads. */
void gs_thread_forget(void);

#endif
