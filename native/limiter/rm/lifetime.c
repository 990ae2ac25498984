#include "limiter/rm/lifetime.h"

#include "limiter/rm/engines.h"
#include "limiter/rm/process.h"
#include "shm/ledger.h"
#include "shm/shares.h"

gs_object_visitor *gs_lifetime_on_removal;

static void release_charge(struct gs_object *object)
{
    const struct gs_charge *charge = &object->charge;
    if (charge->bytes) {
        gs_shares_disown(&gs_slice, object->name, object->gpu, charge->bytes);
        gs_ledger_release(&gs_slice, object->gpu, charge->bytes);
    }
    if (charge->share)
        gs_shares_remove(charge->share);
    if (charge->kind)
        gs_engines_count(object->gpu, charge->kind, -1);
    if (charge->listed)
        gs_shares_list_client(&gs_slice, gs_client_of(object), false);
    if (gs_lifetime_on_removal)
        gs_lifetime_on_removal(object);
}

void gs_lifetime_forget(uint32_t client, uint32_t handle)
{
    struct gs_object *object = gs_objects_find(client, handle);
    if (object)
        gs_objects_remove(object, release_charge);
}

struct gs_object *gs_lifetime_record(struct gs_target created, uint32_t parent, uint32_t class_id)
{
    gs_lifetime_forget(created.client, created.object);
    struct gs_object *client = gs_objects_find(created.client, created.client);
    if (client && (class_id == NV01_MEMORY_LOCAL_USER || gs_engines_kind(class_id)))
        client->charge.has_charges = true;
    return gs_objects_add(created.client, parent, created.object, class_id);
}

void gs_lifetime_undo(struct gs_target created, uint32_t parent)
{
    gs_driver_free(created, parent);
    gs_lifetime_forget(created.client, created.object);
}

/*
 * Each client's descriptor is tagged with an OFD lock. The kernel drops that lock at the last
 * close, which is also when the driver frees the client; duplicates, mappings and forked children
 * keep both alive. So a client is gone if a fresh descriptor no longer sees its lock.
 */
void gs_lifetime_reap(uint32_t busy_client)
{
    GS_SCOPED_FD int probe = -1;
    struct gs_object *next = NULL;
    for (struct gs_object *client = gs_objects_first_child(NULL); client; client = next) {
        next = gs_objects_next_sibling(client);
        if (gs_client_of(client) == busy_client || !client->tagged || !client->charge.has_charges)
            continue;
        if (probe < 0)
            probe = gs_device_open(GS_DEVICE_CONTROL);
        if (gs_range_locked(probe, F_OFD_GETLK, GS_CLIENT_TAGS + gs_client_of(client), 1) == 0)
            gs_objects_remove(client, release_charge);
    }
}

void gs_lifetime_record_client(int fd, uint32_t handle)
{
    GS_HOLD(gs_process_lock);
    gs_lifetime_reap(handle);
    struct gs_object *client =
        gs_lifetime_record((struct gs_target){fd, handle, handle}, handle, NV01_ROOT_CLIENT);
    if (client)
        client->tagged = gs_lock_byte(fd, F_RDLCK, GS_CLIENT_TAGS + handle);
}
