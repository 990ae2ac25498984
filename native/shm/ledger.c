/*
 * There is no shared total, because a process killed between two stores would leave it wrong for
 * good. Each process writes only its own slot, and a charge is a small transaction: read the
 * generation, add up the slots, publish a claim, and advance the generation by compare-and-swap.
 * Of those who read the same generation exactly one wins; the rest withdraw and count again.
 *
 * A process that finds the generation as it left it need not add up again, which among 256 slots
 * would take a tenth as long as the driver does.
 */
#include "shm/ledger.h"

#include "shm/shares.h"

/* A rival's claim is decided within microseconds, unless the rival is stopped. */
#define CLAIM_PATIENCE 50
#define CLAIM_NAP_NS 200000

/* A sweep costs a system call a slot, so in a large slice the peak makes do with a recent one. */
#define FEW_SLOTS 8
#define RECENT_SWEEP_NS (100 * GS_MS)

struct totals {
    uint64_t used;
    uint64_t claimed;
};

static struct totals add_up(struct gs_region *region, int gpu)
{
    struct totals totals = {0};
    uint32_t slots = gs_region_slots(region);
    for (uint32_t index = 0; index < slots; index++) {
        struct gs_slot_gpu *part = &region->usage->slots[index].gpus[gpu];
        /* A granted claim is added to the use before it is withdrawn, so this order sees it. */
        totals.claimed = gs_sum(totals.claimed, GS_LOAD(part->claim_bytes));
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

/* `generation` was read before this. */
static struct totals take_tally(struct gs_region *region, int gpu, uint64_t generation)
{
    struct totals totals = add_up(region, gpu);
    uint64_t others = gs_excess(gs_sum(totals.used, totals.claimed), own_use(region, gpu));
    region->tally = (struct gs_tally){generation, others, gpu};
    return totals;
}

static bool surely_fits(struct gs_region *region, int gpu, uint64_t generation, uint64_t more,
                        uint64_t ceiling)
{
    const struct gs_tally *tally = &region->tally;
    return tally->generation == generation && tally->gpu == gpu &&
           gs_sum(gs_sum(tally->others_bytes, own_use(region, gpu)), more) <= ceiling;
}

static bool commit(struct gs_region *region, int gpu, uint64_t bytes, uint64_t generation)
{
    struct gs_slot_gpu *own = &region->slot->gpus[gpu];
    GS_STORE(own->claim_bytes, bytes);
    bool won = GS_CAS(region->usage->generation, generation, generation + 1);
    if (won) {
        GS_STORE(own->used_bytes, gs_sum(GS_LOAD(own->used_bytes), bytes));
        region->tally.generation = generation + 1;
    }
    GS_STORE(own->claim_bytes, 0);
    return won;
}

bool gs_ledger_charge(struct gs_region *region, int gpu, uint64_t bytes)
{
    if (!gs_region_claim(region))
        return false;

    bool swept = false;
    int patience = CLAIM_PATIENCE;
    for (;;) {
        uint64_t generation = GS_LOAD(region->usage->generation);
        uint64_t limit = gs_ledger_limit(region, gpu);
        if (surely_fits(region, gpu, generation, bytes, limit)) {
            if (commit(region, gpu, bytes, generation))
                return true;
            continue;
        }
        struct totals totals = take_tally(region, gpu, generation);
        uint64_t wanted = gs_sum(totals.used, bytes);
        if (gs_sum(wanted, totals.claimed) <= limit) {
            if (commit(region, gpu, bytes, generation))
                return true;
        } else if (!swept) {
            gs_region_sweep(region);
            swept = true;
        } else if (wanted <= limit && patience-- > 0) {
            struct timespec nap = gs_timespec(CLAIM_NAP_NS);
            gs_syscall(SYS_nanosleep, (long)&nap, 0, 0, 0);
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
    if (!region->slot || surely_fits(region, gpu, generation, 0, GS_LOAD(shared->peak_bytes)))
        return;
    uint64_t used = take_tally(region, gpu, generation).used;
    if (used <= GS_LOAD(shared->peak_bytes))
        return;

    if (gs_region_slots(region) <= FEW_SLOTS || gs_now() - region->swept_ns > RECENT_SWEEP_NS) {
        region->swept_ns = gs_now();
        if (gs_region_sweep(region))
            used = gs_ledger_used(region, gpu);
    }
    /* A sum taken while memory changed hands may count it twice. */
    if (generation != GS_LOAD(region->usage->generation))
        used = gs_min(used, gs_ledger_used(region, gpu));
    used = gs_min(used, gs_ledger_limit(region, gpu));
    GS_RAISE (shared->peak_bytes, used)
        ;
}

void gs_ledger_note_refusal(struct gs_region *region, int gpu, uint64_t bytes)
{
    GS_STORE(region->usage->gpus[gpu].last_refused_bytes, bytes);
    GS_ADD(region->usage->gpus[gpu].refusals, 1);
}
