/* Follows the program's calls to /dev/nvidia-uvm in a swapping slice: its mappings and channels. */
#ifndef GPUSLICE_SWAP_UVM_CALLS_H
#define GPUSLICE_SWAP_UVM_CALLS_H

#include "limiter/rm/driver.h"

/* Always false in a slice that does not swap. */
bool gs_swap_uvm_handles(uint32_t request);

/* Runs `next`, the rest of the limiter's handling of the call, when no move is in the way. */
long gs_swap_uvm_ioctl(const struct gs_call *call, long (*next)(const struct gs_call *call));

#endif
