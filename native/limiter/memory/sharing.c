/*
 * An import from a descriptor does not say which memory it imports. So each export leaves an export
 * record in the shares table, and tags the descriptor with an OFD lock whose offset is the record's
 * name. The lock goes wherever the descriptor is sent, which lets the importer find the record, and
 * it disappears when the last copy of the descriptor is closed.
 */
#include "limiter/memory/sharing.h"

#include "limiter/rm/lifetime.h"
#include "limiter/rm/process.h"
#include "shm/shares.h"

/* An export record's name is a unique number, followed by the object's index in the descriptor. */
#define INDEX_BITS 16
#define UNIQUE_BITS 40
#define UNIQUE_MASK ((1ULL << UNIQUE_BITS) - 1)
#define NAME_MASK ((1ULL << (UNIQUE_BITS + INDEX_BITS)) - 1)
#define EXPORTS_BETWEEN_CLEANUPS 256

/* The objects of one export or import. */
struct batch {
    int fd;
    uint32_t parent;
    const uint32_t *objects;
    uint32_t count;
    uint32_t first_index;
};

/* The result of trying to add a row to the shares table. */
struct added_row {
    struct gs_share *row; /* NULL for memory that is not this slice's, and on failure */
    bool failed;
};

static struct added_row check_row(struct gs_share *row)
{
    if (!row)
        gs_region_fault(&gs_slice, GS_FAULT_NO_SHARE);
    return (struct added_row){row, row == NULL};
}

/*
 * Adds a row for the memory `handle` of `client`, if it is charged to this slice. There are three
 * such cases: this process allocated it, some process imported it and so has a row to copy, or its
 * client is listed in another process's slot. In the last case its size is not known yet.
 */
static struct added_row add_row(enum gs_share_state state, uint64_t name, uint32_t client,
                                uint32_t handle)
{
    uint64_t source = gs_name(client, handle);
    const struct gs_object *own = gs_objects_find(client, handle);
    bool allocated_here = own && own->charge.bytes;
    struct gs_share *existing = allocated_here ? NULL : gs_shares_find(&gs_slice, source);
    int owner = gs_shares_find_client(&gs_slice, client);
    bool listed_here = gs_slice.slot && owner == (int)gs_region_own_index(&gs_slice);
    if (!allocated_here && !existing && (owner < 0 || listed_here))
        return (struct added_row){0};
    if (!gs_slots_acquire(&gs_slice))
        return (struct added_row){.failed = true};
    if (existing)
        return check_row(gs_shares_copy(&gs_slice, state, name, existing));

    uint32_t slot = allocated_here ? gs_region_own_index(&gs_slice) : (uint32_t)owner;
    struct gs_share *row = gs_shares_add(&gs_slice, state, name, source, slot);
    if (row && allocated_here)
        gs_shares_set_size(&gs_slice, row, own->gpu, own->charge.bytes);
    return check_row(row);
}

/* Records an imported object and links it to its row. A row with no size yet gets `bytes`. */
static void attach_row(struct gs_target created, uint32_t parent, struct gs_share *row,
                       uint64_t bytes)
{
    struct gs_object *object = gs_lifetime_record(created, parent, NV01_MEMORY_LOCAL_USER);
    if (!row)
        return;
    if (!GS_LOAD(row->bytes) && object && object->gpu >= 0)
        gs_shares_set_size(&gs_slice, row, object->gpu, bytes);
    if (!object || !GS_LOAD(row->bytes)) {
        gs_shares_remove(row);
        return;
    }
    GS_STORE(row->name, object->name);
    object->charge.share = row;
}

/* The row is added before the call, so an owner who frees the memory right afterwards sees it. */
long gs_sharing_dup(const struct gs_call *call, NVOS55_PARAMETERS *request)
{
    if (!gs_process_attached())
        return gs_forward(call);
    gs_mutex_lock(&gs_process_lock);
    struct added_row added = add_row(GS_SHARE_HELD, 0, request->hClientSrc, request->hObjectSrc);
    gs_mutex_unlock(&gs_process_lock);
    if (added.failed) {
        request->status = NV_ERR_NO_MEMORY;
        return 0;
    }

    long result = gs_forward(call);
    if (result != 0 || request->status != NV_OK) {
        if (added.row)
            gs_shares_remove(added.row);
        return result;
    }
    struct gs_target created = {call->fd, request->hClient, request->hObject};
    uint64_t bytes = added.row && !GS_LOAD(added.row->bytes) ? gs_driver_video_bytes(created) : 0;
    GS_HOLD(gs_process_lock);
    attach_row(created, request->hParent, added.row, bytes);
    return 0;
}

static bool is_export_record(struct gs_share *row)
{
    return GS_LOAD(row->state) == GS_SHARE_EXPORTED;
}

static uint64_t tag_of(uint64_t record_name)
{
    return GS_EXPORT_TAGS + (record_name & NAME_MASK);
}

