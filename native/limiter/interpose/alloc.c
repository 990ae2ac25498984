#include "limiter/interpose/alloc.h"

#include "limiter/memory/memory.h"
#include "limiter/memory/residency.h"
#include "limiter/memory/view.h"
#include "limiter/rm/engines.h"
#include "limiter/rm/lifetime.h"
#include "limiter/rm/nvidia_swap.h"
#include "limiter/rm/process.h"
#include "limiter/swap/allocate.h"
#include "limiter/swap/escapes.h"
#include "limiter/swap/gate.h"
#include "limiter/throttle/channels.h"
#include "limiter/throttle/put_pointers.h"

/* A request to create an object, in any of its three layouts. Points into the program's memory. */
struct creation {
    NVOS05_PARAMETERS *head; /* only its first four fields, which all the layouts share */
    void *params;
    uint32_t params_size;
    uint32_t *status;
};

static bool is_client(uint32_t class_id)
{
    return class_id == NV01_ROOT_CLIENT || class_id == NV01_ROOT || class_id == NV01_ROOT_NON_PRIV;
}

/* Returns the new device's index in the slice, or -1. */
static int gpu_of_new_device(int fd, const struct creation *creation)
{
    /* NV0080_ALLOC_PARAMETERS starts with deviceId. */
    uint32_t instance = creation->params ? *(const uint32_t *)creation->params : 0;
    uint8_t uuid[GS_UUID_BYTES];
    if (!gs_process_attached() || !gs_driver_uuid(fd, creation->head->hRoot, instance, uuid))
        return -1;
    return gs_region_find_gpu(&gs_slice, uuid);
}

/*
 * A compute or graphics object lets the process run on a GPU. It needs a slot to be listed in, and
 * a charge for its managed memory, which can migrate to that GPU from now on.
 */
static uint32_t admit_engine(struct gs_object *engine)
{
    if (!engine || engine->gpu < 0) {
        gs_region_fault(&gs_slice, GS_FAULT_UNKNOWN_GPU);
        return NV_ERR_NO_MEMORY;
    }
    uint32_t kind = gs_engines_kind(engine->class_id);
    if (!gs_slots_acquire(&gs_slice) ||
        (kind == GS_KIND_COMPUTE && !gs_residency_charge_gpu(engine->gpu)))
        return NV_ERR_NO_MEMORY;
    engine->charge.kind = kind;
    gs_engines_count(engine->gpu, kind, 1);
    return NV_OK;
}

/* Adds the new object to the table. Returns the status that the program should see. */
static uint32_t record(struct gs_target created, const struct creation *creation)
{
    const NVOS05_PARAMETERS *head = creation->head;
    int gpu = head->hClass == NV01_DEVICE_0 ? gpu_of_new_device(created.fd, creation) : -1;

    GS_HOLD(gs_process_lock);
    struct gs_object *object = gs_lifetime_record(created, head->hObjectParent, head->hClass);
    if (object && head->hClass == NV01_DEVICE_0)
        object->gpu = gpu;
    return gs_engines_kind(head->hClass) ? admit_engine(object) : NV_OK;
}

/* Creates any object but video memory. If we then refuse it, we free it again. */
static long create(const struct gs_call *call, const struct creation *creation)
{
    const NVOS05_PARAMETERS *head = creation->head;
    long result = gs_forward(call);
    if (result != 0 || *creation->status != NV_OK)
        return result;
    if (is_client(head->hClass)) {
        gs_lifetime_record_client(call->fd, head->hObjectNew);
        return 0;
    }

    struct gs_target created = {call->fd, head->hRoot, head->hObjectNew};
    uint32_t status = record(created, creation);
    if (gs_in_family(head->hClass, GS_FAMILY_CHANNEL))
        gs_put_pointers_note_channel(created, creation->params, creation->params_size);
    if (status == NV_OK && gs_process_swaps())
        status =
            gs_swap_note_creation(created, head->hClass, creation->params, creation->params_size);
    if (status == NV_OK && gs_engines_kind(head->hClass))
        status = gs_channels_add(created);
    if (status != NV_OK) {
        GS_HOLD(gs_process_lock);
        gs_lifetime_undo(created, head->hObjectParent);
        *creation->status = status;
    }
    return 0;
}

/* If gs_swap_before_creation succeeds, it holds the lock of swap/gate.h for this call. */
static long create_in_swapping_slice(const struct gs_call *call, const struct creation *creation)
{
    uint32_t status =
        gs_swap_before_creation(creation->head, creation->params, creation->params_size);
    if (status != NV_OK) {
        *creation->status = status;
        return 0;
    }
    long result = create(call, creation);
    gs_gate_leave();
    return result;
}

long gs_alloc_free(const struct gs_call *call, uint32_t client, uint32_t handle,
                   const uint32_t *status)
{
    gs_mutex_lock(&gs_process_lock);
    const struct gs_object *object = gs_objects_find(client, handle);
    uint64_t serial = object ? object->serial : 0;
    bool affects_channels = object && gs_channels_depend_on(object->class_id);
    gs_mutex_unlock(&gs_process_lock);

    long result =
        affects_channels ? gs_channels_free(call, client, handle, status) : gs_forward(call);
    if (result != 0 || *status != NV_OK || serial == 0)
        return result;

    /* Another thread may have reused the handle by now, and then it removed the old object. */
    GS_HOLD(gs_process_lock);
    object = gs_objects_find(client, handle);
    if (object && object->serial == serial)
        gs_lifetime_forget(client, handle);
    return 0;
}

