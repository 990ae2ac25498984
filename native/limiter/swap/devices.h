/*
 * What swap knows about each of the program's device objects. The limiter copies on a channel of
 * its own, and makes it with the parameters that libcuda used for one of its copy channels. So it
 * needs to know nothing about the GPU's generation. Callers hold gs_process_lock, except where a
 * comment says otherwise.
 */
#ifndef GPUSLICE_DEVICES_H
#define GPUSLICE_DEVICES_H

#include "limiter/rm/driver.h"
#include "limiter/rm/nvidia_swap.h"
#include "limiter/rm/objects.h"

/* libcuda's calls for one copy channel. The handles are 0 until it has got that far. */
struct gs_channel_template {
    uint32_t group, channel;
    uint32_t channel_class, copy_class;
    NV_CHANNEL_GROUP_ALLOCATION_PARAMETERS group_params;
    union {
        NV_CHANNEL_ALLOC_PARAMS start;
        uint8_t all[GS_CHANNEL_PARAMS_SIZE];
    } channel_params;
    NVB0B5_ALLOCATION_PARAMETERS copy_params;
    UVM_REGISTER_CHANNEL_PARAMS registration;
    bool complete;
};

/* What the self-test has made and not yet freed. A handle is 0 if there is no such object. */
struct gs_test_objects {
    void *pages;
    uint32_t pages_handle, video_handle, video_parent;
};

struct gs_swap_device {
    struct gs_swap_device *next;
    struct gs_target target;
    int gpu;
    bool freed;                 /* the swap thread has yet to remove this entry */
    bool has_context;           /* libcuda has finished setting one up */
    bool test_passed;           /* see self_test.h */
    int card_fd;                /* ours; negative until it is needed */
    NVOS33_PARAMETERS doorbell; /* the program's request to map its usermode object */
    struct gs_channel_template like;
    struct gs_test_objects test;
    struct gs_copy_channel *copy; /* see copy_channel.h */
};

/* The program's descriptor of /dev/nvidia-uvm, as last seen. */
extern int gs_swap_uvm_fd;

/* Only the swap thread removes entries, so it may walk the list with no lock. */
struct gs_swap_device *gs_swap_devices_first(void);

/* The entry for the device that `object` is or lies below, or NULL. */
struct gs_swap_device *gs_swap_devices_find(struct gs_object *object);

/* The same, but it adds the entry if need be. `fd` is the descriptor of the program's call. */
struct gs_swap_device *gs_swap_devices_get(struct gs_object *object, int fd);

void gs_swap_devices_remove(struct gs_swap_device *device);

/* Follows the creation of a channel group, a channel or a copy object. */
void gs_swap_devices_note_object(struct gs_object *object, int fd, const void *params,
                                 uint32_t params_size);

void gs_swap_devices_note_registration(const UVM_REGISTER_CHANNEL_PARAMS *params);

/* Whether the limiter knows enough to make its copy channel. */
static inline bool gs_swap_device_can_copy(const struct gs_swap_device *device)
{
    return device->has_context && device->like.complete && device->doorbell.hMemory;
}

/* These need no lock. */

const uint8_t *gs_swap_device_uuid(const struct gs_swap_device *device);

/* Another object of the device's client. */
static inline struct gs_target gs_swap_device_object(const struct gs_swap_device *device,
                                                     uint32_t handle)
{
    return (struct gs_target){device->target.fd, device->target.client, handle};
}

/* Frees an object of ours. That also counts as done if it went with the device. */
bool gs_swap_device_free(const struct gs_swap_device *device, uint32_t handle, uint32_t parent);

/* A handle for an object of ours, from a range that NVIDIA's libraries and driver leave alone. */
uint32_t gs_swap_devices_new_handle(void);

void gs_swap_devices_after_fork(void);

#endif
