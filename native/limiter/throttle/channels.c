#include "limiter/throttle/channels.h"

#include "limiter/rm/objects.h"
#include "limiter/rm/process.h"
#include "limiter/throttle/pause.h"
#include "limiter/throttle/policy/timeslice.h"
#include "limiter/throttle/thread.h"

static int channel_index(const struct gs_group *group, uint32_t handle)
{
    for (uint32_t i = 0; i < group->channel_count; i++)
        if (group->channels[i] == handle)
            return (int)i;
    return -1;
}

/* Finds a group by its own handle, or by that of one of its channels. */
static struct gs_group *find(uint32_t client, uint32_t handle)
{
    for (uint32_t i = 0; i < gs_groups.count; i++) {
        struct gs_group *group = &gs_groups.items[i];
        if (group->client == client &&
            (group->handle == handle || channel_index(group, handle) >= 0))
            return group;
    }
    return NULL;
}

/* Enters the channel that holds a new compute or graphics object. Returns its group, or NULL. */
static struct gs_group *add_channel_of(struct gs_target engine)
{
    GS_HOLD(gs_process_lock);
    struct gs_object *object = gs_objects_find(engine.client, engine.object);
    struct gs_object *channel = object ? gs_objects_parent(object) : NULL;
    struct gs_object *device = gs_objects_above(channel, NV01_DEVICE_0);
    if (!channel || !device)
        return NULL;
    struct gs_object *above = gs_objects_above(channel, KEPLER_CHANNEL_GROUP_A);
    struct gs_object *top = above ? above : channel;

    struct gs_group *group = find(engine.client, gs_handle_of(top));
    if (!group) {
        group = gs_groups_append();
        if (!group)
            return NULL;
        *group = (struct gs_group){
            .gpu = device->gpu,
            .client = engine.client,
            .device = gs_handle_of(device),
            .subdevice = gs_objects_subdevice(device, 0),
            .handle = gs_handle_of(top),
            .bare_channel = !above,
            .timeslice_us = GS_DEFAULT_TIMESLICE_US,
        };
    }
    group->fd = engine.fd;
    if (!group->ready_at && (top->scheduled || channel->scheduled))
        group->ready_at = gs_now() + GS_GROUP_SET_UP_NS;
    if (channel_index(group, gs_handle_of(channel)) < 0) {
        if (group->channel_count == GS_GROUP_CHANNELS)
            return NULL;
        group->channels[group->channel_count++] = gs_handle_of(channel);
    }
    return group;
}

/*
 * Under a cap, a context that could not be throttled is refused. Resuming a group that is running
 * changes nothing, and so tests whether the driver has the control that pauses it.
 */
static uint32_t admit(struct gs_group *group, bool has_thread)
{
    bool capped = GS_LOAD(gs_slice.limits->gpus[group->gpu].cap_ppm) < GS_WHOLE_PPM;
    if (capped && group->ready_at && !group->can_pause)
        group->can_pause = gs_pause_release(group);
    if (!capped || (has_thread && (group->can_pause || !group->ready_at))) {
        gs_region_end_fault(&gs_slice, GS_FAULT_CANNOT_PAUSE);
        return NV_OK;
    }
    gs_region_fault(&gs_slice, GS_FAULT_CANNOT_PAUSE);
    return NV_ERR_NOT_SUPPORTED;
}

uint32_t gs_channels_add(struct gs_target engine)
{
    bool has_thread = gs_thread_start();
    GS_HOLD(gs_groups_lock);
    struct gs_group *group = add_channel_of(engine);
    gs_thread_wake();
    return group ? admit(group, has_thread) : NV_ERR_NO_MEMORY;
}

/* A group may be scheduled before it has a compute or graphics object, and so before its entry. */
static void note_scheduled(uint32_t client, uint32_t handle)
{
    GS_HOLD(gs_process_lock);
    struct gs_object *object = gs_objects_find(client, handle);
    if (object)
        object->scheduled = true;
}

void gs_channels_controlled(int fd, NVOS54_PARAMETERS *request)
{
    if (request->status != NV_OK || request->paramsSize == 0)
        return;

    GS_HOLD(gs_groups_lock);
    struct gs_group *group = find(request->hClient, request->hObject);
    if (group)
        group->fd = fd;
    if (request->cmd == NVA06C_CTRL_CMD_SET_TIMESLICE) {
        if (group && request->paramsSize == sizeof(uint64_t))
            group->timeslice_us = (uint32_t) * (const uint64_t *)request->params;
        if (group && group->ready_at)
            group->ready_at = GS_GROUP_READY;
    } else if (*(const uint8_t *)request->params) { /* GPFIFO_SCHEDULE, with bEnable set */
        note_scheduled(request->hClient, request->hObject);
        if (group && !group->ready_at)
            group->ready_at = gs_now() + GS_GROUP_SET_UP_NS;
        if (group)
            request->status = admit(group, true);
    }
    gs_thread_wake();
}

bool gs_channels_depend_on(uint32_t class_id)
{
    return class_id == NV01_ROOT_CLIENT || class_id == NV01_DEVICE_0 ||
           class_id == NV20_SUBDEVICE_0 || class_id == KEPLER_CHANNEL_GROUP_A ||
           gs_in_family(class_id, GS_FAMILY_CHANNEL);
}

static bool is_freed_with(const struct gs_group *group, uint32_t handle)
{
    return handle == group->client || handle == group->device || handle == group->handle;
}

static bool depends_on(const struct gs_group *group, uint32_t client, uint32_t handle)
{
    return group->client == client && (is_freed_with(group, handle) || handle == group->subdevice ||
                                       channel_index(group, handle) >= 0);
}

/* Updates a group after an object that it depends on is freed. Returns whether it survives. */
static bool survives_free(struct gs_group *group, uint32_t handle)
{
    int index = channel_index(group, handle);
    if (index >= 0) {
        group->channels[index] = group->channels[--group->channel_count];
        if (group->ready_at)
            group->ready_at = gs_now() + GS_GROUP_TEARDOWN_NS;
    } else if (handle == group->subdevice) {
        GS_HOLD(gs_process_lock);
        group->subdevice =
            gs_objects_subdevice(gs_objects_find(group->client, group->device), handle);
    }
    return group->channel_count > 0 && !is_freed_with(group, handle);
}

long gs_channels_free(const struct gs_call *call, uint32_t client, uint32_t handle,
                      const uint32_t *status)
{
    GS_HOLD(gs_groups_lock);
    struct gs_group *groups = gs_groups.items;
    for (uint32_t i = 0; i < gs_groups.count; i++) {
        if (!depends_on(&groups[i], client, handle))
            continue;
        gs_thread_drop_put_pointers(groups[i].gpu);
        if (groups[i].pauses > 0)
            gs_pause_release(&groups[i]);
    }

    long result = gs_forward(call);
    for (uint32_t i = gs_groups.count; result == 0 && *status == NV_OK && i-- > 0;)
        if (depends_on(&groups[i], client, handle) && !survives_free(&groups[i], handle))
            groups[i] = groups[--gs_groups.count];
    return result;
}

/* The parent's thread may have been half-way through a change, so the table is not reused. */
void gs_channels_forget(void)
{
    gs_groups_lock = (struct gs_mutex){0};
    gs_groups = (struct gs_group_table){0};
    gs_pause_forget();
    gs_thread_forget();
}
