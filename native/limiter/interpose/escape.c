#include "limiter/interpose/escape.h"

#include "limiter/memory/managed.h"
#include "limiter/memory/memory.h"
#include "limiter/memory/sharing.h"
#include "limiter/memory/view.h"
#include "limiter/rm/lifetime.h"
#include "limiter/rm/process.h"
#include "limiter/throttle/channels.h"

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
    NV_MEMORY_ALLOCATION_PARAMS *params = creation->params;
    if (params_size != 0 && params_size < GS_MEMORY_PARAMS_MIN_SIZE)
        return refuse_layout();
    if (!params)
        return gs_forward(call);
    struct gs_allocation allocation = {
        .client = creation->head->hRoot,
        .parent = creation->head->hObjectParent,
        .attr = params->attr,
        .least_bytes = params->size,
        .object = &creation->head->hObjectNew,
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
    if (escape == NV_ESC_RM_ALLOC && size == sizeof(NVOS64_PARAMETERS)) {
        NVOS64_PARAMETERS *form = argument;
        creation.params = form->pAllocParms;
        creation.status = &form->status;
        params_size = form->paramsSize;
        serialized = form->flags & NVOS64_FLAGS_FINN_SERIALIZED;
    } else if (escape == NV_ESC_RM_ALLOC && size == sizeof(NVOS21_PARAMETERS)) {
        NVOS21_PARAMETERS *form = argument;
        creation.params = form->pAllocParms;
        creation.status = &form->status;
        params_size = form->paramsSize;
    } else if (escape == NV_ESC_RM_ALLOC_OBJECT && size == sizeof(NVOS05_PARAMETERS)) {
        creation.status = &((NVOS05_PARAMETERS *)argument)->status;
    } else {
        return refuse_layout();
    }

    uint32_t class_id = creation.head->hClass;
    if (serialized && (class_id == NV01_MEMORY_LOCAL_USER || class_id == NV01_DEVICE_0))
        return refuse_layout();
    if (class_id == NV01_MEMORY_LOCAL_USER)
        return alloc_video_memory(call, &creation, params_size);
    return gs_lifetime_create(call, &creation);
}

static long heap_alloc(const struct gs_call *call, NVOS32_PARAMETERS *request, uint32_t attr,
                       uint64_t *bytes, uint64_t least_bytes)
{
    if ((request->data.AllocSize.flags & NVOS32_ALLOC_FLAGS_VIRTUAL) ||
        NVOS32_ATTR_LOCATION(attr) != NVOS32_ATTR_LOCATION_VIDMEM)
        return gs_forward(call);
    struct gs_allocation allocation = {
        .client = request->hRoot,
        .parent = request->hObjectParent,
        .attr = attr,
        .least_bytes = least_bytes,
        .object = &request->data.AllocSize.hMemory,
        .bytes = bytes,
        .status = &request->status,
    };
    return gs_memory_allocate(call, &allocation);
}

static long heap(const struct gs_call *call, NVOS32_PARAMETERS *request)
{
    switch (request->function) {
    case NVOS32_FUNCTION_ALLOC_SIZE:
        return heap_alloc(call, request, request->data.AllocSize.attr,
                          &request->data.AllocSize.size, request->data.AllocSize.size);
    case NVOS32_FUNCTION_ALLOC_SIZE_RANGE:
        return heap_alloc(call, request, request->data.AllocSizeRange.attr,
                          &request->data.AllocSizeRange.size, request->data.AllocSizeRange.size);
    case NVOS32_FUNCTION_ALLOC_TILED_PITCH_HEIGHT:
        return heap_alloc(call, request, request->data.AllocTiledPitchHeight.attr,
                          &request->data.AllocTiledPitchHeight.size,
                          (uint64_t)request->data.AllocTiledPitchHeight.height *
                              request->data.AllocTiledPitchHeight.pitch);
    case NVOS32_FUNCTION_FREE:
        return gs_lifetime_free(call, request->hRoot, request->data.Free.hMemory, &request->status);
    case NVOS32_FUNCTION_INFO:
        return gs_view_heap(call, request);
    default:
        return gs_forward(call);
    }
}

