#include "limiter/view.h"

#include "limiter/engines.h"
#include "limiter/lifetime.h"
#include "limiter/process.h"
#include "nvml/slice_view.h"
#include "region/ledger.h"

#define KIB_SHIFT 10

/* Ceilings for the driver's figures. Its own stand where they are lower. */
struct ceilings {
    uint64_t total;
    uint64_t free;
};

static int gpu_of(uint32_t client, uint32_t handle)
{
    const struct gs_object *object = gs_objects_find(client, handle);
    return object ? object->gpu : -1;
}

static void drop_the_dead(uint32_t busy_client)
{
    gs_lifetime_reap(busy_client);
    gs_region_sweep(&gs_slice);
}

static struct ceilings ceilings_for(uint32_t client, uint32_t handle, bool with_free)
{
    GS_HOLD(gs_process_lock);
    int gpu = gpu_of(client, handle);
    if (gpu < 0)
        return (struct ceilings){.total = GS_UNLIMITED, .free = 0};
    uint64_t limit = gs_ledger_limit(&gs_slice, gpu);
    if (limit == GS_UNLIMITED || !with_free)
        return (struct ceilings){limit, limit};
    drop_the_dead(client);
    return (struct ceilings){limit, gs_excess(limit, gs_ledger_used(&gs_slice, gpu))};
}

static bool is_free_figure(uint32_t index)
{
    return index == NV_MEMORY_FREE || index == NV_MEMORY_LARGEST_FREE;
}

static bool is_total_figure(uint32_t index)
{
    return index == NV_MEMORY_RAM || index == NV_MEMORY_TOTAL_RAM || index == NV_MEMORY_HEAP ||
           index == NV_MEMORY_MAPPABLE_HEAP || index == NV_MEMORY_USABLE_RAM;
}

/* The array has grown over the releases, so its length comes from the size that was passed. */
static struct nv_info_list list_in(const struct nv_control *request)
{
    struct nv_info_array *array = request->params;
    if (request->command == NV_GET_MEMORY_INFO && request->params_size >= sizeof *array) {
        size_t room = (request->params_size - sizeof *array) / sizeof array->entries[0];
        return (struct nv_info_list){(uint32_t)gs_min(array->count, room), array->entries};
    }
    const struct nv_info_list *list = request->params;
    if (request->params_size == sizeof *list && list->entries)
        return *list;
    return (struct nv_info_list){0};
}

static bool is_our_object(const struct nv_control *request)
{
    GS_HOLD(gs_process_lock);
    return gs_objects_find(request->client, request->object) != NULL;
}

void gs_view_memory(int fd, struct nv_control *request)
{
    if (request->status != NV_OK ||
        !(is_our_object(request) || gs_device_is(fd, GS_DEVICE_CONTROL)))
        return;

    struct nv_info_list list = list_in(request);
    bool with_free = false;
    for (uint32_t i = 0; i < list.count; i++)
        with_free |= is_free_figure(list.entries[i].index);
    struct ceilings ceilings = ceilings_for(request->client, request->object, with_free);
    for (uint32_t i = 0; i < list.count; i++) {
        struct nv_info *entry = &list.entries[i];
        if (is_total_figure(entry->index))
            entry->value = (uint32_t)gs_min(entry->value, ceilings.total >> KIB_SHIFT);
        else if (is_free_figure(entry->index))
            entry->value = (uint32_t)gs_min(entry->value, ceilings.free >> KIB_SHIFT);
    }
}

long gs_view_heap(const struct gs_call *call, struct nv_heap *request)
{
    long result = gs_forward(call);
    if (result != 0 || request->status != NV_OK)
        return result;
    struct ceilings ceilings = ceilings_for(request->client, request->parent, true);
    request->total = gs_min(request->total, ceilings.total);
    request->free = gs_min(request->free, ceilings.free);
    request->info.largest_free = gs_min(request->info.largest_free, ceilings.free);
    return 0;
}

/* A PID from another namespace, such as a sandbox inside the slice, would name the wrong process.
 */
static bool is_visible(struct gs_slot *slot, uint64_t pid_ns)
{
    uint64_t theirs = GS_LOAD(slot->pid_ns);
    return GS_LOAD(slot->taken) && (theirs == pid_ns || theirs == 0 || pid_ns == 0);
}

static void list_pids(struct nv_pids *answer, int gpu)
{
    bool everyone = answer->id == NV_CLASS_DEVICE || answer->id == NV_CLASS_SUBDEVICE;
    uint32_t kind = gs_engines_kind(answer->id);
    uint64_t pid_ns = gs_own_pid_namespace();
    *answer = (struct nv_pids){.id_type = answer->id_type, .id = answer->id};
    if (gpu < 0 || answer->id_type != NV_PIDS_BY_CLASS)
        return;
    for (uint32_t i = 0; i < gs_region_slots(&gs_slice); i++) {
        struct gs_slot *slot = &gs_slice.usage->slots[i];
        struct gs_slot_gpu *part = &slot->gpus[gpu];
        bool wanted = everyone ? GS_LOAD(part->used_bytes) != 0 : GS_LOAD(part->kinds) & kind;
        if (wanted && is_visible(slot, pid_ns) && answer->count < GS_COUNT(answer->pids))
            answer->pids[answer->count++] = GS_LOAD(slot->pid);
    }
}

static void describe_pids(struct nv_pid_infos *answer, int gpu)
{
    uint64_t pid_ns = gs_own_pid_namespace();
    for (uint32_t k = 0; k < gs_min(answer->count, GS_COUNT(answer->entries)); k++) {
        struct nv_pid_info *entry = &answer->entries[k];
        *entry = (struct nv_pid_info){
            .pid = entry->pid, .index = entry->index, .mig_instance = {UINT32_MAX, UINT32_MAX}};
        for (uint32_t i = 0; gpu >= 0 && i < gs_region_slots(&gs_slice); i++) {
            struct gs_slot *slot = &gs_slice.usage->slots[i];
            if (GS_LOAD(slot->pid) == entry->pid && is_visible(slot, pid_ns))
                entry->private_bytes += GS_LOAD(slot->gpus[gpu].used_bytes);
        }
    }
}

void gs_view_processes(int fd, struct nv_control *request)
{
    (void)fd;
    bool list = request->command == NV_GET_PIDS;
    if (request->params_size != (list ? sizeof(struct nv_pids) : sizeof(struct nv_pid_infos)))
        return;

    GS_HOLD(gs_process_lock);
    int gpu = gpu_of(request->client, request->object);
    if (gpu >= 0)
        drop_the_dead(request->client);
    if (list)
        list_pids(request->params, gpu);
    else
        describe_pids(request->params, gpu);
    request->status = NV_OK;
}

bool gpuslice_view(const uint8_t uuid[GS_UUID_BYTES], struct gs_slice_view *view)
{
    if (!gs_process_attach())
        return false;
    GS_HOLD(gs_process_lock);
    int gpu = gs_region_find_gpu(&gs_slice, uuid);
    if (gpu < 0)
        return false;

    drop_the_dead(0);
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
