/*
 * Our own calls to /dev/nvidia-uvm, about ranges of managed memory. Those that return a number
 * return the driver's status, or NV_ERR_GENERIC if the ioctl itself fails.
 */
#ifndef GPUSLICE_UVM_H
#define GPUSLICE_UVM_H

#include "limiter/rm/nvidia.h"

/* Whether a processor's UUID is the one that stands for the CPU. */
bool gs_uvm_is_cpu(const uint8_t uuid[16]);

/* Whether the driver has a range with exactly these bounds. Advice about a part splits a range. */
bool gs_uvm_has_range(int fd, uint64_t base, uint64_t length);

/* From now on, a GPU that touches these pages reaches them over the bus and does not take them. */
uint32_t gs_uvm_prefer_host(int fd, uint64_t base, uint64_t length);

/* Undoes gs_uvm_prefer_host. */
uint32_t gs_uvm_prefer_nothing(int fd, uint64_t base, uint64_t length);

#endif
