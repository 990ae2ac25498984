#include "limiter/swap/teardown.h"

#include "limiter/rm/process.h"
#include "limiter/swap/channels.h"
#include "limiter/swap/copy_channel.h"
#include "limiter/throttle/channels.h"
#include "limiter/throttle/groups.h"

void gs_teardown_begin(void)
{
    gs_swap_channels_leave_alone(GS_GROUP_TEARDOWN_NS);
    gs_swap_channels_resume();
    GS_HOLD(gs_process_lock);
    for (struct gs_swap_device *device = gs_swap_devices_first(); device; device = device->next)
        gs_copy_channel_destroy(device);
}

/* NVML, for one, makes and frees devices that have no channel. */
static bool affects_channels(uint32_t client, uint32_t handle)
{
    GS_HOLD(gs_process_lock);
    struct gs_object *object = gs_objects_find(client, handle);
    if (!object || !(gs_channels_depend_on(object->class_id) ||
                     gs_in_family(object->class_id, GS_FAMILY_USERMODE)))
        return false;
    const struct gs_swap_device *above = gs_swap_devices_find(object);
    for (struct gs_swap_device *device = gs_swap_devices_first(); device; device = device->next)
        if ((handle == client ? device->target.client == client : device == above) &&
            gs_swap_channels_exist_on(device))
            return true;
    return false;
}

void gs_teardown_before_free(uint32_t client, uint32_t handle)
{
    if (affects_channels(client, handle))
        gs_teardown_begin();
}
