/* Channels: what it takes to make one, and how one reaches memory through GPU addresses. */
#include "driver.h"

#include <inttypes.h>

#define RING_ADDRESS_BITS 40

static bool is_memory(uint32_t client, uint32_t handle, uint64_t bytes)
{
    const struct object *object = find_object(client, handle);
    return object && object->memory && object->memory->bytes >= bytes;
}

uint32_t create_channel(const struct call *call, struct object *parent, struct alloc_head *head)
{
    static uint32_t last_token;
    struct NV_CHANNEL_ALLOC_PARAMS params;
    struct object *channel;
    if (parent->class_id != KEPLER_CHANNEL_GROUP_A)
        return NV_ERR_INVALID_OBJECT_PARENT;
    if (!copy_in(call, &params, head->pAllocParms, sizeof params))
        return NV_ERR_INVALID_ADDRESS;
    uint32_t userd = params.hUserdMemory[0], entries = params.gpFifoEntries;
    if ((userd && !is_memory(head->hRoot, userd, params.userdOffset[0] + sizeof(struct userd))) ||
        (params.hObjectError && !is_memory(head->hRoot, params.hObjectError, 1)))
        return NV_ERR_INVALID_OBJECT_HANDLE;
    if (entries < 2 || entries & (entries - 1) || params.gpFifoOffset >> RING_ADDRESS_BITS ||
        params.userdOffset[0] % sizeof(struct userd) ||
        (params.engineType && params.engineType != parent->group->engine))
        return NV_ERR_INVALID_ARGUMENT;
    uint32_t status = create_object(parent, &head->hObjectNew, head->hClass, parent->gpu, &channel);
    if (status)
        return status;
    channel->token = ++last_token;
    if (userd && find_object(head->hRoot, userd)->memory->pinned_at)
        add_ring(channel, &params);
    return NV_OK;
}

uint32_t check_copy_object(const struct call *call, const struct object *channel,
                           const struct alloc_head *head)
{
    struct NVB0B5_ALLOCATION_PARAMETERS params;
    if (channel->class_id != HOPPER_CHANNEL_GPFIFO_A)
        return NV_ERR_INVALID_OBJECT_PARENT;
    if (channel->group->on_graphics_engine)
        return NV_OK;
    if (!copy_in(call, &params, head->pAllocParms, sizeof params))
        return NV_ERR_INVALID_ADDRESS;
    return params.engineType == channel->group->engine ? NV_OK : NV_ERR_INVALID_ARGUMENT;
}

/* What a real driver logs as an Xid error. */
void break_channel(struct object *channel, const char *what, uint64_t value)
{
    fprintf(stderr, "gpu-sim: process %d, channel %#x: %s %#" PRIx64 "\n", channel->process->pid,
            channel->handle, what, value);
    use_of(channel)->gpu_faults++;
    channel->broken = true;
}

const struct mapping *channel_mapping(const struct object *channel, uint64_t address)
{
    const struct file *file = file_numbered(channel->space_file);
    return file ? mapping_at(file->space, channel->gpu, address) : NULL;
}

static bool access_memory(struct object *channel, uint64_t address, char *buffer, size_t bytes,
                          bool writes)
{
    if (channel->space_file && !file_numbered(channel->space_file))
        channel->broken = true; /* its process is exiting, which is no fault */
    for (size_t done = 0, part; done < bytes && !channel->broken; done += part) {
        uint64_t at = address + done;
        const struct mapping *mapping = channel_mapping(channel, at);
        if (!mapping || (writes && mapping->read_only)) {
            break_channel(channel, writes ? "page fault writing" : "page fault reading", at);
            break;
        }
        uint64_t offset = mapping->offset + at - mapping->start;
        part = least(bytes - done, mapping->end - at);
        if (!(writes ? write_bytes(mapping->memory, offset, buffer + done, part)
                     : read_bytes(mapping->memory, offset, buffer + done, part)))
            break_channel(channel, "the process has unmapped the pages pinned for", at);
    }
    return !channel->broken;
}

bool gpu_read(struct object *channel, uint64_t address, void *to, size_t bytes)
{
    return access_memory(channel, address, to, bytes, false);
}

bool gpu_write(struct object *channel, uint64_t address, const void *from, size_t bytes)
{
    return access_memory(channel, address, (char *)from, bytes, true);
}
