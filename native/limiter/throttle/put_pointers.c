#include "limiter/throttle/put_pointers.h"

#include "limiter/rm/objects.h"
#include "limiter/rm/process.h"
#include "limiter/throttle/groups.h"

void gs_put_pointers_note_channel(struct gs_target channel, const void *params, uint32_t size)
{
    const NV_CHANNEL_ALLOC_PARAMS *asked = params;
    GS_HOLD(gs_process_lock);
    struct gs_object *object = gs_objects_find(channel.client, channel.object);
    if (!object || !asked || (size != 0 && size < sizeof *asked))
        return;
    object->userd.memory = asked->hUserdMemory[0];
    object->userd.offset = asked->userdOffset[0];
}

static struct gs_object *find_memory(uint32_t client, uint32_t handle)
{
    struct gs_object *object = gs_objects_find(client, handle);
    return object && !gs_in_family(object->class_id, GS_FAMILY_CHANNEL) ? object : NULL;
}

void gs_put_pointers_note_mapping(uint32_t escape, const void *argument, uint32_t size)
{
    const NVOS33_PARAMETERS *map = argument;
    const NVOS34_PARAMETERS *unmap = argument;
    const NVOS56_PARAMETERS *update = argument;
    GS_HOLD(gs_process_lock);
    /* All three start with the same handles, and the second is the shortest. */
    struct gs_object *memory =
        size >= sizeof *unmap ? find_memory(unmap->hClient, unmap->hMemory) : NULL;
    if (!memory)
        return;
    if (escape == NV_ESC_RM_UNMAP_MEMORY && unmap->status == NV_OK)
        memory->mapping.address = memory->mapping.bytes = 0;
    if (memory->mapping.address) /* only its first mapping is kept */
        return;
    if (escape == NV_ESC_RM_MAP_MEMORY && size >= sizeof *map)
        memory->mapping.bytes = map->status == NV_OK && map->offset == 0 ? map->length : 0;
    if (escape == NV_ESC_RM_UPDATE_DEVICE_MAPPING_INFO && size == sizeof *update &&
        update->status == NV_OK && memory->mapping.bytes)
        memory->mapping.address = (uintptr_t)update->pNewCpuAddress;
}

const uint32_t *gs_put_pointer_of(uint32_t client, uint32_t handle)
{
    const struct gs_object *channel = gs_objects_find(client, handle);
    const struct gs_object *memory = channel ? find_memory(client, channel->userd.memory) : NULL;
    if (!memory || !memory->mapping.address)
        return NULL;
    uint64_t offset = gs_sum(channel->userd.offset, GS_USERD_PUT_OFFSET);
    if (gs_sum(offset, sizeof(uint32_t)) > memory->mapping.bytes)
        return NULL;
    return (const uint32_t *)(uintptr_t)(memory->mapping.address + offset);
}

/*
 * The program can unmap the memory, or lose it by closing the device, without a call that we see.
 * Reading it would then kill the process. So the kernel compares it first, in a futex call that
 * wakes and moves nobody. That fails with EAGAIN if the value differs, and EFAULT if it is gone.
 */
bool gs_put_pointer_differs(const struct gs_put_pointer *pointer)
{
    return gs_syscall6(SYS_futex, (long)pointer->at, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0,
                       (long)&pointer->value, pointer->value) == -EAGAIN;
}

/*
 * The load itself is unprotected: it faults if the mapping goes just after the comparison. That
 * takes a submission since the last call, and then the loss of USERD under a live channel.
 */
bool gs_put_pointer_moved(struct gs_put_pointer *pointer)
{
    if (!gs_put_pointer_differs(pointer))
        return false;
    pointer->value = GS_LOAD(*pointer->at);
    return true;
}

bool gs_put_pointers_find(struct gs_put_pointers *pointers, int gpu)
{
    GS_HOLD(gs_process_lock);
    bool all = true;
    uint32_t count = 0;
    GS_EACH_GROUP (group, gpu) {
        for (uint32_t i = 0; i < group->channel_count && count < GS_MAX_PUT_POINTERS; i++) {
            const uint32_t *at = gs_put_pointer_of(group->client, group->channels[i]);
            all &= at != NULL;
            if (!at)
                continue;
            struct gs_put_pointer *pointer = &pointers->items[count++];
            if (count > pointers->count || pointer->at != at) {
                pointer->at = at;
                gs_put_pointer_moved(pointer);
            }
        }
    }
    pointers->count = count;
    return all;
}

bool gs_put_pointers_moved(struct gs_put_pointers *pointers)
{
    bool moved = false;
    for (uint32_t i = 0; i < pointers->count; i++)
        moved |= gs_put_pointer_moved(&pointers->items[i]);
    return moved;
}
