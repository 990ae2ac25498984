#include "limiter/memory/managed.h"

#include "limiter/memory/reclaim.h"
#include "limiter/memory/residency.h"
#include "limiter/rm/process.h"
#include "limiter/rm/uvm.h"
#include "shm/ledger.h"

/*
 * The ranges that UVM_ALLOC_SEMAPHORE_POOL has announced, and that are not mapped yet. libcuda maps
 * a pool as it does managed memory, but a pool never migrates and so is not charged.
 */
static struct gs_ranges semaphore_pools;

static bool has_memory_limit(void)
{
    for (uint32_t gpu = 0; gpu < gs_region_gpus(&gs_slice); gpu++)
        if (gs_ledger_limit(&gs_slice, (int)gpu) != GS_UNLIMITED)
            return true;
    return false;
}

static bool is_exempt(void)
{
    return gs_process_attached() && !gs_process_swaps() &&
           (GS_LOAD(gs_slice.limits->flags) & GS_MANAGED_IS_FREE);
}

static struct gs_range range_of(const struct gs_call *call)
{
    const UVM_VALIDATE_VA_RANGE_PARAMS *params = call->argument;
    return (struct gs_range){params->base, gs_sum(params->base, params->length)};
}

/* With HMM, plain malloc memory could migrate to the GPU without any call that we see. */
static long initialize(const struct gs_call *call)
{
    uint64_t *flags = call->argument;
    if (!gs_process_attached() || (has_memory_limit() && !is_exempt()))
        *flags |= UVM_INIT_FLAGS_DISABLE_HMM;
    return gs_forward(call);
}

static long announce_semaphore_pool(const struct gs_call *call)
{
    long result = gs_forward(call);
    struct gs_range range = range_of(call);
    GS_HOLD(gs_process_lock);
    if (result == 0 && gs_range_bytes(range) && gs_ranges_reserve(&semaphore_pools))
        gs_ranges_add(&semaphore_pools, range.start, gs_range_bytes(range));
    return result;
}

/* The addresses of freed managed memory may be reused for a mapping of video memory. */
static long create_external_range(const struct gs_call *call)
{
    const UVM_VALIDATE_VA_RANGE_PARAMS *params = call->argument;
    long result = gs_forward(call);
    GS_HOLD(gs_process_lock);
    if (result == 0 && params->rmStatus == NV_OK)
        gs_residency_forget(range_of(call));
    return result;
}

/*
 * Whether all of a new mapping was announced as a semaphore pool. A pool whose creation failed
 * leaves its record behind, so a mere overlap proves nothing. The caller holds gs_process_lock.
 */
static bool take_semaphore_pool(struct gs_range range)
{
    uint64_t bytes = gs_range_bytes(range);
    bool is_pool = gs_ranges_overlap(&semaphore_pools, range.start, bytes) == bytes;
    gs_ranges_remove(&semaphore_pools, range.start, bytes);
    return is_pool;
}

/* libcuda validates each mapping of the device right after it has made it, before any use. */
static long add_range(const struct gs_call *call)
{
    UVM_VALIDATE_VA_RANGE_PARAMS *params = call->argument;
    long result = gs_forward(call);
    struct gs_range range = range_of(call);
    if (result != 0 || params->rmStatus != NV_OK || gs_range_bytes(range) == 0)
        return result;

    gs_mutex_lock(&gs_process_lock);
    gs_residency_forget(range);
    gs_residency_release_freed_if_cheap();
    bool needs_charge = !take_semaphore_pool(range) && !is_exempt();
    bool lacks_room = needs_charge && !gs_residency_has_room(params->length);
    gs_mutex_unlock(&gs_process_lock);
    if (!needs_charge)
        return 0;
    if (lacks_room)
        gs_reclaim_freed();
    gs_reclaim_start_thread();

    GS_HOLD(gs_process_lock);
    if (!gs_residency_add(call->fd, range)) {
        gs_region_fault(&gs_slice, GS_FAULT_UNKNOWN_LAYOUT);
        params->rmStatus = NV_ERR_NO_MEMORY;
    }
    return 0;
}

static struct gs_range first_movable_part(struct gs_range range)
{
    GS_HOLD(gs_process_lock);
    return gs_ranges_first_outside(gs_residency_on_host(), range);
}

/* Makes a call about `part` only. If the part is empty, it reports success without a call. */
typedef long part_caller(const struct gs_call *call, struct gs_range part, bool is_last);

static long forward_part(const struct gs_call *call, struct gs_range part)
{
    UVM_VALIDATE_VA_RANGE_PARAMS *params = call->argument;
    uint64_t base = params->base;
    uint64_t length = params->length;
    params->base = part.start;
    params->length = gs_range_bytes(part);
    long result = gs_forward(call);
    params->base = base;
    params->length = length;
    return result;
}

