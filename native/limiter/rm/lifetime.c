#include "limiter/rm/lifetime.h"

#include "limiter/rm/engines.h"
#include "limiter/rm/process.h"
#include "limiter/throttle/channels.h"
#include "shm/ledger.h"
#include "shm/shares.h"

static void return_stake(struct gs_object *object)
{
    const struct gs_stake *stake = &object->stake;
    if (stake->bytes) {
        gs_shares_disown(&gs_slice, object->name, object->gpu, stake->bytes);
        gs_ledger_release(&gs_slice, object->gpu, stake->bytes);
    }
    if (stake->share)
        gs_shares_remove(stake->share);
    if (stake->kind)
        gs_engines_remove(object->gpu, stake->kind);
    if (stake->listed)
        gs_shares_list_client(&gs_slice, gs_client_of(object), false);
}

static void forget(struct gs_target target)
{
    struct gs_object *object = gs_objects_find(target.client, target.object);
    if (object)
        gs_objects_remove(object, return_stake);
}

struct gs_object *gs_lifetime_record(struct gs_target made, uint32_t parent, uint32_t class_id)
{
    forget(made);
    struct gs_object *client = gs_objects_find(made.client, made.client);
    if (client && (class_id == NV01_MEMORY_LOCAL_USER || gs_engines_kind(class_id)))
        client->stake.matters = true;
    return gs_objects_add(made.client, parent, made.object, class_id);
}

void gs_lifetime_undo(struct gs_target made, uint32_t parent)
{
    gs_driver_free(made, parent);
    forget(made);
}

/*
 * Each client marks its descriptor with a lock, which the kernel drops at the last close, just as
 * the driver drops the client. Duplicates, mappings and forked children keep both alive.
 */
void gs_lifetime_reap(uint32_t busy)
{
    GS_SCOPED_FD int probe = -1;
    struct gs_object *next = NULL;
    for (struct gs_object *client = gs_objects_first_child(NULL); client; client = next) {
        next = gs_objects_next_sibling(client);
        if (gs_client_of(client) == busy || !client->marked || !client->stake.matters)
            continue;
        if (probe < 0)
            probe = gs_device_open(GS_DEVICE_CONTROL);
        if (gs_range_locked(probe, F_OFD_GETLK, GS_CLIENT_MARKS + gs_client_of(client), 1) == 0)
            gs_objects_remove(client, return_stake);
    }
}

static bool is_client(uint32_t class_id)
{
    return class_id == NV01_ROOT_CLIENT || class_id == NV01_ROOT || class_id == NV01_ROOT_NON_PRIV;
}

static void record_client(int fd, uint32_t handle)
{
    GS_HOLD(gs_process_lock);
    gs_lifetime_reap(handle);
    struct gs_object *client =
        gs_lifetime_record((struct gs_target){fd, handle, handle}, handle, NV01_ROOT_CLIENT);
    if (client)
        client->marked = gs_lock_byte(fd, F_RDLCK, GS_CLIENT_MARKS + handle);
}

static int gpu_of_new_device(int fd, const struct gs_creation *creation)
{
    uint32_t instance = creation->params ? *(const uint32_t *)creation->params : 0;
    uint8_t uuid[GS_UUID_BYTES];
    if (!gs_process_attached() || !gs_driver_uuid(fd, creation->head->hRoot, instance, uuid))
        return -1;
    return gs_region_find_gpu(&gs_slice, uuid);
}

/* Returns the status that the program should see. */
static uint32_t record(int fd, const struct gs_creation *creation)
{
    const NVOS05_PARAMETERS *head = creation->head;
    int gpu = head->hClass == NV01_DEVICE_0 ? gpu_of_new_device(fd, creation) : -1;

    GS_HOLD(gs_process_lock);
    struct gs_object *object = gs_lifetime_record(
        (struct gs_target){fd, head->hRoot, head->hObjectNew}, head->hObjectParent, head->hClass);
    if (object && head->hClass == NV01_DEVICE_0)
        object->gpu = gpu;
    return gs_engines_kind(head->hClass) ? gs_engines_add(object) : NV_OK;
}

long gs_lifetime_create(const struct gs_call *call, const struct gs_creation *creation)
{
    const NVOS05_PARAMETERS *head = creation->head;
    long result = gs_forward(call);
    if (result != 0 || *creation->status != NV_OK)
        return result;
    if (is_client(head->hClass)) {
        record_client(call->fd, head->hObjectNew);
        return 0;
    }

    struct gs_target made = {call->fd, head->hRoot, head->hObjectNew};
    uint32_t status = record(call->fd, creation);
    if (status == NV_OK && gs_engines_kind(head->hClass))
        status = gs_channels_add(made);
    if (status != NV_OK) {
        GS_HOLD(gs_process_lock);
        gs_lifetime_undo(made, head->hObjectParent);
        *creation->status = status;
    }
    return 0;
}

long gs_lifetime_free(const struct gs_call *call, uint32_t client, uint32_t handle,
                      const uint32_t *status)
{
    gs_mutex_lock(&gs_process_lock);
    const struct gs_object *object = gs_objects_find(client, handle);
    uint64_t serial = object ? object->serial : 0;
    bool affects_channels = object && gs_channels_depend_on(object->class_id);
    gs_mutex_unlock(&gs_process_lock);

    long result =
        affects_channels ? gs_channels_free(call, client, handle, status) : gs_forward(call);
    if (result != 0 || *status != NV_OK || serial == 0)
        return result;

    /* Another thread may have got the same handle by now, and then it removed our object. */
    GS_HOLD(gs_process_lock);
    struct gs_object *freed = gs_objects_find(client, handle);
    if (freed && freed->serial == serial)
        gs_objects_remove(freed, return_stake);
    return 0;
}
