/* The table of controls, and those that describe a GPU or its memory. */
#include "driver.h"

#include <stdlib.h>
#include <string.h>

#define ANY_SIZE 0
#define ANY_MEMORY UINT32_MAX

static const struct gpu *gpu_with_id(uint32_t gpu_id)
{
    for (unsigned i = 0; i < gpu_count; i++)
        if (gpus[i].gpu_id == gpu_id)
            return &gpus[i];
    return NULL;
}

static uint32_t list_ids(const struct control *control)
{
    uint32_t *ids = control->params;
    if (control->bytes < MAX_GPUS * sizeof *ids)
        return ST_INVALID_STRUCT;
    memset(ids, 0xff, control->bytes);
    for (unsigned i = 0; i < gpu_count; i++)
        ids[gpus[i].probe_order] = gpus[i].gpu_id;
    return ST_OK;
}

static uint32_t describe_id(const struct control *control)
{
    struct id_info *info = control->params;
    const struct gpu *gpu = gpu_with_id(info->gpu_id);
    if (!gpu)
        return ST_INVALID_ARGUMENT;
    info->device_id = gpu->device_id;
    return ST_OK;
}

/* Returns the length. */
static uint32_t write_uuid(const struct gpu *gpu, uint32_t flags, char *out)
{
    if (!(flags & UUID_AS_BYTES)) {
        memcpy(out, gpu->uuid, sizeof gpu->uuid);
        return sizeof gpu->uuid;
    }
    uint32_t length = 0;
    for (const char *digits = gpu->uuid + strlen("GPU"); *digits; digits += 2) {
        digits += *digits == '-';
        out[length++] = (char)strtoul((char[]){digits[0], digits[1], '\0'}, NULL, 16);
    }
    return length;
}

static uint32_t uuid_of_id(const struct control *control)
{
    struct uuid_of_id *params = control->params;
    const struct gpu *gpu = gpu_with_id(params->gpu_id);
    if (!gpu)
        return ST_NOT_FOUND;
    params->length = write_uuid(gpu, params->flags, params->uuid);
    return ST_OK;
}

static uint32_t uuid_of_subdevice(const struct control *control)
{
    struct gid_info *params = control->params;
    params->length = write_uuid(control->object->gpu, params->flags, params->uuid);
    return ST_OK;
}

static uint32_t name_of_gpu(const struct control *control)
{
    struct name_info *params = control->params;
    memcpy(params->name, control->object->gpu->name, sizeof gpus->name);
    return ST_OK;
}

static uint32_t compute_rules(const struct control *control)
{
    *(uint32_t *)control->params = control->object->gpu->compute_rules;
    return ST_OK;
}

static uint32_t address_space(const struct control *control)
{
    struct address_space *params = control->params;
    const struct object *object = find_object(control->object->handle, params->handle);
    if (!object || !object->memory)
        return ST_INVALID_HANDLE;
    params->type = object->memory->gpu ? 2 : 1;
    return ST_OK;
}

static uint64_t fact_of_memory(const struct memory *memory, uint32_t index)
{
    switch (index) {
    case SURFACE_SIZE_LOW:
        return memory->bytes;
    case SURFACE_SIZE_HIGH:
        return memory->bytes >> 32;
    case SURFACE_PAGES:
        return memory->bytes / 4096;
    case SURFACE_ADDRESS_SPACE:
        return memory->gpu ? 2 : 1;
    default:
        return 0;
    }
}

static uint64_t fact_of_gpu(const struct gpu *gpu, uint32_t index)
{
    switch (index) {
    case FB_RAM_KIB:
    case FB_TOTAL_RAM_KIB:
        return gpu->total_bytes / 1024;
    case FB_HEAP_KIB:
    case FB_USABLE_KIB:
        return gpu->usable_bytes / 1024;
    case FB_FREE_KIB:
        return free_bytes(gpu) / 1024;
    case FB_BUS_WIDTH:
        return 5120;
    case GPU_MIG_MODE:
        return gpu->mig ? 1 : 2;
    default:
        return 0;
    }
}

static void fill_facts(const struct object *object, struct info_entry *entries, uint32_t count)
{
    for (struct info_entry *entry = entries; entry < entries + count; entry++)
        entry->value = (uint32_t)(object->memory ? fact_of_memory(object->memory, entry->index)
                                                 : fact_of_gpu(object->gpu, entry->index));
}

static uint32_t facts_in_place(const struct control *control)
{
    struct info_list *list = control->params;
    if (control->bytes < sizeof list->count + list->count * sizeof *list->entries)
        return ST_INVALID_ARGUMENT;
    fill_facts(control->object, list->entries, list->count);
    return ST_OK;
}

static uint32_t memory_facts_in_place(const struct control *control)
{
    bool is_this_release = control->bytes == fb_info_list_bytes(settings.version);
    return is_this_release ? facts_in_place(control) : ST_INVALID_STRUCT;
}

