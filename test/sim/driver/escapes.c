/* The escapes of the control device and of a GPU's node. */
#include "driver.h"

#include <errno.h>
#include <string.h>

#define NO_STATUS SIZE_MAX

static struct gpu *gpu_with_device_id(uint32_t device_id)
{
    for (unsigned i = 0; i < gpu_count; i++)
        if (gpus[i].device_id == device_id)
            return &gpus[i];
    return NULL;
}

static uint32_t alloc_memory_class(const struct call *call, struct object *parent,
                                   struct alloc_head *head)
{
    struct NV_MEMORY_ALLOCATION_PARAMS params;
    size_t bytes = offsetof(struct NV_MEMORY_ALLOCATION_PARAMS, unused);
    if (!copy_in(call, &params, head->pAllocParms, bytes))
        return NV_ERR_INVALID_ADDRESS;
    uint32_t status =
        allocate_memory(parent, &head->hObjectNew, head->hClass, params.attr, &params.size);
    params.limit = params.size - 1;
    if (!status)
        copy_out(call, head->pAllocParms, &params, bytes);
    return status;
}

static bool may_compute(const struct object *parent)
{
    const struct gpu *gpu = parent->gpu;
    const struct process *other;
    if (!gpu || gpu->compute_rules != NV2080_CTRL_GPU_COMPUTE_MODE_RULES_EXCLUSIVE_COMPUTE_PROCESS)
        return gpu && gpu->compute_rules != NV2080_CTRL_GPU_COMPUTE_MODE_RULES_COMPUTE_PROHIBITED;
    LIST_FOREACH(other, &processes, link)
    if (other != parent->process && other->on[gpu - gpus].compute_objects)
        return false;
    return true;
}

static uint32_t alloc_below(const struct call *call, struct object *parent, struct alloc_head *head)
{
    struct object *made;
    struct NV0080_ALLOC_PARAMETERS device;
    struct NV_CHANNEL_GROUP_ALLOCATION_PARAMETERS group;
    uint32_t status;
    switch (head->hClass) {
    case NV01_MEMORY_LOCAL_USER:
    case NV01_MEMORY_SYSTEM:
    case NV50_MEMORY_VIRTUAL:
        return alloc_memory_class(call, parent, head);
    case NV01_DEVICE_0:
        if (!copy_in(call, &device, head->pAllocParms, sizeof device))
            return NV_ERR_INVALID_ADDRESS;
        return create_object(parent, &head->hObjectNew, NV01_DEVICE_0,
                             gpu_with_device_id(device.deviceId), &made);
    case KEPLER_CHANNEL_GROUP_A:
        if (!copy_in(call, &group, head->pAllocParms, sizeof group))
            return NV_ERR_INVALID_ADDRESS;
        if (group.hVASpace && !find_object(head->hRoot, group.hVASpace))
            return NV_ERR_INVALID_OBJECT_HANDLE;
        status =
            create_object(parent, &head->hObjectNew, KEPLER_CHANNEL_GROUP_A, parent->gpu, &made);
        if (!status)
            add_group(made, group.engineType);
        return status;
    case HOPPER_CHANNEL_GPFIFO_A:
        return create_channel(call, parent, head);
    case HOPPER_DMA_COPY_A:
        return check_copy_object(call, parent, head)
                   ?: create_object(parent, &head->hObjectNew, head->hClass, parent->gpu, &made);
    default:
        if (head->hClass == HOPPER_COMPUTE_A && !may_compute(parent))
            return NV_ERR_STATE_IN_USE;
        return create_object(parent, &head->hObjectNew, head->hClass, parent->gpu, &made);
    }
}

static uint32_t alloc(const struct call *call, void *arguments)
{
    struct alloc_head *head = arguments;
    struct object *parent;
    if (head->hClass == NV01_ROOT_CLIENT || head->hClass <= NV01_ROOT_NON_PRIV)
        return create_client(call, &head->hObjectNew);
    if (head->hClass == NV01_MEMORY_LOCAL_USER || head->hClass == HOPPER_COMPUTE_A)
        sweep_closed_files();
    uint32_t status = find_own(call, head->hRoot, head->hObjectParent, &parent);
    return status ? status : alloc_below(call, parent, head);
}

