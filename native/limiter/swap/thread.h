/* The swap thread, which each process of a swapping slice has once it uses a GPU. */
#ifndef GPUSLICE_SWAP_THREAD_H
#define GPUSLICE_SWAP_THREAD_H

#include <stdbool.h>

/* Gives the process a slot and the thread, unless it has them. Hold no lock, and not the gate. */
bool gs_swap_thread_start(void);

/* Resets all of swap in a forked child. The parent goes on moving the memory that it allocated. */
void gs_swap_after_fork(void);

#endif
