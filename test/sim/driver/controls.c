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
        return NV_ERR_INVALID_PARAM_STRUCT;
    memset(ids, 0xff, control->bytes);
    for (unsigned i = 0; i < gpu_count; i++)
        ids[gpus[i].probe_order] = gpus[i].gpu_id;
    return NV_OK;
}

static uint32_t describe_id(const struct control *control)
{
    struct NV0000_CTRL_GPU_GET_ID_INFO_V2_PARAMS *info = control->params;
    const struct gpu *gpu = gpu_with_id(info->gpuId);
    if (!gpu)
        return NV_ERR_INVALID_ARGUMENT;
    info->deviceInstance = gpu->device_id;
    return NV_OK;
}

/* Returns the length. */
static uint32_t write_uuid(const struct gpu *gpu, uint32_t flags, char *out)
{
    if (!(flags & NV0000_CTRL_CMD_GPU_GET_UUID_FROM_GPU_ID_FLAGS_FORMAT_BINARY)) {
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

struct gpu *gpu_with_uuid(const uint8_t uuid[16])
{
    for (struct gpu *gpu = gpus; gpu < gpus + gpu_count; gpu++) {
        char own[sizeof gpu->uuid];
        write_uuid(gpu, NV0000_CTRL_CMD_GPU_GET_UUID_FROM_GPU_ID_FLAGS_FORMAT_BINARY, own);
        if (memcmp(own, uuid, 16) == 0)
            return gpu;
    }
    return NULL;
}

static uint32_t uuid_of_id(const struct control *control)
{
    struct NV0000_CTRL_GPU_GET_UUID_FROM_GPU_ID_PARAMS *params = control->params;
    const struct gpu *gpu = gpu_with_id(params->gpuId);
    if (!gpu)
        return NV_ERR_OBJECT_NOT_FOUND;
    params->uuidStrLen = write_uuid(gpu, params->flags, params->gpuUuid);
    return NV_OK;
}

static uint32_t uuid_of_subdevice(const struct control *control)
{
    struct NV2080_CTRL_GPU_GET_GID_INFO_PARAMS *params = control->params;
    params->length = write_uuid(control->object->gpu, params->flags, params->data);
    return NV_OK;
}

static uint32_t name_of_gpu(const struct control *control)
{
    struct NV2080_CTRL_GPU_GET_NAME_STRING_PARAMS *params = control->params;
    memcpy(params->gpuNameString, control->object->gpu->name, sizeof gpus->name);
    return NV_OK;
}

static uint32_t compute_rules(const struct control *control)
{
    *(uint32_t *)control->params = control->object->gpu->compute_rules;
    return NV_OK;
}

static uint32_t address_space(const struct control *control)
{
    struct NV0000_CTRL_CLIENT_GET_ADDR_SPACE_TYPE_PARAMS *params = control->params;
    const struct object *object = find_object(control->object->handle, params->hObject);
    if (!object || !(object->memory || object->class_id == HOPPER_USERMODE_A))
        return NV_ERR_INVALID_OBJECT_HANDLE;
    params->addrSpaceType = !object->memory ? 3 : object->memory->gpu ? 2 : 1;
    return NV_OK;
}

static uint64_t fact_of_memory(const struct memory *memory, uint32_t index)
{
    switch (index) {
    case NV0041_CTRL_SURFACE_INFO_INDEX_PHYS_SIZE_LO:
        return memory->bytes;
    case NV0041_CTRL_SURFACE_INFO_INDEX_PHYS_SIZE_HI:
        return memory->bytes >> 32;
    case NV0041_CTRL_SURFACE_INFO_INDEX_PHYS_SIZE:
        return memory->bytes / 4096;
    case NV0041_CTRL_SURFACE_INFO_INDEX_ADDR_SPACE_TYPE:
        return memory->gpu ? 2 : 1;
    default:
        return 0;
    }
}

static uint64_t fact_of_gpu(const struct gpu *gpu, uint32_t index)
{
    switch (index) {
    case NV2080_CTRL_FB_INFO_INDEX_RAM_SIZE:
    case NV2080_CTRL_FB_INFO_INDEX_TOTAL_RAM_SIZE:
        return gpu->total_bytes / 1024;
    case NV2080_CTRL_FB_INFO_INDEX_HEAP_SIZE:
    case NV2080_CTRL_FB_INFO_INDEX_USABLE_RAM_SIZE:
        return gpu->usable_bytes / 1024;
    case NV2080_CTRL_FB_INFO_INDEX_HEAP_FREE:
        return free_bytes(gpu) / 1024;
    case NV2080_CTRL_FB_INFO_INDEX_BUS_WIDTH:
        return 5120;
    case NV2080_CTRL_GPU_INFO_INDEX_GPU_SMC_MODE:
        return gpu->mig ? 1 : 2;
    default:
        return 0;
    }
}

static void fill_facts(const struct object *object, struct NVXXXX_CTRL_XXX_INFO *entries,
                       uint32_t count)
{
    for (struct NVXXXX_CTRL_XXX_INFO *entry = entries; entry < entries + count; entry++)
        entry->data = (uint32_t)(object->memory ? fact_of_memory(object->memory, entry->index)
                                                : fact_of_gpu(object->gpu, entry->index));
}

static uint32_t facts_in_place(const struct control *control)
{
    struct info_list *list = control->params;
    if (control->bytes < sizeof list->count + list->count * sizeof *list->entries)
        return NV_ERR_INVALID_ARGUMENT;
    fill_facts(control->object, list->entries, list->count);
    return NV_OK;
}

static uint32_t memory_facts_in_place(const struct control *control)
{
    bool is_this_release = control->bytes == fb_info_list_bytes(settings.version);
    return is_this_release ? facts_in_place(control) : NV_ERR_INVALID_PARAM_STRUCT;
}

static uint32_t facts_by_pointer(const struct control *control)
{
    const struct info_pointer *params = control->params;
    struct info_list list;
    size_t bytes = params->count * sizeof *list.entries;
    if (bytes > sizeof list.entries ||
        !copy_in(control->call, list.entries, params->entries, bytes))
        return NV_ERR_INVALID_ARGUMENT;
    fill_facts(control->object, list.entries, params->count);
    return copy_out(control->call, params->entries, list.entries, bytes) ? NV_OK
                                                                         : NV_ERR_INVALID_ADDRESS;
}

/* As measured: told to stop, the real driver reports success and goes on scheduling the group. */
static uint32_t schedule(const struct control *control)
{
    control->object->group->scheduled |= *(const uint8_t *)control->params;
    return NV_OK;
}

static uint32_t submit_token(const struct control *control)
{
    *(uint32_t *)control->params = control->object->token;
    return NV_OK;
}

static const struct known_control {
    uint32_t command, class_id;
    size_t bytes;
    uint32_t (*run)(const struct control *control);
} known[] = {
    {NV0000_CTRL_CMD_GPU_GET_ATTACHED_IDS, NV01_ROOT_CLIENT, ANY_SIZE, list_ids},
    {NV0000_CTRL_CMD_GPU_GET_PROBED_IDS, NV01_ROOT_CLIENT, ANY_SIZE, list_ids},
    {NV0000_CTRL_CMD_GPU_GET_ID_INFO, NV01_ROOT_CLIENT, 40, describe_id},
    {NV0000_CTRL_CMD_GPU_GET_ID_INFO_V2, NV01_ROOT_CLIENT,
     sizeof(struct NV0000_CTRL_GPU_GET_ID_INFO_V2_PARAMS), describe_id},
    {NV0000_CTRL_CMD_GPU_GET_UUID_FROM_GPU_ID, NV01_ROOT_CLIENT,
     sizeof(struct NV0000_CTRL_GPU_GET_UUID_FROM_GPU_ID_PARAMS), uuid_of_id},
    {NV0000_CTRL_CMD_CLIENT_GET_ADDR_SPACE_TYPE, NV01_ROOT_CLIENT,
     sizeof(struct NV0000_CTRL_CLIENT_GET_ADDR_SPACE_TYPE_PARAMS), address_space},
    {NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECT_TO_FD, NV01_ROOT_CLIENT,
     sizeof(struct NV0000_CTRL_OS_UNIX_EXPORT_OBJECT_TO_FD_PARAMS), export_one},
    {NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECT_FROM_FD, NV01_ROOT_CLIENT,
     sizeof(struct NV0000_CTRL_OS_UNIX_IMPORT_OBJECT_FROM_FD_PARAMS), import_one},
    {NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECTS_TO_FD, NV01_ROOT_CLIENT,
     sizeof(struct NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_PARAMS), export_many},
    {NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECTS_FROM_FD, NV01_ROOT_CLIENT,
     sizeof(struct NV0000_CTRL_OS_UNIX_IMPORT_OBJECTS_FROM_FD_PARAMS), import_many},
    {NV0041_CTRL_CMD_GET_SURFACE_INFO, ANY_MEMORY, sizeof(struct info_pointer), facts_by_pointer},
    {NV2080_CTRL_CMD_GPU_GET_INFO_V2, NV20_SUBDEVICE_0, ANY_SIZE, facts_in_place},
    {NV2080_CTRL_CMD_GPU_GET_NAME_STRING, NV20_SUBDEVICE_0,
     sizeof(struct NV2080_CTRL_GPU_GET_NAME_STRING_PARAMS), name_of_gpu},
    {NV2080_CTRL_CMD_GPU_QUERY_COMPUTE_MODE_RULES, NV20_SUBDEVICE_0, sizeof(uint32_t),
     compute_rules},
    {NV2080_CTRL_CMD_GPU_GET_GID_INFO, NV20_SUBDEVICE_0,
     sizeof(struct NV2080_CTRL_GPU_GET_GID_INFO_PARAMS), uuid_of_subdevice},
    {NV2080_CTRL_CMD_GPU_GET_PIDS, NV20_SUBDEVICE_0, sizeof(struct NV2080_CTRL_GPU_GET_PIDS_PARAMS),
     list_pids},
    {NV2080_CTRL_CMD_GPU_GET_PID_INFO, NV20_SUBDEVICE_0,
     sizeof(struct NV2080_CTRL_GPU_GET_PID_INFO_PARAMS), describe_pids},
    {NV2080_CTRL_CMD_FB_GET_INFO, NV20_SUBDEVICE_0, sizeof(struct info_pointer), facts_by_pointer},
    {NV2080_CTRL_CMD_FB_GET_INFO_V2, NV20_SUBDEVICE_0, ANY_SIZE, memory_facts_in_place},
    {NV2080_CTRL_CMD_FIFO_DISABLE_CHANNELS, NV20_SUBDEVICE_0,
     sizeof(struct NV2080_CTRL_FIFO_DISABLE_CHANNELS_PARAMS), disable_channels},
    {NV2080_CTRL_CMD_GR_GET_CTXSW_STATS, NV20_SUBDEVICE_0,
     sizeof(struct NV2080_CTRL_GR_GET_CTXSW_STATS_PARAMS), count_switches},
    {NV2080_CTRL_CMD_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2, NV20_SUBDEVICE_0,
     sizeof(struct NV2080_CTRL_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2_PARAMS), read_samples},
    {NVA06C_CTRL_CMD_GPFIFO_SCHEDULE, KEPLER_CHANNEL_GROUP_A, 3, schedule},
    {NVC36F_CTRL_CMD_GPFIFO_GET_WORK_SUBMIT_TOKEN, HOPPER_CHANNEL_GPFIFO_A, sizeof(uint32_t),
     submit_token},
    {NV503C_CTRL_CMD_REGISTER_VIDMEM, NV50_THIRD_PARTY_P2P,
     sizeof(struct NV503C_CTRL_REGISTER_VIDMEM_PARAMS), register_block},
    {NV503C_CTRL_CMD_UNREGISTER_VIDMEM, NV50_THIRD_PARTY_P2P, sizeof(uint32_t), unregister_block},
    {NVA06C_CTRL_CMD_SET_TIMESLICE, KEPLER_CHANNEL_GROUP_A, sizeof(uint64_t), set_timeslice},
    {NVA06C_CTRL_CMD_GET_TIMESLICE, KEPLER_CHANNEL_GROUP_A, sizeof(uint64_t), get_timeslice},
    {NVB06F_CTRL_CMD_GET_CHANNEL_HW_STATE, HOPPER_CHANNEL_GPFIFO_A, sizeof(uint32_t),
     channel_state},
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

uint32_t run_control(const struct call *call, const struct NVOS54_PARAMETERS *request)
{
    static struct NV2080_CTRL_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2_PARAMS largest_params;
    struct control control = {call, NULL, &largest_params, request->paramsSize};
    sweep_closed_files();
    uint32_t status = find_own(call, request->hClient, request->hObject, &control.object);
    if (status)
        return status;
    const struct known_control *entry = look_up(request->cmd, control.object);
    if (!entry)
        return NV_ERR_NOT_SUPPORTED;
    if (control.bytes > sizeof largest_params || (entry->bytes && entry->bytes != control.bytes))
        return NV_ERR_INVALID_PARAM_STRUCT;
    if (!copy_in(call, control.params, request->params, control.bytes))
        return NV_ERR_INVALID_ADDRESS;
    status = entry->run(&control);
    return status || copy_out(call, request->params, control.params, control.bytes)
               ? status
               : NV_ERR_INVALID_ADDRESS;
}
