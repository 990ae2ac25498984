/*
 * An import by descriptor does not say what it imports. So an export leaves a ticket in the shares
 * table, and marks the descriptor with a lock whose offset is the ticket's name. The lock travels
 * with the descriptor, and is gone once every copy of it is closed.
 */
#include "limiter/memory/sharing.h"

#include "limiter/rm/lifetime.h"
#include "limiter/rm/process.h"
#include "shm/ledger.h"
#include "shm/shares.h"

/* A ticket's name: 40 bits that are unique to it, then the object's index in the descriptor. */
#define INDEX_BITS 16
#define UNIQUE_MASK ((1ULL << 40) - 1)
#define EXPORTS_BETWEEN_CLEANINGS 256

/* The objects of one export or import. */
struct batch {
    int fd;
    uint32_t parent;
    const uint32_t *objects;
    uint32_t count;
    uint32_t first_index;
};

/* What came of looking for a row to add. */
struct hold {
    struct gs_share *row; /* NULL for memory that is not this slice's, and on failure */
    bool failed;
};

static struct hold held(struct gs_share *row)
{
    if (!row)
        gs_region_fault(&gs_slice, GS_FAULT_NO_SHARE);
    return (struct hold){row, row == NULL};
}

/* Adds a row for an object of this process, or of another one in the slice. */
static struct hold hold_object(enum gs_share_state state, uint64_t name, uint32_t client,
                               uint32_t handle)
{
    uint64_t source = gs_name(client, handle);
    const struct gs_object *own = gs_objects_find(client, handle);
    bool allocated_here = own && own->stake.bytes;
    struct gs_share *like = allocated_here ? NULL : gs_shares_find(&gs_slice, source);
    int owner = gs_shares_find_client(&gs_slice, client);
    bool listed_here = gs_slice.slot && owner == (int)gs_region_own_index(&gs_slice);
    if (!allocated_here && !like && (owner < 0 || listed_here))
        return (struct hold){0};
    if (!gs_region_claim(&gs_slice))
        return (struct hold){.failed = true};
    if (like)
        return held(gs_shares_copy(&gs_slice, state, name, like));

    uint32_t slot = allocated_here ? gs_region_own_index(&gs_slice) : (uint32_t)owner;
    struct gs_share *row = gs_shares_add(&gs_slice, state, name, source, slot);
    if (row && allocated_here)
        gs_shares_set_size(&gs_slice, row, own->gpu, own->stake.bytes);
    return held(row);
}

/* Ties a row to the object that the driver made for the import. */
static void attach_row(struct gs_target made, uint32_t parent, struct gs_share *row, uint64_t bytes)
{
    struct gs_object *object = gs_lifetime_record(made, parent, NV01_MEMORY_LOCAL_USER);
    if (!row)
        return;
    if (!GS_LOAD(row->bytes) && object && object->gpu >= 0)
        gs_shares_set_size(&gs_slice, row, object->gpu, bytes);
    if (!object || !GS_LOAD(row->bytes)) {
        gs_shares_remove(row);
        return;
    }
    GS_STORE(row->name, object->name);
    object->stake.share = row;
}

/* The row comes first, so that an owner who frees the memory right after the call finds it. */
long gs_sharing_dup(const struct gs_call *call, NVOS55_PARAMETERS *request)
{
    if (!gs_process_attached())
        return gs_forward(call);
    gs_mutex_lock(&gs_process_lock);
    struct hold hold = hold_object(GS_SHARE_HELD, 0, request->hClientSrc, request->hObjectSrc);
    gs_mutex_unlock(&gs_process_lock);
    if (hold.failed) {
        request->status = NV_ERR_NO_MEMORY;
        return 0;
    }

    long result = gs_forward(call);
    if (result != 0 || request->status != NV_OK) {
        if (hold.row)
            gs_shares_remove(hold.row);
        return result;
    }
    struct gs_target made = {call->fd, request->hClient, request->hObject};
    uint64_t bytes = hold.row && !GS_LOAD(hold.row->bytes) ? gs_driver_video_bytes(made) : 0;
    GS_HOLD(gs_process_lock);
    attach_row(made, request->hParent, hold.row, bytes);
    return 0;
}

static bool is_ticket(struct gs_share *row)
{
    return GS_LOAD(row->state) == GS_SHARE_EXPORTED;
}

static uint64_t mark_of(uint64_t ticket_name)
{
    return GS_TICKET_MARKS + (ticket_name & ((UNIQUE_MASK + 1) * (1U << INDEX_BITS) - 1));
}

/* Returns whether any descriptor still carries the ticket, and removes it if not. */
static bool keep_if_carried(int fd, struct gs_share *ticket)
{
    uint64_t name = GS_LOAD(ticket->name);
    if (gs_range_locked(fd, F_GETLK, mark_of(name), 1) != 0)
        return true;
    /* Take the row before looking again, since another process may have reused it. */
    uint32_t taken = GS_SHARE_FILLING | gs_region_own_index(&gs_slice) << GS_SHARE_HOLDER_SHIFT;
    if (GS_CAS(ticket->state, GS_SHARE_EXPORTED, taken))
        GS_STORE(ticket->state, GS_LOAD(ticket->name) == name ? GS_SHARE_FREE : GS_SHARE_EXPORTED);
    return false;
}

