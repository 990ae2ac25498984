#include "limiter/swap/devices.h"

#include "limiter/rm/process.h"

#include <string.h>

#define FIRST_HANDLE 0x7a000000U
#define HANDLE_COUNT 0x04000000U

int gs_swap_uvm_fd;
static struct gs_swap_device *devices;

struct gs_swap_device *gs_swap_devices_first(void)
{
    return GS_LOAD(devices);
}

struct gs_swap_device *gs_swap_devices_find(struct gs_object *object)
{
    const struct gs_object *above = gs_objects_above(object, NV01_DEVICE_0);
    for (struct gs_swap_device *device = devices; above && device; device = device->next)
        if (!device->freed && gs_name(device->target.client, device->target.object) == above->name)
            return device;
    return NULL;
}

struct gs_swap_device *gs_swap_devices_get(struct gs_object *object, int fd)
{
    struct gs_swap_device *device = gs_swap_devices_find(object);
    const struct gs_object *above = gs_objects_above(object, NV01_DEVICE_0);
    if (device || !above || above->gpu < 0)
        return device;
    device = gs_grow(NULL, 0, sizeof *device);
    if (!device)
        return NULL;
    device->next = devices;
    device->target = (struct gs_target){fd, gs_client_of(above), gs_handle_of(above)};
    device->gpu = above->gpu;
    device->card_fd = -1;
    GS_STORE(devices, device);
    return device;
}

void gs_swap_devices_remove(struct gs_swap_device *device)
{
    struct gs_swap_device **link = &devices;
    while (*link != device)
        link = &(*link)->next;
    GS_STORE(*link, device->next);
    gs_drop_fd(&device->card_fd);
    gs_unmap(device, sizeof *device);
}

/* libcuda passes a size of 0, which stands for the size in its own release. */
static void keep(void *to, size_t room, const void *params, uint32_t params_size)
{
    memset(to, 0, room);
    if (params)
        memcpy(to, params, params_size ? gs_min(params_size, room) : room);
}

/* The first group that turns out to be for copying serves as the template. */
void gs_swap_devices_note_object(struct gs_object *object, int fd, const void *params,
                                 uint32_t params_size)
{
    struct gs_swap_device *device = gs_swap_devices_get(object, fd);
    if (!device || device->like.complete)
        return;
    struct gs_channel_template *like = &device->like;
    uint32_t parent = gs_handle_of(gs_objects_parent(object));
    if (object->class_id == KEPLER_CHANNEL_GROUP_A) {
        *like = (struct gs_channel_template){0};
        keep(&like->group_params, sizeof like->group_params, params, params_size);
        if (like->group_params.engineType > NV2080_ENGINE_TYPE_GRAPHICS)
            like->group = gs_handle_of(object);
    } else if (gs_in_family(object->class_id, GS_FAMILY_CHANNEL)) {
        if (parent != like->group || like->channel)
            return;
        keep(&like->channel_params, sizeof like->channel_params, params, params_size);
        like->channel = gs_handle_of(object);
        like->channel_class = object->class_id;
    } else if (parent == like->channel) {
        keep(&like->copy_params, sizeof like->copy_params, params, params_size);
        like->copy_class = object->class_id;
    }
}

void gs_swap_devices_note_registration(const UVM_REGISTER_CHANNEL_PARAMS *params)
{
    struct gs_swap_device *device =
        gs_swap_devices_find(gs_objects_find(params->hClient, params->hChannel));
    if (device && device->like.channel == params->hChannel && device->like.copy_class) {
        device->like.registration = *params;
        device->like.complete = true;
    }
}

const uint8_t *gs_swap_device_uuid(const struct gs_swap_device *device)
{
    return gs_slice.limits->gpus[device->gpu].uuid;
}

bool gs_swap_device_free(const struct gs_swap_device *device, uint32_t handle, uint32_t parent)
{
    return GS_LOAD(device->freed) ||
           gs_driver_free(gs_swap_device_object(device, handle), parent) == NV_OK;
}

uint32_t gs_swap_devices_new_handle(void)
{
    static uint32_t count;
    return FIRST_HANDLE + GS_ADD(count, 1) % HANDLE_COUNT;
}

/* The child leaves the parent's devices alone. An open card would keep their client alive. */
void gs_swap_devices_after_fork(void)
{
    for (struct gs_swap_device *device = devices; device; device = device->next)
        gs_drop_fd(&device->card_fd);
    devices = NULL;
}