static long alloc_video_memory(const struct gs_call *call, const struct creation *creation)
{
    /* libcuda passes a size of 0, and the driver then takes the size from the class. */
    NV_MEMORY_ALLOCATION_PARAMS *params = creation->params;
    if (creation->params_size != 0 && creation->params_size < GS_MEMORY_PARAMS_MIN_SIZE)
        return gs_refuse_unknown_layout();
    if (!params)
        return gs_forward(call);
    struct gs_allocation allocation = {
        .client = creation->head->hRoot,
        .parent = creation->head->hObjectParent,
        .attr = params->attr,
        .requested_bytes = params->size,
        .object = &creation->head->hObjectNew,
        .bytes = &params->size,
        .status = creation->status,
    };
    if (!gs_process_swaps())
        return gs_memory_allocate(call, &allocation);
    bool has_known_size =
        creation->params_size == 0 || creation->params_size == GS_MEMORY_PARAMS_SIZE;
    return gs_swap_allocate(call, &allocation, has_known_size ? params : NULL);
}

long gs_alloc_object(const struct gs_call *call, uint32_t escape, void *argument, uint32_t size)
{
    struct creation creation = {.head = argument};
    bool serialized = false;
    if (escape == NV_ESC_RM_ALLOC && size == sizeof(NVOS64_PARAMETERS)) {
        NVOS64_PARAMETERS *form = argument;
        creation.params = form->pAllocParms;
        creation.status = &form->status;
        creation.params_size = form->paramsSize;
        serialized = form->flags & NVOS64_FLAGS_FINN_SERIALIZED;
    } else if (escape == NV_ESC_RM_ALLOC && size == sizeof(NVOS21_PARAMETERS)) {
        NVOS21_PARAMETERS *form = argument;
        creation.params = form->pAllocParms;
        creation.status = &form->status;
        creation.params_size = form->paramsSize;
    } else if (escape == NV_ESC_RM_ALLOC_OBJECT && size == sizeof(NVOS05_PARAMETERS)) {
        creation.status = &((NVOS05_PARAMETERS *)argument)->status;
    } else {
        return gs_refuse_unknown_layout();
    }

    uint32_t class_id = creation.head->hClass;
    if (serialized && (class_id == NV01_MEMORY_LOCAL_USER || class_id == NV01_DEVICE_0))
        return gs_refuse_unknown_layout();
    if (class_id == NV01_MEMORY_LOCAL_USER)
        return alloc_video_memory(call, &creation);
    return gs_process_swaps() ? create_in_swapping_slice(call, &creation) : create(call, &creation);
}

/* hMemory and flags are at the same offsets in all three functions that allocate. */
static long heap_alloc(const struct gs_call *call, NVOS32_PARAMETERS *request, uint32_t attr,
                       uint64_t *bytes, uint64_t requested_bytes)
{
    if ((request->data.AllocSize.flags & NVOS32_ALLOC_FLAGS_VIRTUAL) ||
        NVOS32_ATTR_LOCATION(attr) != NVOS32_ATTR_LOCATION_VIDMEM)
        return gs_forward(call);
    struct gs_allocation allocation = {
        .client = request->hRoot,
        .parent = request->hObjectParent,
        .attr = attr,
        .requested_bytes = requested_bytes,
        .object = &request->data.AllocSize.hMemory,
        .bytes = bytes,
        .status = &request->status,
    };
    return gs_process_swaps() ? gs_swap_allocate(call, &allocation, NULL)
                              : gs_memory_allocate(call, &allocation);
}

long gs_alloc_heap(const struct gs_call *call, NVOS32_PARAMETERS *request)
{
    __auto_type data = &request->data;
    switch (request->function) {
    case NVOS32_FUNCTION_ALLOC_SIZE:
        return heap_alloc(call, request, data->AllocSize.attr, &data->AllocSize.size,
                          data->AllocSize.size);
    case NVOS32_FUNCTION_ALLOC_SIZE_RANGE:
        return heap_alloc(call, request, data->AllocSizeRange.attr, &data->AllocSizeRange.size,
                          data->AllocSizeRange.size);
    case NVOS32_FUNCTION_ALLOC_TILED_PITCH_HEIGHT:
        return heap_alloc(
            call, request, data->AllocTiledPitchHeight.attr, &data->AllocTiledPitchHeight.size,
            (uint64_t)data->AllocTiledPitchHeight.height * data->AllocTiledPitchHeight.pitch);
    case NVOS32_FUNCTION_FREE:
        return gs_alloc_free(call, request->hRoot, data->Free.hMemory, &request->status);
    case NVOS32_FUNCTION_INFO:
        return gs_view_heap(call, request);
    default:
        return gs_forward(call);
    }
}
