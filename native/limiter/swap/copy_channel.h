/*
 * The limiter's own channel to a copy engine, one for each device. It lies in the program's address
 * space on the GPU, and runs while all the program's channels are paused.
 *
 * The swap thread uses it with the gate closed. A thread of the program may destroy it from inside
 * the gate, while holding gs_process_lock.
 */
#ifndef GPUSLICE_COPY_CHANNEL_H
#define GPUSLICE_COPY_CHANNEL_H

#include "limiter/swap/devices.h"

/* Makes the channel, unless the device has one that works. */
bool gs_copy_channel_create(struct gs_swap_device *device);

/* The attributes of the mappings that a copy makes. */
static const struct gs_mapping_attributes gs_plain_mapping = {
    .gpuMappingType = GS_MAPPING_READ_WRITE_ATOMIC,
};

/*
 * The source or destination of a copy: a memory object, and a GPU address at which all of it is
 * mapped already. If `address` is 0, the copy makes a temporary mapping of its own.
 */
struct gs_copy_end {
    uint32_t handle;
    uint64_t address;
};

/* Copies the start of one memory object to another, and waits until it is done. */
bool gs_copy_channel_copy(struct gs_swap_device *device, struct gs_copy_end to,
                          struct gs_copy_end from, uint64_t bytes);

/* A copy that failed may still be running. This tries to end it, and returns whether it has. */
bool gs_copy_channel_stop(struct gs_swap_device *device);

/*
 * Whether a failure has left something behind. A temporary mapping keeps its memory allocated, so
 * gs_copy_channel_destroy should be tried again soon.
 */
bool gs_copy_channel_is_broken(const struct gs_swap_device *device);

/* Returns whether nothing is left. It can be called again after a failure. */
bool gs_copy_channel_destroy(struct gs_swap_device *device);

#endif