static long advise_part(const struct gs_call *call, struct gs_range part, bool is_last)
{
    (void)is_last;
    if (gs_range_bytes(part))
        return forward_part(call, part);
    if ((uint32_t)call->request == UVM_SET_PREFERRED_LOCATION) {
        UVM_SET_PREFERRED_LOCATION_PARAMS *params = call->argument;
        params->preferredCpuNumaNode = NV_OK; /* the status, in the older layout */
        params->rmStatus = NV_OK;
    } else {
        ((UVM_VALIDATE_VA_RANGE_PARAMS *)call->argument)->rmStatus = NV_OK;
    }
    return 0;
}

/* The program's stream waits for the semaphore, so the last call releases it, even if empty. */
static long prefetch_part(const struct gs_call *call, struct gs_range part, bool is_last)
{
    UVM_MIGRATE_PARAMS *params = call->argument;
    uint64_t address = params->semaphoreAddress;
    uint32_t payload = params->semaphorePayload;
    if (!is_last) {
        params->semaphoreAddress = 0;
        params->semaphorePayload = 0;
    }
    params->rmStatus = NV_OK;
    long result = gs_range_bytes(part) || params->semaphoreAddress ? forward_part(call, part) : 0;
    params->semaphoreAddress = address;
    params->semaphorePayload = payload;
    return result;
}

/*
 * Applies a prefetch or advice to the parts of its range that may be on a GPU, and leaves out the
 * rest. Both are only hints, so the program's results are the same. It gets the last part's status.
 */
static long apply_to_movable_parts(const struct gs_call *call, part_caller *call_part)
{
    struct gs_range range = range_of(call);
    if (gs_range_bytes(range) == 0)
        return gs_forward(call);

    long result = 0;
    struct gs_range part = first_movable_part(range);
    do {
        struct gs_range next = first_movable_part((struct gs_range){part.end, range.end});
        result = call_part(call, part, gs_range_bytes(next) == 0);
        part = next;
    } while (result == 0 && gs_range_bytes(part));
    return result;
}

static long prefetch(const struct gs_call *call)
{
    const UVM_MIGRATE_PARAMS *params = call->argument;
    if (gs_uvm_is_cpu(params->destinationUuid))
        return gs_forward(call);
    gs_mutex_lock(&gs_process_lock);
    if (gs_ranges_overlap(gs_residency_on_host(), params->base, params->length)) {
        gs_residency_release_freed();
        gs_residency_admit(range_of(call));
    }
    gs_mutex_unlock(&gs_process_lock);
    return apply_to_movable_parts(call, prefetch_part);
}

/* We do not know which ranges a group has, so it stays where it is if any range must. */
static long prefetch_group(const struct gs_call *call)
{
    UVM_MIGRATE_RANGE_GROUP_PARAMS *params = call->argument;
    gs_mutex_lock(&gs_process_lock);
    bool any_must_stay = gs_residency_on_host()->count > 0;
    gs_mutex_unlock(&gs_process_lock);
    if (!any_must_stay || gs_uvm_is_cpu(params->destinationUuid))
        return gs_forward(call);
    params->rmStatus = NV_OK;
    return 0;
}

static long advise(const struct gs_call *call)
{
    return apply_to_movable_parts(call, advise_part);
}

static long set_preferred_location(const struct gs_call *call)
{
    const UVM_SET_PREFERRED_LOCATION_PARAMS *params = call->argument;
    return gs_uvm_is_cpu(params->preferredLocation) ? gs_forward(call) : advise(call);
}

typedef long uvm_handler(const struct gs_call *call);

static uvm_handler *handler_for(uint32_t request)
{
    bool in_use = gs_residency_in_use();
    switch (request) {
    case UVM_INITIALIZE:
        return initialize;
    case UVM_ALLOC_SEMAPHORE_POOL:
        return announce_semaphore_pool;
    case UVM_VALIDATE_VA_RANGE:
        return add_range;
    case UVM_CREATE_EXTERNAL_RANGE:
        return in_use ? create_external_range : NULL;
    case UVM_MIGRATE:
        return in_use ? prefetch : NULL;
    case UVM_MIGRATE_RANGE_GROUP:
        return in_use ? prefetch_group : NULL;
    case UVM_SET_PREFERRED_LOCATION:
        return in_use ? set_preferred_location : NULL;
    case UVM_UNSET_PREFERRED_LOCATION:
    case UVM_ENABLE_READ_DUPLICATION:
        return in_use ? advise : NULL;
    default:
        return NULL;
    }
}

bool gs_managed_handles(uint32_t request)
{
    return handler_for(request) != NULL;
}

long gs_managed_ioctl(const struct gs_call *call)
{
    uvm_handler *handler = handler_for((uint32_t)call->request);
    return handler ? handler(call) : gs_forward(call);
}

void gs_managed_after_fork(void)
{
    semaphore_pools = (struct gs_ranges){0};
    gs_residency_after_fork();
    gs_reclaim_after_fork();
}
