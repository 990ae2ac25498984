#include "limiter/swap/escapes.h"

#include "limiter/rm/process.h"
#include "limiter/swap/channels.h"
#include "limiter/swap/gate.h"
#include "limiter/swap/memory.h"
#include "limiter/swap/stay.h"
#include "limiter/swap/teardown.h"
#include "limiter/swap/thread.h"
#include "limiter/throttle/groups.h"

#define WORDS(bytes) ((bytes) / sizeof(uint32_t))

/* One escape, and how to pass it on. */
struct escape {
    const struct gs_call *call;
    uint32_t number;
    void *argument;
    uint32_t size;
    gs_escape_handler *next;
};

static long pass_on(const struct escape *escape)
{
    return escape->next(escape->call, escape->number, escape->argument, escape->size);
}

static long pass_on_and_leave_gate(const struct escape *escape)
{
    long result = pass_on(escape);
    gs_gate_leave();
    return result;
}

/* These calls are rare, and their layouts vary by release. So every word is taken for a handle. */
static long keep_named_memory(const struct escape *escape, struct gs_handles handles)
{
    return gs_stay_and_enter_gate(handles) ? pass_on_and_leave_gate(escape) : -ENOMEM;
}

static long map_for_cpu(const struct escape *escape)
{
    const NVOS33_PARAMETERS *request = escape->argument;
    NVOS33_PARAMETERS asked = *request;
    long result = keep_named_memory(escape, (struct gs_handles){asked.hClient, &asked.hMemory, 1});
    if (result != 0 || request->status != NV_OK)
        return result;

    GS_HOLD(gs_process_lock);
    struct gs_object *object = gs_objects_find(asked.hClient, asked.hMemory);
    struct gs_swap_device *device = object && gs_in_family(object->class_id, GS_FAMILY_USERMODE)
                                        ? gs_swap_devices_get(object, escape->call->fd)
                                        : NULL;
    if (device)
        device->doorbell = asked;
    return 0;
}

/* The driver refuses host memory here, so we answer for it until the object is back. */
static long register_p2p(const struct escape *escape)
{
    NVOS54_PARAMETERS *request = escape->argument;
    const NV503C_CTRL_REGISTER_VIDMEM_PARAMS *params = request->params;
    bool registers = request->cmd == NV503C_CTRL_CMD_REGISTER_VIDMEM;
    if (request->paramsSize != (registers ? sizeof *params : sizeof params->hMemory))
        return pass_on(escape);
    uint32_t handle = *(const uint32_t *)request->params;

    gs_gate_enter();
    gs_mutex_lock(&gs_process_lock);
    struct gs_swap_memory *memory = gs_swap_memory_find(request->hClient, handle);
    bool answered =
        memory && (registers ? memory->on_host : memory->p2p.object && !memory->p2p.driver_has_it);
    gs_mutex_unlock(&gs_process_lock);
    long result = answered ? 0 : pass_on(escape);
    if (answered)
        request->status = NV_OK;

    gs_mutex_lock(&gs_process_lock);
    memory = gs_swap_memory_find(request->hClient, handle);
    if (memory && result == 0 && request->status == NV_OK) {
        memory->p2p.object = registers ? request->hObject : 0;
        memory->p2p.driver_has_it = registers && !answered;
        if (registers)
            memory->p2p.params = *params;
    }
    gs_mutex_unlock(&gs_process_lock);
    gs_gate_leave();
    return result;
}

/* libcuda ends the set-up of a context by setting its time slice. */
static void note_context(const NVOS54_PARAMETERS *request)
{
    GS_HOLD(gs_process_lock);
    struct gs_swap_device *device =
        gs_swap_devices_find(gs_objects_find(request->hClient, request->hObject));
    if (device)
        device->has_context = true;
    gs_swap_channels_leave_alone(0);
}

static long schedule(const struct escape *escape)
{
    const NVOS54_PARAMETERS *request = escape->argument;
    gs_gate_enter();
    long result = pass_on(escape);
    gs_swap_channels_note_scheduled();
    if (result == 0 && request->status == NV_OK && request->cmd == NVA06C_CTRL_CMD_SET_TIMESLICE)
        note_context(request);
    gs_gate_leave();
    return result;
}

static bool is_about_memory(const NVOS54_PARAMETERS *request)
{
    GS_HOLD(gs_process_lock);
    return gs_swap_memory_find(request->hClient, request->hObject) != NULL;
}

static long control(const struct escape *escape)
{
    const NVOS54_PARAMETERS *request = escape->argument;
    if (!request->params)
        return pass_on(escape);
    switch (request->cmd) {
    case NV0000_CTRL_CMD_CLIENT_GET_ADDR_SPACE_TYPE: /* libcuda asks before it maps for the CPU */
    case NV0000_CTRL_CMD_CLIENT_SHARE_OBJECT:
    case NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECT_TO_FD:
    case NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECTS_TO_FD:
    case NV00E0_CTRL_CMD_EXPORT_MEM:
    case NV00FD_CTRL_CMD_ATTACH_MEM:
        return keep_named_memory(escape, (struct gs_handles){request->hClient, request->params,
                                                             WORDS(request->paramsSize)});
    case NV503C_CTRL_CMD_REGISTER_VIDMEM:
    case NV503C_CTRL_CMD_UNREGISTER_VIDMEM:
        return register_p2p(escape);
    case NVA06C_CTRL_CMD_GPFIFO_SCHEDULE:
    case NVA06F_CTRL_CMD_GPFIFO_SCHEDULE:
    case NVA06C_CTRL_CMD_SET_TIMESLICE:
    case NV2080_CTRL_CMD_FIFO_DISABLE_CHANNELS:
        return schedule(escape);
    default:
        /* The answer to a control on the object itself may hold only while it stays where it is. */
        return is_about_memory(request)
                   ? keep_named_memory(escape,
                                       (struct gs_handles){request->hClient, &request->hObject, 1})
                   : pass_on(escape);
    }
}

