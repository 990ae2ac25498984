#include "limiter/memory/managed.h"

#include "limiter/memory/ranges.h"
#include "limiter/rm/process.h"
#include "shm/ledger.h"

#include <sys/auxv.h>

static bool initialized;        /* UVM_INITIALIZE was seen; until then mmap is not inspected */
static struct gs_ranges ranges; /* the charged mappings */
static uint64_t semaphore_pool; /* address of the next UVM mapping that is not managed memory */

static bool has_memory_limit(void)
{
    for (uint32_t gpu = 0; gpu < gs_region_gpus(&gs_slice); gpu++)
        if (gs_ledger_limit(&gs_slice, (int)gpu) != GS_UNLIMITED)
            return true;
    return false;
}

static bool is_charged(void)
{
    return !(GS_LOAD(gs_slice.limits->flags) & GS_MANAGED_IS_FREE);
}

long gs_managed_ioctl(const struct gs_call *call)
{
    uint64_t *first_field = call->argument;
    if ((uint32_t)call->request == UVM_ALLOC_SEMAPHORE_POOL) {
        GS_STORE(semaphore_pool, *first_field);
        return gs_forward(call);
    }
    /* With HMM, plain malloc memory could migrate to the GPU without any call that we see. */
    if (!gs_process_attached() || (has_memory_limit() && is_charged()))
        *first_field |= UVM_INIT_FLAGS_DISABLE_HMM;
    GS_STORE(initialized, true);
    return gs_forward(call);
}

/* Raises a GPU's charge for managed memory to `total` bytes, if that fits. */
static bool raise_charge(int gpu, uint64_t total)
{
    struct gs_slot_gpu *own = &gs_slice.slot->gpus[gpu];
    uint64_t more = gs_excess(total, GS_LOAD(own->managed_bytes));
    if (more == 0)
        return true;
    if (!gs_ledger_charge(&gs_slice, gpu, more)) {
        gs_ledger_note_refusal(&gs_slice, gpu, more);
        return false;
    }
    GS_STORE(own->managed_bytes, total);
    return true;
}

/* Lowers each GPU's charge for managed memory to what is still mapped. */
static void trim_charges(void)
{
    for (uint32_t gpu = 0; gs_slice.slot && gpu < gs_region_gpus(&gs_slice); gpu++) {
        struct gs_slot_gpu *own = &gs_slice.slot->gpus[gpu];
        uint64_t charged = GS_LOAD(own->managed_bytes);
        uint64_t kept = gs_min(charged, ranges.bytes);
        GS_STORE(own->managed_bytes, kept);
        gs_ledger_release(&gs_slice, (int)gpu, charged - kept);
        if (kept)
            gs_ledger_note_peak(&gs_slice, (int)gpu);
    }
}

bool gs_managed_charge_gpu(int gpu)
{
    return raise_charge(gpu, ranges.bytes);
}

/* Raises the charge on every GPU where this process has a compute context. */
static bool charge_contexts(uint64_t total)
{
    if (!gs_process_attached() || !gs_slots_acquire(&gs_slice))
        return false;
    for (uint32_t gpu = 0; gpu < gs_region_gpus(&gs_slice); gpu++)
        if ((GS_LOAD(gs_slice.slot->gpus[gpu].kinds) & GS_KIND_COMPUTE) &&
            !raise_charge((int)gpu, total))
            return false;
    return true;
}

static long real_map(const struct gs_mapping *m)
{
    return gs_syscall6(SYS_mmap, (long)m->at, (long)m->bytes, m->protection, m->flags, m->fd,
                       m->offset);
}

static uint64_t whole_pages(size_t bytes)
{
    return gs_round_up(bytes, getauxval(AT_PAGESZ));
}

/*
 * Mapping and unmapping happen under the lock. Otherwise another thread could be given the same
 * addresses before our record of them is gone.
 */
static long map_managed(const struct gs_mapping *mapping)
{
    GS_HOLD(gs_process_lock);
    uint64_t bytes = whole_pages(mapping->bytes);
    uint64_t replaced =
        mapping->flags & MAP_FIXED ? gs_ranges_overlap(&ranges, mapping->at, bytes) : 0;
    long result = -ENOMEM;
    if (gs_ranges_reserve(&ranges) && charge_contexts(gs_sum(ranges.bytes - replaced, bytes)))
        result = real_map(mapping);
    if (!gs_failed(result))
        gs_ranges_add(&ranges, (uint64_t)result, bytes);
    trim_charges();
    return result;
}

static void unmapped(uintptr_t at, size_t bytes)
{
    if (gs_ranges_remove(&ranges, at, whole_pages(bytes)))
        trim_charges();
}

static bool is_managed(const struct gs_mapping *mapping)
{
    return GS_LOAD(initialized) && mapping->fd >= 0 && !(mapping->flags & MAP_ANONYMOUS) &&
           (mapping->flags & MAP_SHARED) && gs_device_is(mapping->fd, GS_DEVICE_UVM) &&
           !(mapping->at && GS_CAS(semaphore_pool, mapping->at, 0)) &&
           (!gs_process_attached() || is_charged());
}

long gs_managed_map(const struct gs_mapping *mapping)
{
    if (is_managed(mapping))
        return map_managed(mapping);
    /* libcuda frees managed memory by mapping over it. */
    if (!(mapping->flags & MAP_FIXED) ||
        !gs_ranges_may_overlap(&ranges, mapping->at, mapping->bytes))
        return real_map(mapping);

    GS_HOLD(gs_process_lock);
    long result = real_map(mapping);
    if (!gs_failed(result))
        unmapped(mapping->at, mapping->bytes);
    return result;
}

long gs_managed_unmap(uintptr_t at, size_t bytes)
{
    if (!gs_ranges_may_overlap(&ranges, at, bytes))
        return gs_syscall(SYS_munmap, (long)at, (long)bytes, 0, 0);

    GS_HOLD(gs_process_lock);
    long result = gs_syscall(SYS_munmap, (long)at, (long)bytes, 0, 0);
    if (result == 0)
        unmapped(at, bytes);
    return result;
}

void gs_managed_after_fork(void)
{
    gs_ranges_remove(&ranges, 0, UINT64_MAX);
}
