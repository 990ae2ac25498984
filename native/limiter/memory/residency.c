#include "limiter/memory/residency.h"

#include "limiter/memory/mappings.h"
#include "limiter/rm/device.h"
#include "limiter/rm/process.h"
#include "limiter/rm/uvm.h"
#include "shm/ledger.h"

/* The driver takes video memory for managed pages in blocks of this size and alignment. */
#define BLOCK_BYTES (2ULL << 20)

/*
 * Managed memory leaves this much of the limit free, or an eighth of it if that is less. libcuda
 * needs video memory later, to load a kernel for instance, and would fail in a full slice.
 */
#define HEADROOM_BYTES (256ULL << 20)
#define HEADROOM_DIVISOR 8

/*
 * A search for freed ranges is cheap if the last one took at most CHEAP_SEARCH_NS, or began at
 * least SEARCH_INTERVAL_FACTOR times its duration ago, which bounds searching to 1% of the time.
 */
#define CHEAP_SEARCH_NS 20000
#define SEARCH_INTERVAL_FACTOR 100

static struct {
    bool in_use;
    int fd;
    struct gs_ranges charged;
    struct gs_ranges on_host;
    uint64_t searched_at_ns, search_took_ns;
} managed;

bool gs_residency_in_use(void)
{
    return GS_LOAD(managed.in_use);
}

const struct gs_ranges *gs_residency_on_host(void)
{
    return &managed.on_host;
}

static bool has_context(uint32_t gpu)
{
    return GS_LOAD(gs_slice.slot->gpus[gpu].kinds) & GS_KIND_COMPUTE;
}

static uint64_t room_on(int gpu)
{
    uint64_t limit = gs_ledger_limit(&gs_slice, gpu);
    uint64_t headroom = gs_min(HEADROOM_BYTES, limit / HEADROOM_DIVISOR);
    return gs_excess(limit - headroom, gs_ledger_used(&gs_slice, gpu));
}

/*
 * The least room on any GPU where this process has a context. A swapping slice has none, since
 * managed memory that has reached a GPU does not give its video memory back.
 */
static uint64_t room(void)
{
    if (!gs_process_attached() || !gs_slots_acquire(&gs_slice) || gs_process_swaps())
        return 0;
    uint64_t least = GS_UNLIMITED;
    for (uint32_t gpu = 0; gpu < gs_region_gpus(&gs_slice); gpu++)
        if (has_context(gpu))
            least = gs_min(least, room_on((int)gpu));
    return least;
}

bool gs_residency_has_room(uint64_t bytes)
{
    return room() >= bytes || (gs_slice.slot && gs_slots_sweep(&gs_slice) && room() >= bytes);
}

/* Raises a GPU's charge for managed memory to `total` bytes, if that fits. */
static bool raise_charge(int gpu, uint64_t total)
{
    struct gs_slot_gpu *own = &gs_slice.slot->gpus[gpu];
    uint64_t more = gs_excess(total, GS_LOAD(own->managed_bytes));
    if (more == 0)
        return true;
    if (!gs_ledger_charge(&gs_slice, gpu, more))
        return false;
    GS_STORE(own->managed_bytes, total);
    return true;
}

/* Lowers each GPU's charge for managed memory to the size of the charged ranges. */
static void trim_charges(void)
{
    for (uint32_t gpu = 0; gs_slice.slot && gpu < gs_region_gpus(&gs_slice); gpu++) {
        struct gs_slot_gpu *own = &gs_slice.slot->gpus[gpu];
        uint64_t charged = GS_LOAD(own->managed_bytes);
        uint64_t kept = gs_min(charged, managed.charged.bytes);
        gs_ledger_release(&gs_slice, (int)gpu, charged - kept);
        GS_STORE(own->managed_bytes, kept);
        if (kept)
            gs_ledger_note_peak(&gs_slice, (int)gpu);
    }
}

static bool charge_contexts(uint64_t more)
{
    for (uint32_t gpu = 0; gpu < gs_region_gpus(&gs_slice); gpu++)
        if (has_context(gpu) && !raise_charge((int)gpu, managed.charged.bytes + more))
            return false;
    return true;
}

