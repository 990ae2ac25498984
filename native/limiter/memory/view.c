#include "limiter/memory/view.h"

#include "limiter/memory/residency.h"
#include "limiter/rm/engines.h"
#include "limiter/rm/lifetime.h"
#include "limiter/rm/process.h"
#include "shm/ledger.h"

#define KIB_SHIFT 10

/*
 * The memory shown for a GPU that is not the slice's: the least that the driver's figures can say.
 * With a total of 0, NVML 580 fails the query, which would break a script that asks about every
 * GPU.
 */
#define OTHER_GPU_BYTES (1U << KIB_SHIFT)

/* Upper bounds, in bytes, for the memory that the driver reports. Lower figures pass unchanged. */
struct bounds {
    uint64_t total;
    uint64_t free;
};

/* A swapping slice can have the rest of its limit however full the card is. */
static uint64_t shown_free(uint64_t reported, uint64_t bound)
{
    return gs_process_swaps() ? bound : gs_min(reported, bound);
}

static int gpu_of(uint32_t client, uint32_t handle)
{
    const struct gs_object *object = gs_objects_find(client, handle);
    return object ? object->gpu : -1;
}

/* Releases what closed clients and dead processes were charged, so that figures are current. */
static void release_stale_charges(uint32_t busy_client)
{
    gs_lifetime_reap(busy_client);
    gs_residency_release_freed();
    gs_slots_sweep(&gs_slice);
}

static struct bounds bounds_for(uint32_t client, uint32_t handle, bool with_free)
{
    GS_HOLD(gs_process_lock);
    int gpu = gpu_of(client, handle);
    if (!gs_process_attached())
        return (struct bounds){.total = GS_UNLIMITED, .free = 0};
    if (gpu < 0)
        return (struct bounds){OTHER_GPU_BYTES, OTHER_GPU_BYTES};
    uint64_t limit = gs_ledger_limit(&gs_slice, gpu);
    if (limit == GS_UNLIMITED || !with_free)
        return (struct bounds){limit, limit};
    release_stale_charges(client);
    return (struct bounds){limit, gs_excess(limit, gs_ledger_used(&gs_slice, gpu))};
}

static bool is_free_figure(uint32_t index)
{
    return index == NV2080_CTRL_FB_INFO_INDEX_HEAP_FREE ||
           index == NV2080_CTRL_FB_INFO_INDEX_LARGEST_FREE_REGION_SIZE_KB;
}

static bool is_total_figure(uint32_t index)
{
    return index == NV2080_CTRL_FB_INFO_INDEX_RAM_SIZE ||
           index == NV2080_CTRL_FB_INFO_INDEX_TOTAL_RAM_SIZE ||
           index == NV2080_CTRL_FB_INFO_INDEX_HEAP_SIZE ||
           index == NV2080_CTRL_FB_INFO_INDEX_MAPPABLE_HEAP_SIZE ||
           index == NV2080_CTRL_FB_INFO_INDEX_USABLE_RAM_SIZE;
}

/* Gives the list of either form of the query. V2's capacity varies by release: use paramsSize. */
static NV2080_CTRL_FB_GET_INFO_PARAMS list_in(const NVOS54_PARAMETERS *request)
{
    NV2080_CTRL_FB_GET_INFO_V2_PARAMS *array = request->params;
    if (request->cmd == NV2080_CTRL_CMD_FB_GET_INFO_V2 && request->paramsSize >= sizeof *array) {
        size_t room = (request->paramsSize - sizeof *array) / sizeof array->fbInfoList[0];
        return (NV2080_CTRL_FB_GET_INFO_PARAMS){(uint32_t)gs_min(array->fbInfoListSize, room),
                                                array->fbInfoList};
    }
    const NV2080_CTRL_FB_GET_INFO_PARAMS *list = request->params;
    if (request->paramsSize == sizeof *list && list->fbInfoList)
        return *list;
    return (NV2080_CTRL_FB_GET_INFO_PARAMS){0};
}

/* An object in our table proves that the descriptor is NVIDIA's, without a system call. */
static bool is_our_object(const NVOS54_PARAMETERS *request)
{
    GS_HOLD(gs_process_lock);
    return gs_objects_find(request->hClient, request->hObject) != NULL;
}

void gs_view_memory(int fd, NVOS54_PARAMETERS *request)
{
    if (request->status != NV_OK ||
        !(is_our_object(request) || gs_device_is(fd, GS_DEVICE_CONTROL)))
        return;

    NV2080_CTRL_FB_GET_INFO_PARAMS list = list_in(request);
    bool with_free = false;
    for (uint32_t i = 0; i < list.fbInfoListSize; i++)
        with_free |= is_free_figure(list.fbInfoList[i].index);
    struct bounds bounds = bounds_for(request->hClient, request->hObject, with_free);
    for (uint32_t i = 0; i < list.fbInfoListSize; i++) {
        NVXXXX_CTRL_XXX_INFO *entry = &list.fbInfoList[i];
        if (is_total_figure(entry->index))
            entry->data = (uint32_t)gs_min(entry->data, bounds.total >> KIB_SHIFT);
        else if (is_free_figure(entry->index))
            entry->data = (uint32_t)shown_free(entry->data, bounds.free >> KIB_SHIFT);
    }
}

