/* The escapes that need a descriptor of a GPU's node: pinning pages, and mapping for the CPU. */
#include "driver.h"

#include <unistd.h>

#define PAGE_BYTES 4096

uint32_t register_descriptor(const struct call *call, void *arguments)
{
    struct file *control;
    if (call->file->control ||
        identify(call->thread, *(const int32_t *)arguments, &control) != DEVICE_CONTROL)
        return NV_ERR_INVALID_ARGUMENT;
    call->file->control = control->number;
    return NV_OK;
}

uint32_t pin_for_gpu(struct object *parent, struct nv_ioctl_nvos02_parameters_with_fd *request)
{
    if (request->flags != NVOS02_FLAGS_OF_PINNED_PAGES)
        return NV_ERR_INVALID_FLAGS;
    if (request->pMemory % PAGE_BYTES)
        return NV_ERR_NOT_SUPPORTED;
    if (parent->class_id != NV01_DEVICE_0)
        return NV_ERR_INVALID_OBJECT_PARENT;
    struct memory *memory =
        pin_pages(parent->process, request->pMemory, (request->limit | (PAGE_BYTES - 1)) + 1);
    if (!memory)
        return NV_ERR_INVALID_ADDRESS;
    memory->pinned_tally = &use_of(parent)->pinned_bytes;
    *memory->pinned_tally += memory->bytes;
    uint32_t status = name_memory(parent, &request->hObjectNew, memory);
    release_memory(memory);
    return status;
}

/*
 * Video memory and registers need a fresh descriptor of their GPU, and host memory one of the
 * control device. Only the doorbell is really behind its descriptor.
 */
uint32_t map_for_cpu(const struct call *call, void *arguments)
{
    const struct nv_ioctl_nvos33_parameters_with_fd *request = arguments;
    struct object *object, *device;
    struct file *file;
    uint32_t status = find_own(call, request->hClient, request->hMemory, &object)
                          ?: find_own(call, request->hClient, request->hDevice, &device);
    if (status)
        return status;
    bool is_doorbell = object->class_id == HOPPER_USERMODE_A;
    if (!is_doorbell && !object->memory)
        return NV_ERR_INVALID_OBJECT_HANDLE;
    uint64_t bytes = is_doorbell ? USERMODE_BYTES : object->memory->bytes;
    if (!request->length || request->offset + request->length > bytes)
        return NV_ERR_INVALID_LIMIT;
    enum device wanted = is_doorbell || object->memory->gpu ? DEVICE_GPU : DEVICE_CONTROL;
    if (identify(call->thread, request->fd, &file) != wanted ||
        (wanted == DEVICE_GPU && file->gpu != object->gpu))
        return NV_ERR_INVALID_ARGUMENT;
    if (file->maps_memory)
        return NV_ERR_STATE_IN_USE;
    file->maps_memory = true;
    if (!is_doorbell)
        return NV_OK;
    file->doorbell_client = request->hClient;
    return ftruncate(file->node, USERMODE_BYTES) == 0 ? NV_OK : NV_ERR_NO_MEMORY;
}
