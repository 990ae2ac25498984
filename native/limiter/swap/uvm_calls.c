#include "limiter/swap/uvm_calls.h"

#include "limiter/rm/process.h"
#include "limiter/swap/channels.h"
#include "limiter/swap/gate.h"
#include "limiter/swap/mappings.h"
#include "limiter/swap/stay.h"
#include "limiter/swap/teardown.h"

typedef long forwarder(const struct gs_call *call);

/* Each of these runs inside the gate. */
typedef long uvm_handler(const struct gs_call *call, forwarder *next);

static long create_range(const struct gs_call *call, forwarder *next)
{
    const UVM_VALIDATE_VA_RANGE_PARAMS *params = call->argument;
    gs_mutex_lock(&gs_process_lock);
    bool can_record = gs_swap_mappings_reserve_range();
    gs_mutex_unlock(&gs_process_lock);
    long result = can_record ? next(call) : -ENOMEM;
    GS_HOLD(gs_process_lock);
    if (result == 0 && params->rmStatus == NV_OK)
        gs_swap_mappings_add_range(params->base, params->length);
    return result;
}

static long free_range(const struct gs_call *call, forwarder *next)
{
    size_t status_at = gs_uvm_free_status_offset(call->fd);
    long result = status_at ? next(call) : -EIO;
    const char *params = call->argument;
    GS_HOLD(gs_process_lock);
    if (result == 0 && *(const uint32_t *)(params + status_at) == NV_OK)
        gs_swap_mappings_free_range(*(const uint64_t *)params);
    return result;
}

static bool reserve_entries(void)
{
    GS_HOLD(gs_process_lock);
    for (uint32_t gpu = 0; gpu < gs_region_gpus(&gs_slice); gpu++)
        if (!gs_swap_mappings_reserve((int)gpu))
            return false;
    return true;
}

static long unmap(const struct gs_call *call, forwarder *next)
{
    const UVM_UNMAP_EXTERNAL_PARAMS *params = call->argument;
    long result = reserve_entries() ? next(call) : -ENOMEM;
    GS_HOLD(gs_process_lock);
    int gpu = gs_region_find_gpu(&gs_slice, params->gpuUuid);
    if (result == 0 && params->rmStatus == NV_OK && gpu >= 0)
        gs_swap_mappings_erase(gpu, params->base, params->length);
    return result;
}

static size_t gpu_count(const UVM_MAP_EXTERNAL_ALLOCATION_PARAMS *params)
{
    return gs_min(params->gpuAttributesCount, GS_COUNT(params->perGpuAttributes));
}

static long map(const struct gs_call *call, forwarder *next)
{
    const UVM_MAP_EXTERNAL_ALLOCATION_PARAMS *params = call->argument;
    long result = reserve_entries() ? next(call) : -ENOMEM;
    if (result != 0 || params->rmStatus != NV_OK || params->length == 0)
        return result;

    GS_HOLD(gs_process_lock);
    struct gs_swap_memory *memory = gs_swap_memory_find(params->hClient, params->hMemory);
    for (size_t i = 0; i < gpu_count(params); i++) {
        int gpu = gs_region_find_gpu(&gs_slice, params->perGpuAttributes[i].gpuUuid);
        if (gpu >= 0)
            gs_swap_mappings_erase(gpu, params->base, params->length);
        if (!memory || !memory->eligible || gpu != memory->device->gpu)
            continue;
        gs_swap_mappings_add(memory,
                             &(struct gs_uvm_mapping){params->base, params->length, params->offset,
                                                      params->perGpuAttributes[i].attributes});
        memory->mapped = true;
        gs_swap_memory_recount(memory);
    }
    return 0;
}

static long register_channel(const struct gs_call *call, forwarder *next)
{
    const UVM_REGISTER_CHANNEL_PARAMS *params = call->argument;
    long result = next(call);
    GS_HOLD(gs_process_lock);
    if (result == 0 && params->rmStatus == NV_OK)
        gs_swap_devices_note_registration(params);
    return result;
}

static long unregister_channel(const struct gs_call *call, forwarder *next)
{
    gs_teardown_begin();
    return next(call);
}

/* That ends every mapping on the GPU, so it must not happen in the middle of a move. */
static long unregister_address_space(const struct gs_call *call, forwarder *next)
{
    const UVM_UNREGISTER_GPU_VASPACE_PARAMS *params = call->argument;
    gs_teardown_begin();
    long result = next(call);
    GS_HOLD(gs_process_lock);
    int gpu = gs_region_find_gpu(&gs_slice, params->gpuUuid);
    if (result == 0 && params->rmStatus == NV_OK && gpu >= 0)
        gs_swap_mappings_erase(gpu, 0, UINT64_MAX);
    return result;
}

static uvm_handler *handler_for(uint32_t request)
{
    switch (request) {
    case UVM_CREATE_EXTERNAL_RANGE:
        return create_range;
    case UVM_FREE:
        return free_range;
    case UVM_MAP_EXTERNAL_ALLOCATION:
        return map;
    case UVM_UNMAP_EXTERNAL:
    case UVM_MAP_EXTERNAL_SPARSE:
        return unmap;
    case UVM_REGISTER_CHANNEL:
        return register_channel;
    case UVM_UNREGISTER_CHANNEL:
        return unregister_channel;
    case UVM_UNREGISTER_GPU_VASPACE:
        return unregister_address_space;
    default:
        return NULL;
    }
}

bool gs_swap_uvm_handles(uint32_t request)
{
    return gs_process_swaps() && handler_for(request);
}

/* Memory that another GPU maps must stay, since a move does not update that GPU's mapping. */
static struct gs_handles peer_memory(const struct gs_call *call)
{
    const UVM_MAP_EXTERNAL_ALLOCATION_PARAMS *params = call->argument;
    if ((uint32_t)call->request != UVM_MAP_EXTERNAL_ALLOCATION)
        return (struct gs_handles){0};
    GS_HOLD(gs_process_lock);
    const struct gs_swap_memory *memory = gs_swap_memory_find(params->hClient, params->hMemory);
    for (size_t i = 0; memory && i < gpu_count(params); i++)
        if (gs_region_find_gpu(&gs_slice, params->perGpuAttributes[i].gpuUuid) !=
            memory->device->gpu)
            return (struct gs_handles){params->hClient, &params->hMemory, 1};
    return (struct gs_handles){0};
}

long gs_swap_uvm_ioctl(const struct gs_call *call, forwarder *next)
{
    uvm_handler *handler = handler_for((uint32_t)call->request);
    if (!handler)
        return next(call);
    if (!gs_stay_and_enter_gate(peer_memory(call)))
        return -ENOMEM;
    GS_STORE(gs_swap_uvm_fd, call->fd);
    long result = handler(call, next);
    gs_gate_leave();
    return result;
}
