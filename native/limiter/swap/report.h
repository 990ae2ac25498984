/* Writes this process's state for the host (shm/swap.h). The process must have a slot. */
#ifndef GPUSLICE_SWAP_REPORT_H
#define GPUSLICE_SWAP_REPORT_H

#include "shm/swap.h"

#include <stdbool.h>

/* Sets or clears some of the GS_SWAP_* flags. No lock is needed. */
void gs_report_state(uint32_t flags, bool set);

/* The rest are for the swap thread. */

void gs_report_problem(enum gs_swap_problem problem);

/* One object has moved, in GS_SWAP_MOVING_OUT or GS_SWAP_MOVING_IN, since the time `started_ns`. */
void gs_report_moved(uint32_t direction, uint64_t bytes, uint64_t started_ns);

/* The process has waited for room since that time. Processes that wait together count once. */
void gs_report_waited(uint64_t since_ns);

#endif
