/*
 * The throttle thread, which runs the steps of step.h. A process has one, from its first context
 * on. It blocks all signals, so that they go to the program's own threads.
 */
#ifndef GPUSLICE_THREAD_H
#define GPUSLICE_THREAD_H

#include <stdbool.h>

/* Starts the thread unless it is running, and returns whether it is. Call it with no lock held. */
bool gs_thread_start(void);

/* Makes the thread take a step now, because the table of groups has changed. */
void gs_thread_wake(void);

/* For a forked child, which does not inherit the thread. */
void gs_thread_forget(void);

#endif
