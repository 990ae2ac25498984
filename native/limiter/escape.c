#include "limiter/escape.h"

#include "limiter/channels.h"
#include "limiter/lifetime.h"
#include "limiter/managed.h"
#include "limiter/memory.h"
#include "limiter/process.h"
#include "limiter/sharing.h"
#include "limiter/view.h"

#include <linux/ioctl.h>

/* For a call whose meaning, and the place of whose status, are unknown: the ioctl itself fails. */
static long refuse_layout(void)
{
    gs_region_fault(&gs_slice, GS_FAULT_UNKNOWN_LAYOUT);
    return -EINVAL;
}

static long alloc_video_memory(const struct gs_call *call, const struct gs_creation *creation,
                               uint32_t params_size)
{
    /* libcuda leaves the size at 0, and the driver goes by the class. */
    struct nv_memory_params *params = creation->params;
    if (params_size != 0 && params_size < NV_MEMORY_PARAMS_OLDEST_SIZE)
        return refuse_layout();
    if (!params)
        return gs_forward(call);
    struct gs_allocation allocation = {
        .client = creation->head->client,
        .parent = creation->head->parent,
        .attr = params->attr,
        .least_bytes = params->size,
        .object = &creation->head->object,
        .bytes = &params->size,
        .status = creation->status,
    };
    return gs_memory_allocate(call, &allocation);
}

static long alloc(const struct gs_call *call, uint32_t escape, void *argument, uint32_t size)
{
    struct gs_creation creation = {.head = argument};
    uint32_t params_size = 0;
    bool serialized = false;
    if (escape == NV_ESCAPE_ALLOC && size == sizeof(struct nv_alloc)) {
        struct nv_alloc *form = argument;
        creation.params = form->params;
        creation.status = &form->status;
        params_size = form->params_size;
        serialized = form->flags & NV_ALLOC_SERIALIZED;
    } else if (escape == NV_ESCAPE_ALLOC && size == sizeof(struct nv_alloc_short)) {
        struct nv_alloc_short *form = argument;
        creation.params = form->params;
        creation.status = &form->status;
        params_size = form->params_size;
    } else if (escape == NV_ESCAPE_ALLOC_OBJECT && size == sizeof(struct nv_alloc_bare)) {
        creation.status = &((struct nv_alloc_bare *)argument)->status;
    } else {
        return refuse_layout();
    }

    uint32_t class_id = creation.head->class_id;
    if (serialized && (class_id == NV_CLASS_VIDEO_MEMORY || class_id == NV_CLASS_DEVICE))
        return refuse_layout();
    if (class_id == NV_CLASS_VIDEO_MEMORY)
        return alloc_video_memory(call, &creation, params_size);
    return gs_lifetime_create(call, &creation);
}

static long heap_alloc(const struct gs_call *call, struct nv_heap *request, uint32_t attr,
                       uint64_t *bytes, uint64_t least_bytes)
{
    if ((request->any.flags & NV_MEMORY_VIRTUAL) || !NV_ATTR_IN_VIDEO_MEMORY(attr))
        return gs_forward(call);
    struct gs_allocation allocation = {
        .client = request->client,
        .parent = request->parent,
        .attr = attr,
        .least_bytes = least_bytes,
        .object = &request->any.object,
        .bytes = bytes,
        .status = &request->status,
    };
    return gs_memory_allocate(call, &allocation);
}

static long heap(const struct gs_call *call, struct nv_heap *request)
{
    switch (request->function) {
    case NV_HEAP_ALLOC_SIZE:
        return heap_alloc(call, request, request->sized.attr, &request->sized.size,
                          request->sized.size);
    case NV_HEAP_ALLOC_RANGE:
        return heap_alloc(call, request, request->ranged.attr, &request->ranged.size,
                          request->ranged.size);
    case NV_HEAP_ALLOC_TILED:
        return heap_alloc(call, request, request->tiled.attr, &request->tiled.size,
                          (uint64_t)request->tiled.height * request->tiled.pitch);
    case NV_HEAP_FREE:
        return gs_lifetime_free(call, request->client, request->any.object, &request->status);
    case NV_HEAP_INFO:
        return gs_view_heap(call, request);
    default:
        return gs_forward(call);
    }
}

typedef void control_handler(int fd, struct nv_control *request);

static control_handler *handler_for(uint32_t command)
{
    switch (command) {
    case NV_GET_PIDS:
    case NV_GET_PID_INFO:
        return gs_view_processes;
    case NV_EXPORT_OBJECT:
    case NV_EXPORT_OBJECTS:
        return gs_sharing_exported;
    case NV_IMPORT_OBJECT:
    case NV_IMPORT_OBJECTS:
        return gs_sharing_imported;
    case NV_SCHEDULE_GROUP:
    case NV_SCHEDULE_CHANNEL:
    case NV_SET_TIME_SLICE:
        return gs_channels_controlled;
    default:
        return NULL;
    }
}

/*
 * A control is made first and looked at afterwards. So the many that do not concern us, and memory
 * queries, are spared the system call that tells whose descriptor this is.
 */
static long control(const struct gs_call *call, struct nv_control *request)
{
    long result = gs_forward(call);
    if (result != 0 || !request->params)
        return result;
    control_handler *handler = handler_for(request->command);
    if (request->command == NV_GET_MEMORY_INFO || request->command == NV_GET_MEMORY_INFO_V1)
        gs_view_memory(call->fd, request);
    else if (handler && gs_device_is(call->fd, GS_DEVICE_CONTROL) && gs_process_attach())
        handler(call->fd, request);
    return 0;
}

static long decode(const struct gs_call *call, uint32_t escape, void *argument, uint32_t size)
{
    if (!argument)
        return gs_forward(call);
    if (escape == NV_ESCAPE_ALLOC || escape == NV_ESCAPE_ALLOC_OBJECT)
        return alloc(call, escape, argument, size);
    if (escape == NV_ESCAPE_HEAP)
        return size == sizeof(struct nv_heap) ? heap(call, argument) : refuse_layout();
    if (escape == NV_ESCAPE_DUP)
        return size == sizeof(struct nv_dup) ? gs_sharing_dup(call, argument) : refuse_layout();
    if (escape == NV_ESCAPE_CONTROL && size == sizeof(struct nv_control))
        return control(call, argument);
    if (escape == NV_ESCAPE_FREE && size == sizeof(struct nv_free)) {
        struct nv_free *request = argument;
        return gs_lifetime_free(call, request->client, request->object, &request->status);
    }
    return gs_forward(call);
}

long gs_escape(const struct gs_call *call)
{
    /* The kernel takes the request as 32 bits, and callers often sign-extend it. */
    uint32_t request = (uint32_t)call->request;
    if (request == UVM_INITIALIZE || request == UVM_ALLOC_SEMAPHORE_POOL)
        return gs_managed_ioctl(call);
    if (request == _IOWR(NV_IOCTL_TYPE, NV_ESCAPE_CONTROL, struct nv_control) && call->argument)
        return control(call, call->argument);
    if (_IOC_TYPE(request) != NV_IOCTL_TYPE || !call->argument ||
        !gs_device_is(call->fd, GS_DEVICE_CONTROL))
        return gs_forward(call);

    gs_process_attach();
    if (_IOC_NR(request) == NV_ESCAPE_TRANSFER &&
        _IOC_SIZE(request) == sizeof(struct nv_transfer)) {
        const struct nv_transfer *inner = call->argument;
        return decode(call, inner->escape, inner->argument, inner->size);
    }
    return decode(call, _IOC_NR(request), call->argument, _IOC_SIZE(request));
}
