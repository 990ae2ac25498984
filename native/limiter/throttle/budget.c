#include "limiter/throttle/budget.h"

/* A window that opens this late is made up for. */
#define SLACK_NS (2 * GS_MS)

/* A slice may run flat out for this long unpaced, as long as that is repaid soon. */
#define BURST_NS (250.0 * GS_MS)
#define SOON_NS (600.0 * GS_MS)

/* Marks further ahead than this were left by a clock that has been set back. */
#define MARK_AHEAD_NS GS_SECOND

static uint64_t paid_at(struct gs_budget *budget, uint64_t now)
{
    uint64_t stored = GS_LOAD(budget->paid_at);
    if (gs_excess(stored, now) <= GS_LONGEST_DEBT_NS + MARK_AHEAD_NS)
        return stored;
    GS_CAS(budget->paid_at, stored, now);
    return now;
}

void gs_budget_charge(struct gs_budget *budget, uint64_t from, uint64_t now, double busy_ns,
                      double cap)
{
    uint64_t before = 0;
    uint64_t after = 0;
    do {
        before = paid_at(budget, now);
        after = gs_max(before, gs_excess(gs_min(from, now), SLACK_NS)) + (uint64_t)(busy_ns / cap);
    } while (!GS_CAS(budget->paid_at, before, gs_min(after, now + GS_LONGEST_DEBT_NS)));
}

double gs_budget_debt_ns(struct gs_budget *budget, uint64_t now)
{
    return (double)gs_excess(paid_at(budget, now) + SLACK_NS, now) - (double)SLACK_NS;
}

bool gs_budget_overdrawn(struct gs_budget *budget, uint64_t now, double cap)
{
    double debt = gs_budget_debt_ns(budget, now);
    return debt > SOON_NS || debt > BURST_NS * (1 - cap) / cap;
}

double gs_budget_possible(struct gs_budget *budget, uint64_t from, uint64_t now, double busy_ns)
{
    for (;;) {
        uint64_t seen = GS_LOAD(budget->estimated_until);
        uint64_t start = gs_excess(seen, now) > MARK_AHEAD_NS ? from : gs_max(seen, from);
        uint64_t possible = gs_min((uint64_t)busy_ns, gs_excess(now, start));
        if (GS_CAS(budget->estimated_until, seen, start + possible))
            return (double)possible;
    }
}

uint64_t gs_budget_first_report(uint64_t *mark, uint64_t from, uint64_t now)
{
    for (;;) {
        uint64_t seen = GS_LOAD(*mark);
        uint64_t reported = gs_excess(seen, now) > MARK_AHEAD_NS ? 0 : seen;
        if (reported >= now)
            return 0;
        if (GS_CAS(*mark, seen, now))
            return gs_excess(now, gs_max(from, reported));
    }
}
