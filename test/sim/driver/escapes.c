/* The escapes of the control device, and the requests of the UVM device. */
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
    struct memory_params params;
    size_t bytes = offsetof(struct memory_params, unused);
    if (!copy_in(call, &params, head->params, bytes))
        return ST_INVALID_ADDRESS;
    uint32_t status =
        allocate_memory(parent, &head->handle, head->class_id, params.attr, &params.size);
    params.limit = params.size - 1;
    if (!status)
        copy_out(call, head->params, &params, bytes);
    return status;
}

static bool may_compute(const struct object *parent)
{
    const struct gpu *gpu = parent->gpu;
    const struct process *other;
    if (!gpu || gpu->compute_rules != RULES_ONE_PROCESS)
        return gpu && gpu->compute_rules != RULES_PROHIBITED;
    LIST_FOREACH(other, &processes, link)
    if (other != parent->process && other->on[gpu - gpus].compute_objects)
        return false;
    return true;
}

static uint32_t alloc_below(const struct call *call, struct object *parent, struct alloc_head *head)
{
    struct object *made;
    struct device_params device;
    struct group_params group;
    uint32_t status;
    switch (head->class_id) {
    case CLASS_VIDEO_MEMORY:
    case CLASS_HOST_MEMORY:
    case CLASS_VIRTUAL_MEMORY:
        return alloc_memory_class(call, parent, head);
    case CLASS_DEVICE:
        if (!copy_in(call, &device, head->params, sizeof device))
            return ST_INVALID_ADDRESS;
        return create_object(parent, &head->handle, CLASS_DEVICE,
                             gpu_with_device_id(device.device_id), &made);
    case CLASS_GROUP:
        if (!copy_in(call, &group, head->params, sizeof group))
            return ST_INVALID_ADDRESS;
        status = create_object(parent, &head->handle, CLASS_GROUP, parent->gpu, &made);
        if (!status)
            add_group(made, group.engine);
        return status;
    default:
        if (head->class_id == CLASS_CHANNEL && !parent->group)
            return ST_INVALID_PARENT;
        if (head->class_id == CLASS_COMPUTE && !may_compute(parent))
            return ST_IN_USE;
        return create_object(parent, &head->handle, head->class_id, parent->gpu, &made);
    }
}

static uint32_t alloc(const struct call *call, void *arguments)
{
    struct alloc_head *head = arguments;
    struct object *parent;
    if (head->class_id == CLASS_CLIENT || head->class_id <= CLASS_ROOT_UNPRIVILEGED)
        return create_client(call, &head->handle);
    if (head->class_id == CLASS_VIDEO_MEMORY || head->class_id == CLASS_COMPUTE)
        sweep_closed_files();
    uint32_t status = find_own(call, head->client, head->parent, &parent);
    return status ? status : alloc_below(call, parent, head);
}

/* With the class of video memory, this only describes the whole card. */
static uint32_t alloc_memory(const struct call *call, void *arguments)
{
    struct alloc_memory_call *request = arguments;
    struct object *parent, *made;
    uint32_t status = find_own(call, request->client, request->parent, &parent);
    if (status)
        return status;
    uint64_t bytes = request->limit + 1;
    if (request->class_id != CLASS_VIDEO_MEMORY)
        return allocate_memory(parent, &request->handle, request->class_id, 0, &bytes);
    status = create_object(parent, &request->handle, request->class_id, parent->gpu, &made);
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
    const struct free_call *request = arguments;
    return free_handle(call, request->client, request->handle);
}

static uint32_t heap_alloc(struct object *parent, struct heap_call *request, uint32_t attr,
                           uint64_t *bytes)
{
    uint32_t flags = request->plain.flags; /* in the same place for every function */
    uint32_t class_id = flags & FLAG_VIRTUAL   ? CLASS_VIRTUAL_MEMORY
                        : attr & ATTR_ANYWHERE ? CLASS_HOST_MEMORY
                                               : CLASS_VIDEO_MEMORY;
    if (!(flags & FLAG_HANDLE_PROVIDED))
        request->handle = 0;
    return allocate_memory(parent, &request->handle, class_id, attr, bytes);
}

