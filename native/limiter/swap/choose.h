/* Chooses which objects move out. For the swap thread, with gs_process_lock held. */
#ifndef GPUSLICE_CHOOSE_H
#define GPUSLICE_CHOOSE_H

#include "limiter/swap/memory.h"

/*
 * Sets `chosen` on the objects of one GPU that should go to free `bytes` there, and clears it on
 * the others. Objects move whole, so it may choose more, but none that the rest make unnecessary.
 * Returns whether it chose any.
 */
bool gs_choose_to_move_out(int gpu, uint64_t bytes);

#endif