long gs_view_heap(const struct gs_call *call, NVOS32_PARAMETERS *request)
{
    long result = gs_forward(call);
    if (result != 0 || request->status != NV_OK)
        return result;
    struct bounds bounds = bounds_for(request->hRoot, request->hObjectParent, true);
    request->total = gs_min(request->total, bounds.total);
    request->free = shown_free(request->free, bounds.free);
    request->data.Info.size = shown_free(request->data.Info.size, bounds.free);
    return 0;
}

/* Hides processes of other PID namespaces, whose PIDs would name the wrong process here. */
static bool is_visible(struct gs_slot *slot, uint64_t pid_ns)
{
    uint64_t theirs = GS_LOAD(slot->pid_ns);
    return GS_LOAD(slot->taken) && (theirs == pid_ns || theirs == 0 || pid_ns == 0);
}

static void list_pids(NV2080_CTRL_GPU_GET_PIDS_PARAMS *answer, int gpu)
{
    bool everyone = answer->id == NV01_DEVICE_0 || answer->id == NV20_SUBDEVICE_0;
    uint32_t kind = gs_engines_kind(answer->id);
    uint64_t pid_ns = gs_own_pid_namespace();
    *answer = (NV2080_CTRL_GPU_GET_PIDS_PARAMS){.idType = answer->idType, .id = answer->id};
    if (gpu < 0 || answer->idType != NV2080_CTRL_GPU_GET_PIDS_ID_TYPE_CLASS)
        return;
    for (uint32_t i = 0; i < gs_region_slots(&gs_slice); i++) {
        struct gs_slot *slot = &gs_slice.usage->slots[i];
        struct gs_slot_gpu *part = &slot->gpus[gpu];
        bool wanted = everyone ? GS_LOAD(part->used_bytes) != 0 : GS_LOAD(part->kinds) & kind;
        if (wanted && is_visible(slot, pid_ns) && answer->pidTblCount < GS_COUNT(answer->pidTbl))
            answer->pidTbl[answer->pidTblCount++] = GS_LOAD(slot->pid);
    }
}

static void describe_pids(NV2080_CTRL_GPU_GET_PID_INFO_PARAMS *answer, int gpu)
{
    uint64_t pid_ns = gs_own_pid_namespace();
    for (uint32_t k = 0; k < gs_min(answer->pidInfoListCount, GS_COUNT(answer->pidInfoList)); k++) {
        NV2080_CTRL_GPU_PID_INFO *entry = &answer->pidInfoList[k];
        *entry = (NV2080_CTRL_GPU_PID_INFO){
            .pid = entry->pid, .index = entry->index, .smcSubscription = {UINT32_MAX, UINT32_MAX}};
        for (uint32_t i = 0; gpu >= 0 && i < gs_region_slots(&gs_slice); i++) {
            struct gs_slot *slot = &gs_slice.usage->slots[i];
            if (GS_LOAD(slot->pid) == entry->pid && is_visible(slot, pid_ns))
                entry->memPrivate += GS_LOAD(slot->gpus[gpu].used_bytes);
        }
    }
}

void gs_view_processes(int fd, NVOS54_PARAMETERS *request)
{
    (void)fd;
    bool list = request->cmd == NV2080_CTRL_CMD_GPU_GET_PIDS;
    if (request->paramsSize != (list ? sizeof(NV2080_CTRL_GPU_GET_PIDS_PARAMS)
                                     : sizeof(NV2080_CTRL_GPU_GET_PID_INFO_PARAMS)))
        return;

    GS_HOLD(gs_process_lock);
    int gpu = gpu_of(request->hClient, request->hObject);
    if (gpu >= 0)
        release_stale_charges(request->hClient);
    if (list)
        list_pids(request->params, gpu);
    else
        describe_pids(request->params, gpu);
    request->status = NV_OK;
}

bool gs_view_slice(const uint8_t uuid[GS_UUID_BYTES], struct gs_slice_view *view)
{
    GS_HOLD(gs_process_lock);
    int gpu = gs_region_find_gpu(&gs_slice, uuid);
    if (gpu < 0) {
        *view = (struct gs_slice_view){.limit_bytes = OTHER_GPU_BYTES, .now_ns = gs_now()};
        return true;
    }

    release_stale_charges(0);
    view->limit_bytes = gs_ledger_limit(&gs_slice, gpu);
    view->used_bytes = gs_ledger_used(&gs_slice, gpu);
    view->now_ns = gs_now();
    view->process_count = 0;
    uint64_t pid_ns = gs_own_pid_namespace();
    uint64_t utilization = 0;
    for (uint32_t i = 0; i < gs_region_slots(&gs_slice); i++) {
        struct gs_slot *slot = &gs_slice.usage->slots[i];
        struct gs_slot_gpu *part = &slot->gpus[gpu];
        uint32_t ppm = gs_slot_is_fresh(part, view->now_ns) ? GS_LOAD(part->utilization_ppm) : 0;
        utilization += ppm;
        if (!GS_LOAD(part->kinds) || !is_visible(slot, pid_ns))
            continue;
        if (view->process_count < view->process_capacity)
            view->processes[view->process_count] =
                (struct gs_process_view){GS_LOAD(slot->pid), (uint32_t)gs_min(ppm, GS_WHOLE_PPM)};
        view->process_count++;
    }
    view->utilization_ppm = (uint32_t)gs_min(utilization, GS_WHOLE_PPM);
    return true;
}
