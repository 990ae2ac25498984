#include "limiter/swap/channels.h"

#include "limiter/rm/process.h"
#include "limiter/swap/report.h"
#include "limiter/throttle/pause.h"
#include "limiter/throttle/put_pointers.h"

struct channel {
    struct gs_swap_device *device;
    uint32_t handle;
    struct gs_put_pointer put;
    bool may_have_work;
};

static struct {
    struct channel *items;
    uint32_t count;
    size_t capacity;
    bool some_may_run;       /* false only after a pause that worked, or with no channel */
    bool some_may_be_paused; /* false only after a resume that worked */
    uint64_t left_alone_from, left_alone_ns;
} table;

static void set_may_run(bool may_run)
{
    GS_STORE(table.some_may_run, may_run && table.count > 0);
    if (gs_slice.slot)
        gs_report_state(GS_SWAP_PAUSED, !table.some_may_run);
}

bool gs_swap_channels_add(struct gs_swap_device *device, uint32_t handle)
{
    struct channel *items =
        gs_grow_array(table.items, &table.capacity, table.count + 1, sizeof *items);
    if (!items)
        return false;
    table.items = items;
    table.items[table.count++] = (struct channel){.device = device, .handle = handle};
    set_may_run(true);
    return true;
}

void gs_swap_channels_remove(uint32_t client, uint32_t handle)
{
    for (uint32_t i = table.count; i-- > 0;)
        if (table.items[i].device->target.client == client && table.items[i].handle == handle)
            table.items[i] = table.items[--table.count];
    set_may_run(table.some_may_run);
}

bool gs_swap_channels_exist_on(const struct gs_swap_device *device)
{
    for (uint32_t i = 0; i < table.count; i++)
        if (table.items[i].device == device)
            return true;
    return false;
}

void gs_swap_channels_leave_alone(uint64_t ns)
{
    GS_STORE(table.left_alone_from, gs_now());
    GS_STORE(table.left_alone_ns, ns);
}

bool gs_swap_channels_are_left_alone(void)
{
    uint64_t from = GS_LOAD(table.left_alone_from);
    return gs_now() - from < GS_LOAD(table.left_alone_ns);
}

void gs_swap_channels_note_scheduled(void)
{
    GS_HOLD(gs_process_lock);
    set_may_run(true);
}

static bool pause_on(const struct gs_swap_device *device, bool paused)
{
    const struct gs_object *object = gs_objects_find(device->target.client, device->target.object);
    struct gs_target subdevice = gs_swap_device_object(device, gs_objects_subdevice(object, 0));
    uint32_t batch[GS_PAUSE_BATCH];
    uint32_t count = 0;
    bool ok = true;
    for (uint32_t i = 0; i < table.count; i++) {
        if (table.items[i].device == device)
            batch[count++] = table.items[i].handle;
        if (count == GS_PAUSE_BATCH) {
            ok &= gs_pause_channels(subdevice, batch, count, paused);
            count = 0;
        }
    }
    return gs_pause_channels(subdevice, batch, count, paused) && ok;
}

static bool pause_on_every_device(bool paused)
{
    bool ok = true;
    for (struct gs_swap_device *device = gs_swap_devices_first(); device; device = device->next)
        ok &= pause_on(device, paused);
    return ok;
}

static bool pause_all(bool paused)
{
    GS_HOLD(gs_groups_lock);
    GS_HOLD(gs_process_lock);
    if (paused && table.some_may_be_paused && !table.some_may_run)
        return true;
    bool ok = gs_pause_for_swap(pause_on_every_device, paused);
    GS_STORE(table.some_may_be_paused, paused || !ok);
    set_may_run(!paused || !ok);
    return ok;
}

bool gs_swap_channels_pause(void)
{
    return pause_all(true);
}

void gs_swap_channels_resume(void)
{
    if (GS_LOAD(table.some_may_be_paused))
        pause_all(false);
}

bool gs_swap_channels_are_paused(void)
{
    return !GS_LOAD(table.some_may_run);
}

/* The caller holds gs_process_lock. Returns NULL past the end of the table. */
static struct channel *find_put_pointer(uint32_t index)
{
    struct channel *channel = index < table.count ? &table.items[index] : NULL;
    if (channel)
        channel->put.at = gs_put_pointer_of(channel->device->target.client, channel->handle);
    return channel;
}

static bool copy_put_pointer(uint32_t index, struct gs_put_pointer *put)
{
    GS_HOLD(gs_process_lock);
    const struct channel *channel = find_put_pointer(index);
    if (channel)
        *put = channel->put;
    return channel != NULL;
}

static bool note_submission(uint32_t index)
{
    GS_HOLD(gs_process_lock);
    struct channel *channel = find_put_pointer(index);
    if (!channel || !channel->put.at || !gs_put_pointer_moved(&channel->put))
        return false;
    channel->may_have_work = true;
    return true;
}

/*
 * Reading a put pointer is a slow read over PCIe, and allocations need gs_process_lock. So each is
 * compared without the lock, and only one that differs is read again with it.
 */
bool gs_swap_channels_submitted(void)
{
    bool submitted = false;
    struct gs_put_pointer put;
    for (uint32_t i = 0; copy_put_pointer(i, &put); i++)
        submitted |= put.at && gs_put_pointer_differs(&put) && note_submission(i);
    return submitted;
}

bool gs_swap_channels_may_have_work(void)
{
    GS_HOLD(gs_process_lock);
    for (uint32_t i = 0; i < table.count; i++)
        if (table.items[i].may_have_work)
            return true;
    return false;
}

/* A channel whose state cannot be read counts as having work, so that it is not left paused. */
bool gs_swap_channels_have_work(enum gs_channel_choice choice)
{
    GS_HOLD(gs_process_lock);
    for (uint32_t i = 0; i < table.count; i++) {
        struct channel *channel = &table.items[i];
        uint32_t state = 0;
        if ((choice == GS_UNWATCHED_CHANNELS && channel->put.at) ||
            (choice == GS_USED_CHANNELS && !channel->may_have_work))
            continue;
        if (gs_driver_control(gs_swap_device_object(channel->device, channel->handle),
                              NVB06F_CTRL_CMD_GET_CHANNEL_HW_STATE, &state,
                              sizeof state) != NV_OK ||
            (state & GS_CHANNEL_HAS_WORK))
            return true;
        channel->may_have_work = false;
    }
    return false;
}

/* The child must never resume the parent's channels, as the parent may be moving memory. */
void gs_swap_channels_after_fork(void)
{
    table = (__typeof__(table)){0};
}
