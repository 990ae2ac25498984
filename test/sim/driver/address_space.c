/* The requests of the UVM device that build a GPU address space. Each open description has one. */
#include "driver.h"

#include <errno.h>

union params {
    struct UVM_VALIDATE_VA_RANGE_PARAMS range;
    struct UVM_REGISTER_GPU_VASPACE_PARAMS gpu;
    struct UVM_REGISTER_CHANNEL_PARAMS channel;
    struct UVM_UNREGISTER_CHANNEL_PARAMS old_channel;
    uint32_t channel_handles[2];
    struct UVM_UNMAP_EXTERNAL_PARAMS unmap;
    struct UVM_MAP_EXTERNAL_ALLOCATION_PARAMS map;
};

static bool has_short_calls(void)
{
    return release_of(settings.version) >= SHORT_UVM_RELEASE;
}

/* The status is the last field of each argument. 0 for any other request. */
static size_t status_offset(uint32_t request)
{
    static union params any;
    switch (request) {
    case UVM_REGISTER_GPU_VASPACE:
        return offsetof(union params, gpu.rmStatus);
    case UVM_UNREGISTER_GPU_VASPACE:
        return sizeof any.gpu.gpuUuid;
    case UVM_REGISTER_CHANNEL:
        return offsetof(union params, channel.rmStatus);
    case UVM_UNREGISTER_CHANNEL:
        return has_short_calls() ? sizeof any.channel_handles
                                 : offsetof(union params, old_channel.rmStatus);
    case UVM_CREATE_EXTERNAL_RANGE:
        return offsetof(union params, range.rmStatus);
    case UVM_FREE:
        return has_short_calls() ? sizeof any.range.base : offsetof(union params, range.rmStatus);
    case UVM_UNMAP_EXTERNAL:
        return offsetof(union params, unmap.rmStatus);
    case UVM_MAP_EXTERNAL_ALLOCATION:
        return (size_t)((char *)&tail_of(&any.map, settings.version)->rmStatus - (char *)&any);
    default:
        return 0;
    }
}

bool concerns_address_space(uint32_t request)
{
    return status_offset(request) != 0;
}

/* What an injected fault can match in a request to map: 1 at a free address, 2 over a mapping. */
uint32_t mapping_selector(const struct call *call)
{
    uint64_t base;
    const struct file *file =
        call->request == UVM_MAP_EXTERNAL_ALLOCATION ? uvm_file_of(call) : NULL;
    if (!file || !file->space || !copy_in(call, &base, call->address, sizeof base))
        return 0;
    return mapping_at(file->space, NULL, base) ? 2 : 1;
}

static struct gpu *registered_gpu(const struct address_space *space, const uint8_t *uuid)
{
    struct gpu *gpu = gpu_with_uuid(uuid);
    return gpu && space->has_gpu[gpu - gpus] ? gpu : NULL;
}

static uint32_t find_through(const struct call *call, int control_fd, uint32_t client,
                             uint32_t handle, struct object **found)
{
    struct call on_control = *call;
    if (identify(call->thread, control_fd, &on_control.file) != DEVICE_CONTROL)
        return NV_ERR_INVALID_ARGUMENT;
    return find_own(&on_control, client, handle, found);
}

/* As in the real driver, the old mapping goes first. So a failure leaves a hole. */
static uint32_t map(const struct call *call, struct address_space *space,
                    struct UVM_MAP_EXTERNAL_ALLOCATION_PARAMS *params, uint32_t forced_status)
{
    const struct map_tail *tail = tail_of(params, settings.version);
    if (!tail->gpuAttributesCount || tail->gpuAttributesCount > MAX_GPUS)
        return NV_ERR_INVALID_ARGUMENT;
    for (unsigned i = 0; i < tail->gpuAttributesCount; i++) {
        const struct UvmGpuMappingAttributes *how = &params->perGpuAttributes[i];
        const struct gpu *gpu = registered_gpu(space, how->gpuUuid);
        struct object *object;
        if (!gpu || how->gpuMappingType > UvmGpuMappingTypeReadOnly)
            return gpu ? NV_ERR_INVALID_ARGUMENT : NV_ERR_INVALID_DEVICE;
        uint32_t status = unmap_span(space, gpu, params->base, params->length) ?: forced_status;
        status =
            status ?: find_through(call, tail->rmCtrlFd, tail->hClient, tail->hMemory, &object);
        if (status || !object->memory)
            return status ?: NV_ERR_INVALID_OBJECT_HANDLE;
        if (params->offset % 4096 || params->offset + params->length > object->memory->bytes)
            return NV_ERR_INVALID_OFFSET;
        add_mapping(
            space, (struct mapping){.gpu = gpu,
                                    .start = params->base,
                                    .end = params->base + params->length,
                                    .offset = params->offset,
                                    .memory = object->memory,
                                    .read_only = how->gpuMappingType == UvmGpuMappingTypeReadOnly});
    }
    return NV_OK;
}

