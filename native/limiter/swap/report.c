#include "limiter/swap/report.h"

#include "limiter/rm/process.h"
#include "shm/swap_ledger.h"

/* Objects that go the same way with less than this between them count as one move. */
#define SAME_MOVE_NS GS_SECOND

void gs_report_state(uint32_t flags, bool set)
{
    uint32_t *state = &gs_swap_ledger_own(&gs_slice)->state;
    if ((GS_LOAD(*state) & flags) == (set ? flags : 0))
        return;
    if (set)
        __atomic_or_fetch(state, flags, __ATOMIC_SEQ_CST);
    else
        __atomic_and_fetch(state, ~flags, __ATOMIC_SEQ_CST);
    gs_swap_ledger_announce(&gs_slice);
}

void gs_report_problem(enum gs_swap_problem problem)
{
    uint32_t *own = &gs_swap_ledger_own(&gs_slice)->problem;
    if (GS_LOAD(*own) == problem || GS_LOAD(*own) == GS_SWAP_TEST_FAILED)
        return;
    GS_STORE(*own, problem);
    gs_swap_ledger_announce(&gs_slice);
}

void gs_report_moved(uint32_t direction, uint64_t bytes, uint64_t started_ns)
{
    static uint32_t last_direction;
    static uint64_t last_ended_ns;
    struct gs_swap_totals *totals =
        direction == GS_SWAP_MOVING_OUT ? &gs_slice.swap->out : &gs_slice.swap->in;
    if (direction != last_direction || started_ns - last_ended_ns > SAME_MOVE_NS)
        GS_ADD(totals->moves, 1);
    last_direction = direction;
    last_ended_ns = gs_now();
    GS_ADD(totals->ns, gs_excess(last_ended_ns, started_ns));
    GS_ADD(totals->bytes, bytes);
    gs_swap_ledger_announce(&gs_slice);
}

void gs_report_waited(uint64_t since_ns)
{
    uint64_t now = gs_now();
    uint64_t counted = __atomic_exchange_n(&gs_slice.swap->waited_until_ns, now, __ATOMIC_SEQ_CST);
    GS_ADD(gs_slice.swap->waited_ns, gs_excess(now, gs_max(counted, since_ns)));
}
