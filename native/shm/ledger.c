/*
 * The ledger is lock-free, by optimistic concurrency. There is no shared total, because a process
 * killed between two stores would leave it wrong for good. Each process writes only its own slot,
 * and a charge is a small transaction:
 *
 *   1. Read the generation counter, and add up the slots.
 *   2. If the charge fits, publish it in the slot's pending_bytes.
 *   3. Advance the generation by compare-and-swap. Of all who read the same value, one succeeds.
 *   4. That one adds the charge to its used_bytes. The others withdraw theirs and start again.
 *
 * The sum is cached, and reused while the generation is as this process left it. With 256 slots,
 * adding up again would take a tenth as long as the driver's own allocation.
 */
#include "shm/ledger.h"

#include "shm/shares.h"

/*
 * Another process's pending charge is decided within microseconds, unless that process is stopped.
 * When only pending charges are in the way, wait this often and this long before refusing.
 */
#define PENDING_RETRIES 50
#define PENDING_SLEEP_NS 200000

/* A sweep costs one system call per slot, so a large slice limits how often the peak does one. */
#define FEW_SLOTS 8
#define RECENT_SWEEP_NS (100 * GS_MS)

struct totals {
    uint64_t used;
    uint64_t pending;
};

static struct totals add_up(struct gs_region *region, int gpu)
{
    struct totals totals = {0};
    uint32_t slots = gs_region_slots(region);
    for (uint32_t index = 0; index < slots; index++) {
        struct gs_slot_gpu *part = &region->usage->slots[index].gpus[gpu];
        /* A charge is added to used_bytes before it leaves pending_bytes, so read in this order. */
        totals.pending = gs_sum(totals.pending, GS_LOAD(part->pending_bytes));
        totals.used = gs_sum(totals.used, GS_LOAD(part->used_bytes));
    }
    totals.used = gs_sum(totals.used, gs_shares_orphaned_bytes(region, gpu));
    return totals;
}

uint64_t gs_ledger_used(struct gs_region *region, int gpu)
{
    return add_up(region, gpu).used;
}

static uint64_t own_use(struct gs_region *region, int gpu)
{
    return GS_LOAD(region->slot->gpus[gpu].used_bytes);
}

/* Adds up the slots and caches the result. The caller has read `generation` beforehand. */
static struct totals refresh_sum(struct gs_region *region, int gpu, uint64_t generation)
{
    struct totals totals = add_up(region, gpu);
    uint64_t others = gs_excess(gs_sum(totals.used, totals.pending), own_use(region, gpu));
    region->sum = (struct gs_cached_sum){generation, others, gpu};
    return totals;
}

/* Whether the cached sum is still valid and shows that `more` bytes fit within `bound`. */
static bool fits_cached_sum(struct gs_region *region, int gpu, uint64_t generation, uint64_t more,
                            uint64_t bound)
{
    const struct gs_cached_sum *sum = &region->sum;
    return sum->generation == generation && sum->gpu == gpu &&
           gs_sum(gs_sum(sum->others_bytes, own_use(region, gpu)), more) <= bound;
}

static bool commit(struct gs_region *region, int gpu, uint64_t bytes, uint64_t generation)
{
    struct gs_slot_gpu *own = &region->slot->gpus[gpu];
    GS_STORE(own->pending_bytes, bytes);
    bool won = GS_CAS(region->usage->generation, generation, generation + 1);
    if (won) {
        GS_STORE(own->used_bytes, gs_sum(GS_LOAD(own->used_bytes), bytes));
        region->sum.generation = generation + 1;
    }
    GS_STORE(own->pending_bytes, 0);
    return won;
}

bool gs_ledger_charge(struct gs_region *region, int gpu, uint64_t bytes)
{
    if (!gs_slots_acquire(region))
        return false;

    bool swept = false;
    int retries = PENDING_RETRIES;
    for (;;) {
        uint64_t generation = GS_LOAD(region->usage->generation);
        uint64_t limit = gs_ledger_limit(region, gpu);
        if (fits_cached_sum(region, gpu, generation, bytes, limit)) {
            if (commit(region, gpu, bytes, generation))
                return true;
            continue;
        }
        struct totals totals = refresh_sum(region, gpu, generation);
        uint64_t wanted = gs_sum(totals.used, bytes);
        if (gs_sum(wanted, totals.pending) <= limit) {
            if (commit(region, gpu, bytes, generation))
                return true;
        } else if (!swept) {
            gs_slots_sweep(region);
            swept = true;
        } else if (wanted <= limit && retries-- > 0) {
            gs_sleep(PENDING_SLEEP_NS);
            swept = false;
        } else {
            return false;
        }
    }
}

void gs_ledger_release(struct gs_region *region, int gpu, uint64_t bytes)
{
    if (!region->slot)
        return;
    struct gs_slot_gpu *own = &region->slot->gpus[gpu];
    GS_STORE(own->used_bytes, gs_excess(GS_LOAD(own->used_bytes), bytes));
}

void gs_ledger_note_peak(struct gs_region *region, int gpu)
{
    struct gs_gpu_usage *shared = &region->usage->gpus[gpu];
    uint64_t generation = GS_LOAD(region->usage->generation);
    if (!region->slot || fits_cached_sum(region, gpu, generation, 0, GS_LOAD(shared->peak_bytes)))
        return;
    uint64_t used = refresh_sum(region, gpu, generation).used;
    if (used <= GS_LOAD(shared->peak_bytes))
        return;

    if (gs_region_slots(region) <= FEW_SLOTS || gs_now() - region->swept_ns > RECENT_SWEEP_NS) {
        region->swept_ns = gs_now();
        if (gs_slots_sweep(region))
            used = gs_ledger_used(region, gpu);
    }
    /* A sum taken while shared memory passed from its owner to an importer may count it twice. */
    if (generation != GS_LOAD(region->usage->generation))
        used = gs_min(used, gs_ledger_used(region, gpu));
    used = gs_min(used, gs_ledger_limit(region, gpu));
    GS_RAISE(shared->peak_bytes, used);
}

void gs_ledger_note_refusal(struct gs_region *region, int gpu, uint64_t bytes)
{
    GS_STORE(region->usage->gpus[gpu].last_refused_bytes, bytes);
    GS_ADD(region->usage->gpus[gpu].refusals, 1);
}