static long free_object(const struct escape *escape, uint32_t client, uint32_t handle)
{
    gs_gate_enter();
    gs_teardown_before_free(client, handle);
    return pass_on_and_leave_gate(escape);
}

long gs_swap_escape(const struct gs_call *call, uint32_t number, void *argument, uint32_t size,
                    gs_escape_handler *next)
{
    const struct escape escape = {call, number, argument, size, next};
    const uint32_t *words = argument;
    const NVOS00_PARAMETERS *free = argument;
    const NVOS32_PARAMETERS *heap = argument;
    const NVOS55_PARAMETERS *dup = argument;
    if (number == NV_ESC_RM_CONTROL && size == sizeof(NVOS54_PARAMETERS))
        return control(&escape);
    if (number == NV_ESC_RM_FREE && size == sizeof *free)
        return free_object(&escape, free->hRoot, free->hObjectOld);
    if (number == NV_ESC_RM_VID_HEAP_CONTROL && size == sizeof *heap &&
        heap->function == NVOS32_FUNCTION_FREE)
        return free_object(&escape, heap->hRoot, heap->data.Free.hMemory);
    if (number == NV_ESC_RM_MAP_MEMORY && size >= sizeof(NVOS33_PARAMETERS))
        return map_for_cpu(&escape);
    if (number == NV_ESC_RM_DUP_OBJECT && size == sizeof *dup)
        return keep_named_memory(&escape,
                                 (struct gs_handles){dup->hClientSrc, &dup->hObjectSrc, 1});
    if (WORDS(size) >= 2 && (number == NV_ESC_RM_SHARE || number == NV_ESC_RM_MAP_MEMORY_DMA ||
                             number == NV_ESC_RM_ALLOC_CONTEXT_DMA2))
        return keep_named_memory(&escape, (struct gs_handles){words[0], words, WORDS(size)});
    if (WORDS(size) >= 2 && number == NV_ESC_EXPORT_TO_DMABUF_FD)
        return keep_named_memory(&escape, (struct gs_handles){words[1], words, WORDS(size)});
    return pass_on(&escape);
}

/* How many bytes at the start of a new object's parameters may name memory. */
static uint32_t bytes_with_handles(uint32_t class_id)
{
    if (gs_in_family(class_id, GS_FAMILY_CHANNEL))
        return offsetof(NV_CHANNEL_ALLOC_PARAMS, userdOffset);
    if (class_id == KEPLER_CHANNEL_GROUP_A)
        return offsetof(NV_CHANNEL_GROUP_ALLOCATION_PARAMETERS, hVASpace);
    return class_id == NV_MEMORY_FABRIC ? GS_FABRIC_MEMORY_HANDLE_OFFSET + sizeof(uint32_t) : 0;
}

uint32_t gs_swap_before_creation(const NVOS05_PARAMETERS *head, const void *params, uint32_t size)
{
    uint32_t bytes = params ? bytes_with_handles(head->hClass) : 0;
    struct gs_handles handles = {head->hRoot, params, WORDS(size ? gs_min(size, bytes) : bytes)};
    if (bytes == 0) /* an object below memory would be freed by a move */
        handles = (struct gs_handles){head->hRoot, &head->hObjectParent, 1};
    /* From the first of these on, swap keeps a record of the device. */
    bool needs_thread = gs_in_family(head->hClass, GS_FAMILY_CHANNEL) ||
                        gs_in_family(head->hClass, GS_FAMILY_USERMODE) ||
                        head->hClass == KEPLER_CHANNEL_GROUP_A;
    if (needs_thread && !gs_swap_thread_start())
        return NV_ERR_NO_MEMORY;
    return gs_stay_and_enter_gate(handles) ? NV_OK : NV_ERR_NO_MEMORY;
}

uint32_t gs_swap_note_creation(struct gs_target created, uint32_t class_id, const void *params,
                               uint32_t size)
{
    GS_HOLD(gs_process_lock);
    struct gs_object *object = gs_objects_find(created.client, created.object);
    bool is_channel = gs_in_family(class_id, GS_FAMILY_CHANNEL);
    if (is_channel || class_id == KEPLER_CHANNEL_GROUP_A || gs_in_family(class_id, GS_FAMILY_COPY))
        gs_swap_devices_note_object(object, created.fd, params, size);
    if (!is_channel)
        return NV_OK;
    /* A channel that we could not pause is refused. */
    struct gs_swap_device *device = gs_swap_devices_get(object, created.fd);
    gs_swap_channels_leave_alone(GS_GROUP_SET_UP_NS);
    return device && gs_swap_channels_add(device, created.object) ? NV_OK : NV_ERR_NO_MEMORY;
}