/* With the class of video memory, this only describes the whole card. */
static uint32_t alloc_memory(const struct call *call, void *arguments)
{
    struct nv_ioctl_nvos02_parameters_with_fd *request = arguments;
    struct object *parent, *made;
    struct call registered = *call;
    registered.file = file_numbered(call->file->control);
    uint32_t status = find_own(&registered, request->hRoot, request->hObjectParent, &parent);
    if (status)
        return status;
    if (request->hClass == NV01_MEMORY_SYSTEM_OS_DESCRIPTOR)
        return pin_for_gpu(parent, request);
    uint64_t bytes = request->limit + 1;
    if (request->hClass != NV01_MEMORY_LOCAL_USER)
        return allocate_memory(parent, &request->hObjectNew, request->hClass, 0, &bytes);
    status = create_object(parent, &request->hObjectNew, request->hClass, parent->gpu, &made);
    if (!status)
        request->limit = made->gpu->total_bytes - 1;
    return status;
}

static uint32_t free_handle(const struct call *call, uint32_t client, uint32_t handle)
{
    struct object *object;
    uint32_t status = find_own(call, client, handle, &object);
    if (!status)
        free_object(object);
    return status;
}

static uint32_t free_escape(const struct call *call, void *arguments)
{
    const struct NVOS00_PARAMETERS *request = arguments;
    return free_handle(call, request->hRoot, request->hObjectOld);
}

static uint32_t heap_alloc(struct object *parent, struct NVOS32_PARAMETERS *request, uint32_t attr,
                           uint64_t *bytes)
{
    uint32_t flags = request->AllocSize.flags; /* in the same place for every function */
    uint32_t class_id = flags & NVOS32_ALLOC_FLAGS_VIRTUAL ? NV50_MEMORY_VIRTUAL
                        : attr & ATTR_ANYWHERE             ? NV01_MEMORY_SYSTEM
                                                           : NV01_MEMORY_LOCAL_USER;
    if (!(flags & NVOS32_ALLOC_FLAGS_MEMORY_HANDLE_PROVIDED))
        request->hMemory = 0;
    return allocate_memory(parent, &request->hMemory, class_id, attr, bytes);
}

static uint32_t heap(const struct call *call, void *arguments)
{
    struct NVOS32_PARAMETERS *request = arguments;
    struct object *parent;
    sweep_closed_files();
    uint32_t status = find_own(call, request->hRoot, request->hObjectParent, &parent);
    if (status || !parent->gpu)
        return status ? status : NV_ERR_INVALID_OBJECT_PARENT;
    switch (request->function) {
    case NVOS32_FUNCTION_ALLOC_SIZE:
        return heap_alloc(parent, request, request->AllocSize.attr, &request->AllocSize.size);
    case NVOS32_FUNCTION_ALLOC_SIZE_RANGE:
        return heap_alloc(parent, request, request->AllocSizeRange.attr,
                          &request->AllocSizeRange.size);
    case NVOS32_FUNCTION_ALLOC_TILED_PITCH_HEIGHT:
        request->AllocTiledPitchHeight.size =
            (uint64_t)request->AllocTiledPitchHeight.height * request->AllocTiledPitchHeight.pitch;
        return heap_alloc(parent, request, request->AllocTiledPitchHeight.attr,
                          &request->AllocTiledPitchHeight.size);
    case NVOS32_FUNCTION_FREE:
        if (!(request->free_flags & NVOS32_FREE_FLAGS_MEMORY_HANDLE_PROVIDED))
            return NV_ERR_INVALID_ARGUMENT;
        return free_handle(call, request->hRoot, request->hMemory);
    case NVOS32_FUNCTION_INFO:
        request->total = parent->gpu->usable_bytes;
        request->free = free_bytes(parent->gpu);
        return NV_OK;
    default:
        return NV_ERR_INVALID_ARGUMENT;
    }
}

static uint32_t card_info(const struct call *call, void *arguments)
{
    (void)call;
    struct nv_ioctl_card_info_t *cards = memset(arguments, 0, MAX_GPUS * sizeof *cards);
    for (const struct gpu *gpu = gpus; gpu < gpus + gpu_count; gpu++)
        cards[gpu->probe_order] = (struct nv_ioctl_card_info_t){.valid = 1,
                                                                .bus = (uint8_t)gpu->bus,
                                                                .vendor = 0x10de,
                                                                .device = 0x2330,
                                                                .gpu_id = gpu->gpu_id,
                                                                .minor_number = gpu->minor};
    return NV_OK;
}

static uint32_t version(const struct call *call, void *arguments)
{
    (void)call;
    struct nv_ioctl_rm_api_version_t *request = arguments;
    request->reply = 1;
    memcpy(request->versionString, settings.version, sizeof request->versionString);
    return NV_OK;
}