typedef void control_handler(int fd, NVOS54_PARAMETERS *request);

static control_handler *handler_for(uint32_t command)
{
    switch (command) {
    case NV2080_CTRL_CMD_GPU_GET_PIDS:
    case NV2080_CTRL_CMD_GPU_GET_PID_INFO:
        return gs_view_processes;
    case NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECT_TO_FD:
    case NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECTS_TO_FD:
        return gs_sharing_exported;
    case NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECT_FROM_FD:
    case NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECTS_FROM_FD:
        return gs_sharing_imported;
    case NVA06C_CTRL_CMD_GPFIFO_SCHEDULE:
    case NVA06F_CTRL_CMD_GPFIFO_SCHEDULE:
    case NVA06C_CTRL_CMD_SET_TIMESLICE:
        return gs_channels_controlled;
    default:
        return NULL;
    }
}

/*
 * A control is made first and looked at afterwards. So the many that do not concern us, and memory
 * queries, are spared the system call that tells whose descriptor this is.
 */
static long control(const struct gs_call *call, NVOS54_PARAMETERS *request)
{
    long result = gs_forward(call);
    if (result != 0 || !request->params)
        return result;
    control_handler *handler = handler_for(request->cmd);
    if (request->cmd == NV2080_CTRL_CMD_FB_GET_INFO_V2 ||
        request->cmd == NV2080_CTRL_CMD_FB_GET_INFO)
        gs_view_memory(call->fd, request);
    else if (handler && gs_device_is(call->fd, GS_DEVICE_CONTROL) && gs_process_attach())
        handler(call->fd, request);
    return 0;
}

static long decode(const struct gs_call *call, uint32_t escape, void *argument, uint32_t size)
{
    if (!argument)
        return gs_forward(call);
    if (escape == NV_ESC_RM_ALLOC || escape == NV_ESC_RM_ALLOC_OBJECT)
        return alloc(call, escape, argument, size);
    if (escape == NV_ESC_RM_VID_HEAP_CONTROL)
        return size == sizeof(NVOS32_PARAMETERS) ? heap(call, argument) : refuse_layout();
    if (escape == NV_ESC_RM_DUP_OBJECT)
        return size == sizeof(NVOS55_PARAMETERS) ? gs_sharing_dup(call, argument) : refuse_layout();
    if (escape == NV_ESC_RM_CONTROL && size == sizeof(NVOS54_PARAMETERS))
        return control(call, argument);
    if (escape == NV_ESC_RM_FREE && size == sizeof(NVOS00_PARAMETERS)) {
        NVOS00_PARAMETERS *request = argument;
        return gs_lifetime_free(call, request->hRoot, request->hObjectOld, &request->status);
    }
    return gs_forward(call);
}

long gs_escape(const struct gs_call *call)
{
    /* The kernel takes the request as 32 bits, and callers often sign-extend it. */
    uint32_t request = (uint32_t)call->request;
    if (request == UVM_INITIALIZE || request == UVM_ALLOC_SEMAPHORE_POOL)
        return gs_managed_ioctl(call);
    if (request == _IOWR(NV_IOCTL_MAGIC, NV_ESC_RM_CONTROL, NVOS54_PARAMETERS) && call->argument)
        return control(call, call->argument);
    if (_IOC_TYPE(request) != NV_IOCTL_MAGIC || !call->argument ||
        !gs_device_is(call->fd, GS_DEVICE_CONTROL))
        return gs_forward(call);

    gs_process_attach();
    if (_IOC_NR(request) == NV_ESC_IOCTL_XFER_CMD &&
        _IOC_SIZE(request) == sizeof(nv_ioctl_xfer_t)) {
        const nv_ioctl_xfer_t *inner = call->argument;
        return decode(call, inner->cmd, inner->ptr, inner->size);
    }
    return decode(call, _IOC_NR(request), call->argument, _IOC_SIZE(request));
}
