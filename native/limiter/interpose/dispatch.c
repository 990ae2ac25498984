#include "limiter/interpose/dispatch.h"

#include "limiter/interpose/alloc.h"
#include "limiter/interpose/init.h"
#include "limiter/interpose/wait.h"
#include "limiter/memory/managed.h"
#include "limiter/memory/sharing.h"
#include "limiter/memory/view.h"
#include "limiter/rm/nvidia_swap.h"
#include "limiter/rm/process.h"
#include "limiter/swap/escapes.h"
#include "limiter/swap/uvm_calls.h"
#include "limiter/throttle/channels.h"
#include "limiter/throttle/put_pointers.h"

#include <linux/ioctl.h>

/* Runs after the driver has answered a control. It may change the answer or its status. */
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
 * NV_ESC_RM_CONTROL is passed on first and inspected afterwards. Checking that the descriptor is
 * NVIDIA's costs an fstat, and this way most controls, memory queries included, never pay for it.
 * In a swapping slice all of them do, since some must wait for a move before they are passed on.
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
    else if (handler && gs_device_is(call->fd, GS_DEVICE_CONTROL) && gs_init())
        handler(call->fd, request);
    return 0;
}

/* Handles one escape on /dev/nvidiactl. */
static long decode(const struct gs_call *call, uint32_t escape, void *argument, uint32_t size)
{
    if (escape == NV_ESC_RM_ALLOC || escape == NV_ESC_RM_ALLOC_OBJECT)
        return gs_alloc_object(call, escape, argument, size);
    if (escape == NV_ESC_RM_VID_HEAP_CONTROL && size == sizeof(NVOS32_PARAMETERS))
        return gs_alloc_heap(call, argument);
    if (escape == NV_ESC_RM_DUP_OBJECT && size == sizeof(NVOS55_PARAMETERS))
        return gs_sharing_dup(call, argument);
    if (escape == NV_ESC_RM_VID_HEAP_CONTROL || escape == NV_ESC_RM_DUP_OBJECT)
        return gs_refuse_unknown_layout();
    if (escape == NV_ESC_RM_CONTROL && size == sizeof(NVOS54_PARAMETERS))
        return control(call, argument);
    if (escape == NV_ESC_RM_FREE && size == sizeof(NVOS00_PARAMETERS)) {
        NVOS00_PARAMETERS *request = argument;
        return gs_alloc_free(call, request->hRoot, request->hObjectOld, &request->status);
    }
    long result = gs_forward(call);
    if (result == 0 && (escape == NV_ESC_RM_MAP_MEMORY || escape == NV_ESC_RM_UNMAP_MEMORY ||
                        escape == NV_ESC_RM_UPDATE_DEVICE_MAPPING_INFO))
        gs_put_pointers_note_mapping(escape, argument, size);
    return result;
}

static long handle_escape(const struct gs_call *call, uint32_t escape, void *argument,
                          uint32_t size)
{
    return gs_process_swaps() ? gs_swap_escape(call, escape, argument, size, decode)
                              : decode(call, escape, argument, size);
}

static bool is_uvm_request(uint32_t request)
{
    return gs_managed_handles(request) || gs_swap_uvm_handles(request);
}

bool gs_dispatch_may_concern_us(unsigned long request)
{
    return _IOC_TYPE(request) == NV_IOCTL_MAGIC || is_uvm_request((uint32_t)request);
}

long gs_dispatch_ioctl(const struct gs_call *call)
{
    gs_init_notice_fork();
    /* The kernel takes the request as 32 bits, and callers often sign-extend it. */
    uint32_t request = (uint32_t)call->request;
    if (is_uvm_request(request) && call->argument && gs_device_is(call->fd, GS_DEVICE_UVM)) {
        gs_init();
        return gs_process_swaps() ? gs_swap_uvm_ioctl(call, gs_managed_ioctl)
                                  : gs_managed_ioctl(call);
    }
    if (request == _IOWR(NV_IOCTL_MAGIC, NV_ESC_RM_CONTROL, NVOS54_PARAMETERS) && call->argument &&
        !gs_process_swaps())
        return control(call, call->argument);
    if (_IOC_TYPE(request) != NV_IOCTL_MAGIC || !call->argument)
        return gs_forward(call);
    /* An export to a dma-buf goes to the GPU's own node. */
    if (_IOC_NR(request) != NV_ESC_EXPORT_TO_DMABUF_FD &&
        !gs_device_is(call->fd, GS_DEVICE_CONTROL))
        return gs_forward(call);

    gs_init();
    if (!gs_wait_until_admitted())
        return -ENODEV;
    if (_IOC_NR(request) == NV_ESC_IOCTL_XFER_CMD &&
        _IOC_SIZE(request) == sizeof(nv_ioctl_xfer_t)) {
        const nv_ioctl_xfer_t *inner = call->argument;
        return inner->ptr ? handle_escape(call, inner->cmd, inner->ptr, inner->size)
                          : gs_forward(call);
    }
    return handle_escape(call, _IOC_NR(request), call->argument, _IOC_SIZE(request));
}
