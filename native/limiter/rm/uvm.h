/*
 * Our own calls to /dev/nvidia-uvm, about managed memory and mappings. Those that return a number
 * return the driver's status, or NV_ERR_GENERIC if the ioctl itself fails.
 */
#ifndef GPUSLICE_UVM_H
#define GPUSLICE_UVM_H

#include "limiter/rm/driver.h"
#include "limiter/rm/nvidia_swap.h"

/* Whether a processor's UUID is the one that stands for the CPU. */
bool gs_uvm_is_cpu(const uint8_t uuid[16]);

/* Whether the driver has a range with exactly these bounds. Advice about a part splits a range. */
bool gs_uvm_has_range(int fd, uint64_t base, uint64_t length);

/* From now on, a GPU that touches these pages reaches them over the bus and does not take them. */
uint32_t gs_uvm_prefer_host(int fd, uint64_t base, uint64_t length);

/* Undoes gs_uvm_prefer_host. */
uint32_t gs_uvm_prefer_nothing(int fd, uint64_t base, uint64_t length);

/* An external range is a range of GPU addresses into which memory objects can be mapped. */
uint32_t gs_uvm_create_external_range(int fd, uint64_t base, uint64_t length);

/* Removes the range and the mappings in it. */
uint32_t gs_uvm_free(int fd, uint64_t base, uint64_t length);

/* Where this driver puts the status in the argument of UVM_FREE, or 0 if it does not answer. */
size_t gs_uvm_free_status_offset(int fd);

/* Where a part of a memory object is mapped on one GPU, and how. */
struct gs_uvm_mapping {
    uint64_t base, length, offset;
    struct gs_mapping_attributes attributes;
};

/* Replaces whatever is mapped at those addresses. If it fails, nothing may be left there. */
uint32_t gs_uvm_map(int fd, const uint8_t uuid[16], const struct gs_uvm_mapping *mapping,
                    struct gs_target memory);

/* Registers a channel as the program registered its own with `original`. */
uint32_t gs_uvm_register_channel(int fd, const UVM_REGISTER_CHANNEL_PARAMS *original,
                                 uint32_t channel);

void gs_uvm_unregister_channel(int fd, const UVM_REGISTER_CHANNEL_PARAMS *original,
                               uint32_t channel);

#endif
