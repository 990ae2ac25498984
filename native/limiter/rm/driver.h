/* Calls to the driver's resource manager (RM): forwarding the program's, and making our own. */
#ifndef GPUSLICE_DRIVER_H
#define GPUSLICE_DRIVER_H

#include "limiter/rm/device.h"
#include "limiter/rm/nvidia.h"
#include "shm/region.h"

/* An ioctl of the program. */
struct gs_call {
    int fd;
    unsigned long request;
    void *argument;
    long (*forward)(const struct gs_call *call);
};

/*
 * Passes the call on to the definition of ioctl that it would have reached outside a slice. That
 * may be another library's, so gs_process_lock must not be held. Returns a negative errno on
 * failure.
 */
static inline long gs_forward(const struct gs_call *call)
{
    return call->forward(call);
}

/* A driver object, and a descriptor through which it can be reached. */
struct gs_target {
    int fd;
    uint32_t client;
    uint32_t object;
};

/* NV_ESC_RM_CONTROL. Returns the driver's status, or NV_ERR_GENERIC if the ioctl itself fails. */
uint32_t gs_driver_control(struct gs_target target, uint32_t command, void *params, size_t size);

/* NV_ESC_RM_ALLOC, NV_ESC_RM_DUP_OBJECT and NV_ESC_RM_FREE. They return a status as above. */
uint32_t gs_driver_alloc(struct gs_target created, uint32_t parent, uint32_t class_id,
                         void *params);
uint32_t gs_driver_duplicate(struct gs_target created, uint32_t parent, uint32_t original);
uint32_t gs_driver_free(struct gs_target target, uint32_t parent);

/* Finds the UUID of the GPU that the driver calls `gpu_id`. */
bool gs_driver_uuid_of_id(int fd, uint32_t client, uint32_t gpu_id, uint8_t uuid[GS_UUID_BYTES]);

/* Finds the UUID of the GPU with this device instance, the number that NV01_DEVICE_0 takes. */
bool gs_driver_uuid(int fd, uint32_t client, uint32_t device_instance, uint8_t uuid[GS_UUID_BYTES]);

/* The size of a memory object, or 0 if it is not video memory. */
uint64_t gs_driver_video_bytes(struct gs_target memory);

#endif