static uint32_t facts_by_pointer(const struct control *control)
{
    const struct info_pointer *params = control->params;
    struct info_list list;
    size_t bytes = params->count * sizeof *list.entries;
    if (bytes > sizeof list.entries ||
        !copy_in(control->call, list.entries, params->entries, bytes))
        return ST_INVALID_ARGUMENT;
    fill_facts(control->object, list.entries, params->count);
    return copy_out(control->call, params->entries, list.entries, bytes) ? ST_OK
                                                                         : ST_INVALID_ADDRESS;
}

/* As measured: the real driver reports success, and goes on scheduling the group. */
static uint32_t ignore(const struct control *control)
{
    (void)control;
    return ST_OK;
}

static const struct known_control {
    uint32_t command, class_id;
    size_t bytes;
    uint32_t (*run)(const struct control *control);
} known[] = {
    {CTRL_ATTACHED_IDS, CLASS_CLIENT, ANY_SIZE, list_ids},
    {CTRL_PROBED_IDS, CLASS_CLIENT, ANY_SIZE, list_ids},
    {CTRL_ID_INFO, CLASS_CLIENT, 40, describe_id},
    {CTRL_ID_INFO_V2, CLASS_CLIENT, sizeof(struct id_info), describe_id},
    {CTRL_UUID_OF_ID, CLASS_CLIENT, sizeof(struct uuid_of_id), uuid_of_id},
    {CTRL_ADDRESS_SPACE, CLASS_CLIENT, sizeof(struct address_space), address_space},
    {CTRL_EXPORT_ONE, CLASS_CLIENT, sizeof(struct export_one), export_one},
    {CTRL_IMPORT_ONE, CLASS_CLIENT, sizeof(struct import_one), import_one},
    {CTRL_EXPORT_MANY, CLASS_CLIENT, sizeof(struct export_many), export_many},
    {CTRL_IMPORT_MANY, CLASS_CLIENT, sizeof(struct import_many), import_many},
    {CTRL_SURFACE_INFO, ANY_MEMORY, sizeof(struct info_pointer), facts_by_pointer},
    {CTRL_GPU_INFO, CLASS_SUBDEVICE, ANY_SIZE, facts_in_place},
    {CTRL_NAME, CLASS_SUBDEVICE, sizeof(struct name_info), name_of_gpu},
    {CTRL_COMPUTE_RULES, CLASS_SUBDEVICE, sizeof(uint32_t), compute_rules},
    {CTRL_GID, CLASS_SUBDEVICE, sizeof(struct gid_info), uuid_of_subdevice},
    {CTRL_PIDS, CLASS_SUBDEVICE, sizeof(struct pid_list), list_pids},
    {CTRL_PID_INFO, CLASS_SUBDEVICE, sizeof(struct pid_info_list), describe_pids},
    {CTRL_FB_INFO, CLASS_SUBDEVICE, sizeof(struct info_pointer), facts_by_pointer},
    {CTRL_FB_INFO_V2, CLASS_SUBDEVICE, ANY_SIZE, memory_facts_in_place},
    {CTRL_DISABLE_CHANNELS, CLASS_SUBDEVICE, sizeof(struct disable_channels), disable_channels},
    {CTRL_SWITCH_COUNTS, CLASS_SUBDEVICE, sizeof(struct switch_counts), count_switches},
    {CTRL_SAMPLES, CLASS_SUBDEVICE, sizeof(struct sample_ring), read_samples},
    {CTRL_SCHEDULE, CLASS_GROUP, ANY_SIZE, ignore},
    {CTRL_SET_TIMESLICE, CLASS_GROUP, sizeof(uint64_t), set_timeslice},
    {CTRL_GET_TIMESLICE, CLASS_GROUP, sizeof(uint64_t), get_timeslice},
    {CTRL_CHANNEL_STATE, CLASS_CHANNEL, sizeof(uint32_t), channel_state},
};

static const struct known_control *look_up(uint32_t command, const struct object *object)
{
    for (const struct known_control *entry = known; entry < known + COUNT_OF(known); entry++)
        if (entry->command == command &&
            (entry->class_id == ANY_MEMORY ? !!object->memory
                                           : entry->class_id == object->class_id))
            return entry;
    return NULL;
}

uint32_t run_control(const struct call *call, const struct control_call *request)
{
    static struct sample_ring largest_params;
    struct control control = {call, NULL, &largest_params, request->params_size};
    sweep_closed_files();
    uint32_t status = find_own(call, request->client, request->handle, &control.object);
    if (status)
        return status;
    const struct known_control *entry = look_up(request->command, control.object);
    if (!entry)
        return ST_NOT_SUPPORTED;
    if (control.bytes > sizeof largest_params || (entry->bytes && entry->bytes != control.bytes))
        return ST_INVALID_STRUCT;
    if (!copy_in(call, control.params, request->params, control.bytes))
        return ST_INVALID_ADDRESS;
    status = entry->run(&control);
    return status || copy_out(call, request->params, control.params, control.bytes)
               ? status
               : ST_INVALID_ADDRESS;
}
