#include "limiter/throttle/channels.h"

#include "limiter/rm/lifetime.h"
#include "limiter/rm/process.h"
#include "limiter/throttle/pacer.h"
#include "limiter/throttle/scheduling.h"
#include "limiter/throttle/turns.h"

/* CUDA ends its set-up by setting the time slice. Other libraries get this long for theirs. */
#define SET_UP_NS (500 * GS_MS)
#define TEARDOWN_NS (100 * GS_MS)
#define READY 1 /* a moment long past */

struct gs_mutex gs_channels_lock;

static struct gs_group *groups;
static uint32_t count;
static uint32_t capacity;

struct gs_group *gs_channels_next(int gpu, struct gs_group *previous)
{
    for (uint32_t i = previous ? (uint32_t)(previous - groups) + 1 : 0; i < count; i++) {
        struct gs_group *group = &groups[i];
        if (group->gpu != gpu)
            continue;
        /* The difference wraps once the moment has passed, and is large if the clock was set back.
         */
        if (group->ready_at > READY && group->ready_at - gs_now() > SET_UP_NS)
            group->ready_at = READY;
        if (group->ready_at == READY || group->paused)
            return group;
    }
    return NULL;
}

bool gs_channels_any(void)
{
    return count > 0;
}

static int channel_index(const struct gs_group *group, uint32_t handle)
{
    for (uint32_t i = 0; i < group->channel_count; i++)
        if (group->channels[i] == handle)
            return (int)i;
    return -1;
}

/* By its own handle or one of its channels'. */
static struct gs_group *find(uint32_t client, uint32_t handle)
{
    for (uint32_t i = 0; i < count; i++)
        if (groups[i].client == client &&
            (groups[i].handle == handle || channel_index(&groups[i], handle) >= 0))
            return &groups[i];
    return NULL;
}

static struct gs_group *append(void)
{
    if (count == capacity) {
        uint32_t larger = capacity * 2 + 4;
        void *moved = gs_grow(groups, capacity * sizeof *groups, larger * sizeof *groups);
        if (!moved)
            return NULL;
        groups = moved;
        capacity = larger;
    }
    return &groups[count++];
}

/* A subdevice of the device other than `except`, or 0. */
static uint32_t subdevice_of(const struct gs_object *device, uint32_t except)
{
    for (const struct gs_object *child = device ? gs_objects_first_child(device) : NULL; child;
         child = gs_objects_next_sibling(child))
        if (child->class_id == NV20_SUBDEVICE_0 && gs_handle_of(child) != except)
            return gs_handle_of(child);
    return 0;
}

static struct gs_group *group_for(struct gs_target engine)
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
        group = append();
        if (!group)
            return NULL;
        *group = (struct gs_group){
            .gpu = device->gpu,
            .client = engine.client,
            .device = gs_handle_of(device),
            .subdevice = subdevice_of(device, 0),
            .handle = gs_handle_of(top),
            .bare = !above,
            .time_slice_us = GS_NATIVE_TIME_SLICE_US,
        };
    }
    group->fd = engine.fd;
    if (!group->ready_at && (top->scheduled || channel->scheduled))
        group->ready_at = gs_now() + SET_UP_NS;
    if (channel_index(group, gs_handle_of(channel)) < 0) {
        if (group->channel_count == GS_GROUP_CHANNELS)
            return NULL;
        group->channels[group->channel_count++] = gs_handle_of(channel);
    }
    return group;
}

static bool is_capped(int gpu)
{
    return GS_LOAD(gs_slice.limits->gpus[gpu].cap_ppm) < GS_WHOLE_PPM;
}

/* Under a cap, a context that cannot be paced must not come into being. */
static uint32_t admit(struct gs_group *group, bool has_pacer)
{
    if (!is_capped(group->gpu))
        return NV_OK;
    if (group->ready_at && !group->proven)
        group->proven = gs_scheduling_resume_group(group);
    if (has_pacer && (group->proven || !group->ready_at))
        return NV_OK;
    gs_region_fault(&gs_slice, GS_FAULT_CANNOT_PAUSE);
    return NV_ERR_NOT_SUPPORTED;
}

uint32_t gs_channels_add(struct gs_target engine)
{
    bool has_pacer = gs_pacer_start();
    GS_HOLD(gs_channels_lock);
    struct gs_group *group = group_for(engine);
    gs_pacer_wake();
    return group ? admit(group, has_pacer) : NV_ERR_NO_MEMORY;
}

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

    GS_HOLD(gs_channels_lock);
    struct gs_group *group = find(request->hClient, request->hObject);
    if (group)
        group->fd = fd;
    if (request->cmd == NVA06C_CTRL_CMD_SET_TIMESLICE) {
        if (group && request->paramsSize == sizeof(uint64_t))
            group->time_slice_us = (uint32_t) * (const uint64_t *)request->params;
        if (group && group->ready_at)
            group->ready_at = READY;
    } else if (*(const uint8_t *)request->params) {
        note_scheduled(request->hClient, request->hObject);
        if (group && !group->ready_at)
            group->ready_at = gs_now() + SET_UP_NS;
        if (group)
            request->status = admit(group, true);
    }
    gs_pacer_wake();
}

bool gs_channels_depend_on(uint32_t class_id)
{
    return class_id == NV01_ROOT_CLIENT || class_id == NV01_DEVICE_0 ||
           class_id == NV20_SUBDEVICE_0 || class_id == KEPLER_CHANNEL_GROUP_A ||
           gs_in_family(class_id, GS_FAMILY_CHANNEL);
}

static bool ends_with(const struct gs_group *group, uint32_t handle)
{
    return handle == group->client || handle == group->device || handle == group->handle;
}

static bool depends_on(const struct gs_group *group, uint32_t client, uint32_t handle)
{
    return group->client == client && (ends_with(group, handle) || handle == group->subdevice ||
                                       channel_index(group, handle) >= 0);
}

/* Returns whether anything is left of the group. */
static bool lose(struct gs_group *group, uint32_t handle)
{
    int index = channel_index(group, handle);
    if (index >= 0) {
        group->channels[index] = group->channels[--group->channel_count];
        if (group->ready_at)
            group->ready_at = gs_now() + TEARDOWN_NS;
    } else if (handle == group->subdevice) {
        GS_HOLD(gs_process_lock);
        group->subdevice = subdevice_of(gs_objects_find(group->client, group->device), handle);
    }
    return group->channel_count > 0 && !ends_with(group, handle);
}

long gs_channels_free(const struct gs_call *call, uint32_t client, uint32_t handle,
                      const uint32_t *status)
{
    GS_HOLD(gs_channels_lock);
    for (uint32_t i = 0; i < count; i++)
        if (groups[i].paused && depends_on(&groups[i], client, handle))
            gs_scheduling_resume_group(&groups[i]);

    long result = gs_forward(call);
    for (uint32_t i = count; result == 0 && *status == NV_OK && i-- > 0;)
        if (depends_on(&groups[i], client, handle) && !lose(&groups[i], handle))
            groups[i] = groups[--count];
    return result;
}

void gs_channels_prune(void)
{
    GS_HOLD(gs_process_lock);
    gs_lifetime_reap(0);
    for (uint32_t i = count; i-- > 0;)
        if (!gs_objects_find(groups[i].client, groups[i].handle))
            groups[i] = groups[--count];
}

/* The parent's pacer may have been in the middle of anything, so the table is abandoned. */
void gs_channels_forget(void)
{
    gs_channels_lock = (struct gs_mutex){0};
    groups = NULL;
    count = 0;
    capacity = 0;
}