/*
 * Raises the charges for as much of the start of `range` as fits, and returns that size. The caller
 * adds it to the charged ranges, or not, and then calls trim_charges.
 */
static uint64_t charge_start_of(struct gs_range range)
{
    uint64_t bytes = gs_range_bytes(range);
    if (!gs_residency_has_room(bytes))
        bytes = gs_excess((range.start + gs_min(room(), bytes)) & ~(BLOCK_BYTES - 1), range.start);
    /* If another process takes some of the room meanwhile, try for half. */
    while (bytes > 0 && !charge_contexts(bytes))
        bytes = gs_excess((range.start + bytes / 2) & ~(BLOCK_BYTES - 1), range.start);
    return bytes;
}

static bool reserve_records(void)
{
    return gs_ranges_reserve(&managed.charged) && gs_ranges_reserve(&managed.on_host);
}

void gs_residency_forget(struct gs_range range)
{
    gs_ranges_remove(&managed.on_host, range.start, gs_range_bytes(range));
    if (gs_ranges_remove(&managed.charged, range.start, gs_range_bytes(range)))
        trim_charges();
}

bool gs_residency_add(int fd, struct gs_range range)
{
    managed.fd = fd;
    GS_STORE(managed.in_use, true);
    if (!reserve_records())
        return false;
    uint64_t fits = charge_start_of(range);
    if (fits)
        gs_ranges_add(&managed.charged, range.start, fits);
    trim_charges();

    uint64_t excess = gs_range_bytes(range) - fits;
    if (excess == 0)
        return true;
    gs_ranges_add(&managed.on_host, range.start + fits, excess);
    return gs_uvm_prefer_host(fd, range.start + fits, excess) == NV_OK;
}

static bool driver_has_all_charged_ranges(void)
{
    /* The descriptor is the program's, which may have closed it and reused its number. */
    if (!gs_device_is(managed.fd, GS_DEVICE_UVM))
        return false;
    for (size_t i = 0; i < managed.charged.count; i++) {
        struct gs_range range = managed.charged.items[i];
        if (!gs_uvm_has_range(managed.fd, range.start, gs_range_bytes(range)))
            return false;
    }
    return true;
}

/* A range that the driver does not know was freed, or only split. The kernel's list tells which. */
void gs_residency_release_freed(void)
{
    if (managed.charged.count == 0)
        return;
    managed.searched_at_ns = gs_now();
    if (!driver_has_all_charged_ranges())
        gs_mappings_visit_gaps(gs_residency_forget);
    managed.search_took_ns = gs_excess(gs_now(), managed.searched_at_ns);
}

void gs_residency_release_freed_if_cheap(void)
{
    if (managed.charged.count > 0 &&
        (managed.search_took_ns <= CHEAP_SEARCH_NS ||
         gs_now() - managed.searched_at_ns >= managed.search_took_ns * SEARCH_INTERVAL_FACTOR))
        gs_residency_release_freed();
}

void gs_residency_admit(struct gs_range range)
{
    while (reserve_records()) {
        struct gs_range part = gs_ranges_first_inside(&managed.on_host, range);
        uint64_t fits = gs_range_bytes(part) ? charge_start_of(part) : 0;
        bool admitted = fits > 0 && gs_uvm_prefer_nothing(managed.fd, part.start, fits) == NV_OK;
        if (admitted) {
            gs_ranges_remove(&managed.on_host, part.start, fits);
            gs_ranges_add(&managed.charged, part.start, fits);
        }
        trim_charges();
        if (!admitted)
            return;
    }
}

bool gs_residency_charge_gpu(int gpu)
{
    gs_residency_release_freed();
    if (raise_charge(gpu, managed.charged.bytes))
        return true;
    gs_ledger_note_refusal(&gs_slice, gpu, managed.charged.bytes);
    return false;
}

/* Another thread may have been half-way through a change, so the arrays are not reused. */
void gs_residency_after_fork(void)
{
    managed = (__typeof__(managed)){0};
}
