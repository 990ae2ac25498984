#include "limiter/rm/lifetime.h"

#include "limiter/rm/engines.h"
#include "limiter/rm/process.h"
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

void gs_lifetime_forget(uint32_t client, uint32_t handle)
{
    struct gs_object *object = gs_objects_find(client, handle);
    if (object)
        gs_objects_remove(object, return_stake);
}

struct gs_object *gs_lifetime_record(struct gs_target made, uint32_t parent, uint32_t class_id)
{
    gs_lifetime_forget(made.client, made.object);
    struct gs_object *client = gs_objects_find(made.client, made.client);
    if (client && (class_id == NV01_MEMORY_LOCAL_USER || gs_engines_kind(class_id)))
        client->stake.matters = true;
    return gs_objects_add(made.client, parent, made.object, class_id);
}

void gs_lifetime_undo(struct gs_target made, uint32_t parent)
{
    gs_driver_free(made, parent);
    gs_lifetime_forget(made.client, made.object);
}

/*
 * Each client marks its descriptor with a lock, which the kernel drops at the last close, just as
 * the driver drops the client. Duplicates, mappings and forked children keep both alive.
 */
void gs_lifetime_reap(uint32_t busy_client)
{
    GS_SCOPED_FD int probe = -1;
    struct gs_object *next = NULL;
    for (struct gs_object *client = gs_objects_first_child(NULL); client; client = next) {
        next = gs_objects_next_sibling(client);
        if (gs_client_of(client) == busy_client || !client->marked || !client->stake.matters)
            continue;
        if (probe < 0)
            probe = gs_device_open(GS_DEVICE_CONTROL);
        if (gs_range_locked(probe, F_OFD_GETLK, GS_CLIENT_MARKS + gs_client_of(client), 1) == 0)
            gs_objects_remove(client, return_stake);
    }
}

void gs_lifetime_record_client(int fd, uint32_t handle)
{
    GS_HOLD(gs_process_lock);
    gs_lifetime_reap(handle);
    struct gs_object *client =
        gs_lifetime_record((struct gs_target){fd, handle, handle}, handle, NV01_ROOT_CLIENT);
    if (client)
        client->marked = gs_lock_byte(fd, F_RDLCK, GS_CLIENT_MARKS + handle);
}
