#include "limiter/swap/demand.h"

#include "limiter/rm/process.h"
#include "limiter/swap/channels.h"
#include "limiter/swap/report.h"
#include "shm/ledger.h"
#include "shm/swap_ledger.h"

#define WAITER_POLL_NS GS_MS

/* How often the driver is asked about paused channels whose put pointers we cannot read. */
#define UNWATCHED_POLL_NS (100 * GS_MS)

/* The host takes a slice for idle 350 ms after active_ns (IDLE_MS in policy/residency/turns.ts). */
#define CHECK_IDLE_NS (250 * GS_MS)

static struct {
    uint32_t waiters; /* threads of the program; a futex */
    bool has_work;
    bool waiting, timed_out;
    uint64_t timeout_from_ns, updated_ns, polled_ns, checked_ns;
} demand;

void gs_demand_begin_wait(void)
{
    GS_ADD(demand.waiters, 1);
    gs_futex_wake(&demand.waiters);
    gs_swap_ledger_announce(&gs_slice);
}

void gs_demand_end_wait(void)
{
    GS_ADD(demand.waiters, -1);
}

bool gs_demand_has_timed_out(void)
{
    return GS_LOAD(demand.timed_out) && !gs_swap_ledger_is_suspended(&gs_slice);
}

static bool allowance_is_below_limit(void)
{
    for (int gpu = 0; gpu < (int)gs_region_gpus(&gs_slice); gpu++)
        if (gs_swap_ledger_allowance(&gs_slice, gpu) < gs_ledger_limit(&gs_slice, gpu))
            return true;
    return false;
}

enum gs_wait gs_demand_wait(uint64_t *timed_out_ns, bool displacing)
{
    gs_sleep(WAITER_POLL_NS);
    if (!gs_demand_has_timed_out()) {
        *timed_out_ns = 0;
        return GS_KEEP_WAITING;
    }
    if (!*timed_out_ns || (!displacing && allowance_is_below_limit()))
        *timed_out_ns = gs_now();
    return gs_excess(gs_now(), *timed_out_ns) > gs_demand_timeout_ns() ? GS_GIVE_UP : GS_TIMED_OUT;
}

uint64_t gs_demand_timeout_ns(void)
{
    return GS_LOAD(gs_slice.limits->swap_timeout_ms) * GS_MS;
}

/* Work that was submitted before the pause may have finished, which only the driver knows. */
void gs_demand_on_pause(void)
{
    if (gs_swap_channels_submitted())
        GS_STORE(gs_slice.usage->active_ns, gs_now());
    demand.has_work = demand.has_work || gs_swap_channels_have_work(GS_ALL_CHANNELS);
}

bool gs_demand_idle_check_is_due(void)
{
    uint64_t from = gs_max(GS_LOAD(gs_slice.usage->active_ns), demand.checked_ns);
    return gs_excess(gs_now(), from) > CHECK_IDLE_NS && !gs_swap_channels_are_paused() &&
           gs_swap_channels_may_have_work();
}

void gs_demand_check_idle(void)
{
    demand.checked_ns = gs_now();
    if (gs_swap_channels_pause() && gs_swap_channels_have_work(GS_USED_CHANNELS))
        GS_STORE(gs_slice.usage->active_ns, gs_now());
    gs_swap_channels_resume();
}

static void look_for_work(uint64_t now)
{
    bool paused = gs_swap_channels_are_paused();
    if (gs_swap_channels_submitted()) {
        GS_STORE(gs_slice.usage->active_ns, now);
        demand.has_work |= paused;
    }
    if (paused && !demand.has_work && now - demand.polled_ns > UNWATCHED_POLL_NS) {
        demand.polled_ns = now;
        demand.has_work = gs_swap_channels_have_work(GS_UNWATCHED_CHANNELS);
    }
}

/* The process goes on asking until all its memory is back, also while it runs from host RAM. */
void gs_demand_update(bool must_pause)
{
    uint64_t now = gs_now();
    look_for_work(now);
    bool waiting =
        GS_LOAD(demand.waiters) > 0 || (must_pause && (demand.has_work || demand.waiting));
    demand.has_work &= must_pause;

    bool suspended = gs_swap_ledger_is_suspended(&gs_slice);
    if (demand.waiting && !suspended)
        gs_report_waited(demand.updated_ns);
    if (waiting != demand.waiting) /* it has work now, or is about to run it */
        GS_STORE(gs_slice.usage->active_ns, now);
    if (waiting && !demand.waiting)
        GS_STORE(gs_swap_ledger_own(&gs_slice)->waiting_since_ns, now);
    if (!demand.waiting || suspended)
        demand.timeout_from_ns = now;
    uint64_t from = gs_max(demand.timeout_from_ns, GS_LOAD(gs_slice.swap->keep_waiting_ns));
    GS_STORE(demand.timed_out, waiting && gs_excess(now, from) > gs_demand_timeout_ns());
    demand.waiting = waiting;
    demand.updated_ns = now;
    gs_report_state(GS_SWAP_WAITING, waiting);
    gs_report_state(GS_SWAP_FROM_HOST, demand.timed_out);
}

void gs_demand_sleep(uint64_t ns)
{
    struct timespec timeout = gs_timespec(ns);
    gs_futex_wait(&demand.waiters, demand.waiting ? GS_LOAD(demand.waiters) : 0, &timeout);
}

void gs_demand_after_fork(void)
{
    demand = (__typeof__(demand)){0};
}