static uint32_t control(const struct call *call, void *arguments)
{
    return run_control(call, arguments);
}

static uint32_t dup_escape(const struct call *call, void *arguments)
{
    return duplicate(call, arguments);
}

/* These two calls about a CPU mapping start with the same handles. */
static uint32_t map_escape(const struct call *call, void *arguments)
{
    const struct NVOS34_PARAMETERS *request = arguments;
    struct object *memory;
    return find_own(call, request->hClient, request->hMemory, &memory);
}

static uint32_t doorbell(const struct call *call, void *arguments)
{
    return ring_doorbell(call, arguments);
}

#define SHAPE(name) sizeof(struct name), offsetof(struct name, status)

static const struct known_escape {
    uint32_t escape;
    size_t bytes, status_offset;
    uint32_t (*run)(const struct call *call, void *arguments);
} known[] = {
    {NV_ESC_RM_ALLOC, SHAPE(NVOS21_PARAMETERS), alloc},
    {NV_ESC_RM_ALLOC, SHAPE(NVOS64_PARAMETERS), alloc},
    {NV_ESC_RM_ALLOC_MEMORY, SHAPE(nv_ioctl_nvos02_parameters_with_fd), alloc_memory},
    {NV_ESC_RM_FREE, SHAPE(NVOS00_PARAMETERS), free_escape},
    {NV_ESC_RM_CONTROL, SHAPE(NVOS54_PARAMETERS), control},
    {NV_ESC_RM_DUP_OBJECT, SHAPE(NVOS55_PARAMETERS), dup_escape},
    {NV_ESC_RM_SHARE, SHAPE(NVOS57_PARAMETERS), share},
    {NV_ESC_REGISTER_FD, sizeof(int32_t), NO_STATUS, register_descriptor},
    {NV_ESC_RM_VID_HEAP_CONTROL, SHAPE(NVOS32_PARAMETERS), heap},
    {NV_ESC_RM_MAP_MEMORY, SHAPE(nv_ioctl_nvos33_parameters_with_fd), map_for_cpu},
    {NV_ESC_RM_UNMAP_MEMORY, SHAPE(NVOS34_PARAMETERS), map_escape},
    {NV_ESC_RM_UPDATE_DEVICE_MAPPING_INFO, SHAPE(NVOS56_PARAMETERS), map_escape},
    {NV_ESC_CARD_INFO, MAX_GPUS * sizeof(struct nv_ioctl_card_info_t), NO_STATUS, card_info},
    {NV_ESC_CHECK_VERSION_STR, sizeof(struct nv_ioctl_rm_api_version_t), NO_STATUS, version},
    {SIM_ESC_DOORBELL, SHAPE(doorbell_call), doorbell},
};

/* Returns an errno. As in the real driver, most failures are a status in the arguments instead. */
int run_escape(const struct call *call, uint32_t escape, void *arguments, size_t bytes,
               uint32_t forced_status)
{
    const struct known_escape *match = NULL;
    for (const struct known_escape *entry = known; entry < known + COUNT_OF(known); entry++)
        if (entry->escape == escape &&
            (entry->bytes == bytes || (settings.longer_calls && entry->bytes < bytes)))
            match = entry;
    bool is_for_gpu_node = escape == NV_ESC_REGISTER_FD || escape == NV_ESC_RM_ALLOC_MEMORY;
    if (!match || is_for_gpu_node != (call->file->device == DEVICE_GPU))
        return EINVAL;
    uint32_t status = forced_status ? forced_status : match->run(call, arguments);
    if (match->status_offset == NO_STATUS)
        return status ? EINVAL : 0;
    memcpy((char *)arguments + match->status_offset, &status, sizeof status);
    return 0;
}

/* What an injected fault can match within an escape: the class, the command or the function. */
uint32_t selector_of(uint32_t escape, const void *arguments)
{
    switch (escape) {
    case NV_ESC_RM_ALLOC:
        return ((const struct alloc_head *)arguments)->hClass;
    case NV_ESC_RM_ALLOC_MEMORY:
        return ((const struct nv_ioctl_nvos02_parameters_with_fd *)arguments)->hClass;
    case NV_ESC_RM_CONTROL:
        return ((const struct NVOS54_PARAMETERS *)arguments)->cmd;
    case NV_ESC_RM_VID_HEAP_CONTROL:
        return ((const struct NVOS32_PARAMETERS *)arguments)->function;
    default:
        return 0;
    }
}