static uint32_t heap(const struct call *call, void *arguments)
{
    struct heap_call *request = arguments;
    struct object *parent;
    sweep_closed_files();
    uint32_t status = find_own(call, request->client, request->parent, &parent);
    if (status || !parent->gpu)
        return status ? status : ST_INVALID_PARENT;
    switch (request->function) {
    case HEAP_ALLOC:
        return heap_alloc(parent, request, request->plain.attr, &request->plain.size);
    case HEAP_ALLOC_RANGE:
        return heap_alloc(parent, request, request->range.attr, &request->range.size);
    case HEAP_ALLOC_TILED:
        request->tiled.size = (uint64_t)request->tiled.height * request->tiled.pitch;
        return heap_alloc(parent, request, request->tiled.attr, &request->tiled.size);
    case HEAP_FREE:
        if (!(request->free_flags & FREE_BY_HANDLE))
            return ST_INVALID_ARGUMENT;
        return free_handle(call, request->client, request->handle);
    case HEAP_INFO:
        request->total = parent->gpu->usable_bytes;
        request->free = free_bytes(parent->gpu);
        return ST_OK;
    default:
        return ST_INVALID_ARGUMENT;
    }
}

static uint32_t card_info(const struct call *call, void *arguments)
{
    (void)call;
    struct card_info *cards = memset(arguments, 0, MAX_GPUS * sizeof *cards);
    for (const struct gpu *gpu = gpus; gpu < gpus + gpu_count; gpu++)
        cards[gpu->probe_order] = (struct card_info){.valid = 1,
                                                     .bus = (uint8_t)gpu->bus,
                                                     .vendor = 0x10de,
                                                     .device = 0x2330,
                                                     .gpu_id = gpu->gpu_id,
                                                     .minor = gpu->minor};
    return ST_OK;
}

static uint32_t version(const struct call *call, void *arguments)
{
    (void)call;
    struct version_call *request = arguments;
    request->recognized = 1;
    memcpy(request->version, settings.version, sizeof request->version);
    return ST_OK;
}

static uint32_t control(const struct call *call, void *arguments)
{
    return run_control(call, arguments);
}

static uint32_t dup_escape(const struct call *call, void *arguments)
{
    return duplicate(call, arguments);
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
    {ESC_ALLOC, SHAPE(short_alloc_call), alloc},
    {ESC_ALLOC, SHAPE(alloc_call), alloc},
    {ESC_ALLOC_MEMORY, SHAPE(alloc_memory_call), alloc_memory},
    {ESC_FREE, SHAPE(free_call), free_escape},
    {ESC_CONTROL, SHAPE(control_call), control},
    {ESC_DUP, SHAPE(dup_call), dup_escape},
    {ESC_HEAP, SHAPE(heap_call), heap},
    {ESC_CARD_INFO, MAX_GPUS * sizeof(struct card_info), NO_STATUS, card_info},
    {ESC_VERSION, sizeof(struct version_call), NO_STATUS, version},
    {ESC_SIM_DOORBELL, SHAPE(doorbell_call), doorbell},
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
    if (!match)
        return EINVAL;
    uint32_t status = forced_status ? forced_status : match->run(call, arguments);
    if (match->status_offset != NO_STATUS)
        memcpy((char *)arguments + match->status_offset, &status, sizeof status);
    return 0;
}

/* What a fault can single out within an escape: the class, the command or the function. */
uint32_t selector_of(uint32_t escape, const void *arguments)
{
    switch (escape) {
    case ESC_ALLOC:
        return ((const struct alloc_head *)arguments)->class_id;
    case ESC_CONTROL:
        return ((const struct control_call *)arguments)->command;
    case ESC_HEAP:
        return ((const struct heap_call *)arguments)->function;
    default:
        return 0;
    }
}

static int write_status(const struct call *call, size_t offset, uint32_t status)
{
    return copy_out(call, call->address + offset, &status, sizeof status) ? 0 : EFAULT;
}

int run_uvm(const struct call *call, uint32_t forced_status)
{
    struct uvm_initialize initialize;
    struct process *process;
    switch (call->request) {
    case UVM_INITIALIZE:
        process = process_of(call->thread);
        if (!process || !copy_in(call, &initialize, call->address, sizeof initialize))
            return EFAULT;
        process->hmm = !(initialize.flags & UVM_DISABLE_HMM);
        return write_status(call, offsetof(struct uvm_initialize, status), forced_status);
    case UVM_VALIDATE_RANGE:
        return write_status(call, offsetof(struct uvm_range, status), forced_status);
    case UVM_SEMAPHORE_POOL:
    case UVM_DEINITIALIZE:
        return 0;
    default:
        return ENOSYS;
    }
}