static struct gs_share *find_ticket(int fd, uint32_t index)
{
    for (uint32_t i = 0; i < gs_shares_count(&gs_slice); i++) {
        struct gs_share *row = &gs_slice.usage->shares[i];
        if (is_ticket(row) && (uint16_t)GS_LOAD(row->name) == (uint16_t)index &&
            gs_range_locked(fd, F_OFD_GETLK, mark_of(GS_LOAD(row->name)), 1) == 0 &&
            keep_if_carried(fd, row))
            return row;
    }
    return NULL;
}

static bool issue_ticket(int fd, uint32_t index, uint32_t client, uint32_t handle)
{
    static uint32_t issued;
    if (issued++ % EXPORTS_BETWEEN_CLEANINGS == 0)
        for (uint32_t i = 0; i < gs_shares_count(&gs_slice); i++)
            if (is_ticket(&gs_slice.usage->shares[i]))
                keep_if_carried(fd, &gs_slice.usage->shares[i]);

    uint64_t unique =
        ((uint64_t)gs_slice.limits->slice_key << 8) + GS_ADD(gs_slice.usage->generation, 1);
    uint64_t name = (unique & UNIQUE_MASK) << INDEX_BITS | (uint16_t)index;
    return !gs_lock_byte(fd, F_RDLCK, mark_of(name)) ||
           !hold_object(GS_SHARE_EXPORTED, name, client, handle).failed;
}

/* Returns whether the call succeeded, in a layout that we know. */
static bool read_batch(NVOS54_PARAMETERS *request, struct batch *batch)
{
    if (request->status != NV_OK)
        return false;
    uint32_t size = request->paramsSize;
    if (request->cmd == NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECT_TO_FD &&
        size == sizeof(NV0000_CTRL_OS_UNIX_EXPORT_OBJECT_TO_FD_PARAMS)) {
        const NV0000_CTRL_OS_UNIX_EXPORT_OBJECT_TO_FD_PARAMS *one = request->params;
        *batch = (struct batch){one->fd, 0, &one->object.hObject, 1, 0};
    } else if (request->cmd == NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECT_FROM_FD &&
               size == sizeof(NV0000_CTRL_OS_UNIX_IMPORT_OBJECT_FROM_FD_PARAMS)) {
        const NV0000_CTRL_OS_UNIX_IMPORT_OBJECT_FROM_FD_PARAMS *one = request->params;
        *batch = (struct batch){one->fd, one->object.hParent, &one->object.hObject, 1, 0};
    } else if (request->cmd == NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECTS_TO_FD &&
               size == sizeof(NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_PARAMS)) {
        const NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_PARAMS *many = request->params;
        uint32_t count = (uint32_t)gs_min(many->numObjects, GS_COUNT(many->objects));
        *batch = (struct batch){many->fd, 0, many->objects, count, many->index};
    } else if (request->cmd == NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECTS_FROM_FD &&
               size == sizeof(NV0000_CTRL_OS_UNIX_IMPORT_OBJECTS_FROM_FD_PARAMS)) {
        const NV0000_CTRL_OS_UNIX_IMPORT_OBJECTS_FROM_FD_PARAMS *many = request->params;
        uint32_t count = (uint32_t)gs_min(many->numObjects, GS_COUNT(many->objects));
        *batch = (struct batch){many->fd, many->hParent, many->objects, count, many->index};
    } else {
        gs_region_fault(&gs_slice, GS_FAULT_UNKNOWN_LAYOUT);
        request->status = NV_ERR_NOT_SUPPORTED;
        return false;
    }
    return true;
}

void gs_sharing_exported(int fd, NVOS54_PARAMETERS *request)
{
    (void)fd;
    struct batch batch;
    if (!read_batch(request, &batch))
        return;

    GS_HOLD(gs_process_lock);
    for (uint32_t i = 0; i < batch.count; i++)
        if (!gs_region_claim(&gs_slice) ||
            !issue_ticket(batch.fd, batch.first_index + i, request->hClient, batch.objects[i]))
            request->status = NV_ERR_NO_MEMORY;
}

void gs_sharing_imported(int fd, NVOS54_PARAMETERS *request)
{
    struct batch batch;
    if (!read_batch(request, &batch))
        return;

    GS_HOLD(gs_process_lock);
    bool failed = !gs_region_claim(&gs_slice);
    for (uint32_t i = 0; i < batch.count && !failed; i++) {
        struct gs_share *ticket = find_ticket(batch.fd, batch.first_index + i);
        struct hold hold = {0};
        if (ticket)
            hold = held(gs_shares_copy(&gs_slice, GS_SHARE_HELD, 0, ticket));
        failed = hold.failed;
        attach_row((struct gs_target){fd, request->hClient, batch.objects[i]}, batch.parent,
                   hold.row, 0);
    }
    for (uint32_t i = 0; i < batch.count && failed; i++) {
        gs_lifetime_undo((struct gs_target){fd, request->hClient, batch.objects[i]}, batch.parent);
        request->status = NV_ERR_NO_MEMORY;
    }
}