static uint32_t register_channel(const struct call *call, const struct file *file,
                                 const struct UVM_REGISTER_CHANNEL_PARAMS *params)
{
    struct object *channel;
    uint32_t status =
        find_through(call, params->rmCtrlFd, params->hClient, params->hChannel, &channel);
    if (status)
        return status;
    if (registered_gpu(file->space, params->gpuUuid) != channel->gpu)
        return NV_ERR_INVALID_DEVICE;
    if (channel->class_id != HOPPER_CHANNEL_GPFIFO_A || channel->space_file)
        return NV_ERR_INVALID_CHANNEL;
    channel->space_file = file->number;
    return NV_OK;
}

static uint32_t unregister_channel(const struct file *file, const union params *params)
{
    struct object *channel =
        has_short_calls() ? find_object(params->channel_handles[0], params->channel_handles[1])
                          : find_object(params->old_channel.hClient, params->old_channel.hChannel);
    if (!channel || channel->space_file != file->number)
        return NV_ERR_INVALID_CHANNEL;
    drop_jobs(channel->group); /* the real driver stops the channel */
    channel->broken |= channel->ring != NULL;
    channel->space_file = 0;
    return NV_OK;
}

static uint32_t set_gpu(struct address_space *space, const uint8_t *uuid, bool registered)
{
    const struct gpu *gpu = gpu_with_uuid(uuid);
    if (!gpu || space->has_gpu[gpu - gpus] == registered)
        return NV_ERR_INVALID_DEVICE;
    space->has_gpu[gpu - gpus] = registered;
    unmap_gpu(space, gpu);
    return NV_OK;
}

static uint32_t run(const struct call *call, const struct file *file, const union params *params)
{
    const struct gpu *gpu;
    switch (call->request) {
    case UVM_REGISTER_GPU_VASPACE:
    case UVM_UNREGISTER_GPU_VASPACE:
        return set_gpu(file->space, params->gpu.gpuUuid, call->request == UVM_REGISTER_GPU_VASPACE);
    case UVM_REGISTER_CHANNEL:
        return register_channel(call, file, &params->channel);
    case UVM_UNREGISTER_CHANNEL:
        return unregister_channel(file, params);
    case UVM_CREATE_EXTERNAL_RANGE:
        return create_range(file->space, params->range.base, params->range.length);
    case UVM_FREE:
        if (!has_short_calls() && !params->range.length)
            return NV_ERR_INVALID_ADDRESS;
        return free_range(file->space, params->range.base, params->range.length);
    default:
        gpu = registered_gpu(file->space, params->unmap.gpuUuid);
        return gpu ? unmap_span(file->space, gpu, params->unmap.base, params->unmap.length)
                   : NV_ERR_INVALID_DEVICE;
    }
}

int run_on_address_space(const struct call *call, uint32_t forced_status)
{
    union params params = {0};
    size_t offset = status_offset(call->request);
    struct file *file = uvm_file_of(call);
    if (!file || !copy_in(call, &params, call->address, offset))
        return EFAULT;
    if (!file->space) {
        struct process *process = process_of(call->thread);
        if (!process)
            return EFAULT;
        file->space = zeroed(sizeof *file->space);
        file->space->process = process;
    }
    uint32_t status = call->request == UVM_MAP_EXTERNAL_ALLOCATION
                          ? map(call, file->space, &params.map, forced_status)
                          : forced_status ?: run(call, file, &params);
    return copy_out(call, call->address + offset, &status, sizeof status) ? 0 : EFAULT;
}