/* Returns whether any open descriptor still has this record's tag. If not, removes the record. */
static bool keep_if_open(int fd, struct gs_share *record)
{
    uint64_t name = GS_LOAD(record->name);
    if (gs_range_locked(fd, F_GETLK, tag_of(name), 1) != 0)
        return true;
    /* Another process may have reused the row, so take it and check its name before freeing it. */
    uint32_t taken = GS_SHARE_FILLING | gs_region_own_index(&gs_slice) << GS_SHARE_HOLDER_SHIFT;
    if (GS_CAS(record->state, GS_SHARE_EXPORTED, taken))
        GS_STORE(record->state, GS_LOAD(record->name) == name ? GS_SHARE_FREE : GS_SHARE_EXPORTED);
    return false;
}

/*
 * Finds the record whose tag is on this very descriptor. F_OFD_GETLK ignores the descriptor's own
 * locks and F_GETLK does not, so that is the tag which only the second one sees.
 */
static struct gs_share *find_export_record(int fd, uint32_t index)
{
    for (uint32_t i = 0; i < gs_shares_count(&gs_slice); i++) {
        struct gs_share *row = &gs_slice.usage->shares[i];
        if (is_export_record(row) && (uint16_t)GS_LOAD(row->name) == (uint16_t)index &&
            gs_range_locked(fd, F_OFD_GETLK, tag_of(GS_LOAD(row->name)), 1) == 0 &&
            keep_if_open(fd, row))
            return row;
    }
    return NULL;
}

/* Tags the descriptor and adds the record. Now and then, first removes stale records. */
static bool add_export_record(int fd, uint32_t index, uint32_t client, uint32_t handle)
{
    static uint32_t exports;
    if (exports++ % EXPORTS_BETWEEN_CLEANUPS == 0)
        for (uint32_t i = 0; i < gs_shares_count(&gs_slice); i++)
            if (is_export_record(&gs_slice.usage->shares[i]))
                keep_if_open(fd, &gs_slice.usage->shares[i]);

    uint64_t unique =
        ((uint64_t)gs_slice.limits->slice_key << 8) + GS_ADD(gs_slice.usage->generation, 1);
    uint64_t name = (unique & UNIQUE_MASK) << INDEX_BITS | (uint16_t)index;
    return !gs_lock_byte(fd, F_RDLCK, tag_of(name)) ||
           !add_row(GS_SHARE_EXPORTED, name, client, handle).failed;
}

/* Returns whether the call succeeded, in a layout that we know. */
static bool read_batch(NVOS54_PARAMETERS *request, struct batch *batch)
{
    if (request->status != NV_OK)
        return false;
    const NV0000_CTRL_OS_UNIX_EXPORT_OBJECT_TO_FD_PARAMS *export = request->params;
    const NV0000_CTRL_OS_UNIX_IMPORT_OBJECT_FROM_FD_PARAMS *import = request->params;
    const NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_PARAMS *exports = request->params;
    const NV0000_CTRL_OS_UNIX_IMPORT_OBJECTS_FROM_FD_PARAMS *imports = request->params;
    uint32_t cmd = request->cmd;
    uint32_t size = request->paramsSize;
    if (cmd == NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECT_TO_FD && size == sizeof *export) {
        *batch = (struct batch){export->fd, 0, &export->object.hObject, 1, 0};
    } else if (cmd == NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECT_FROM_FD && size == sizeof *import) {
        *batch = (struct batch){import->fd, import->object.hParent, &import->object.hObject, 1, 0};
    } else if (cmd == NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECTS_TO_FD && size == sizeof *exports) {
        uint32_t n = (uint32_t)gs_min(exports->numObjects, GS_COUNT(exports->objects));
        *batch = (struct batch){exports->fd, 0, exports->objects, n, exports->index};
    } else if (cmd == NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECTS_FROM_FD && size == sizeof *imports) {
        uint32_t n = (uint32_t)gs_min(imports->numObjects, GS_COUNT(imports->objects));
        *batch = (struct batch){imports->fd, imports->hParent, imports->objects, n, imports->index};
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
        if (!gs_slots_acquire(&gs_slice) ||
            !add_export_record(batch.fd, batch.first_index + i, request->hClient, batch.objects[i]))
            request->status = NV_ERR_NO_MEMORY;
}

void gs_sharing_imported(int fd, NVOS54_PARAMETERS *request)
{
    struct batch batch;
    if (!read_batch(request, &batch))
        return;

    GS_HOLD(gs_process_lock);
    bool failed = !gs_slots_acquire(&gs_slice);
    for (uint32_t i = 0; i < batch.count && !failed; i++) {
        struct gs_share *record = find_export_record(batch.fd, batch.first_index + i);
        struct gs_share *row = record ? gs_shares_copy(&gs_slice, GS_SHARE_HELD, 0, record) : NULL;
        failed = record && check_row(row).failed;
        attach_row((struct gs_target){fd, request->hClient, batch.objects[i]}, batch.parent, row,
                   0);
    }
    for (uint32_t i = 0; i < batch.count && failed; i++) {
        gs_lifetime_undo((struct gs_target){fd, request->hClient, batch.objects[i]}, batch.parent);
        request->status = NV_ERR_NO_MEMORY;
    }
}
