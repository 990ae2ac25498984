#include "limiter/throttle/policy/budget.h"

/* The only credit that idle time earns. It makes up for a window that opens this late. */
#define SLACK_NS (2 * GS_MS)

/*
 * The burst allowance: a slice may use the whole GPU for BURST_NS, which leaves a debt of
 * BURST_NS * (1 - cap) / cap. Under a small cap that would take long to pay back, so the debt is
 * also limited to MAX_BURST_DEBT_NS.
 */
#define BURST_NS (250.0 * GS_MS)
#define MAX_BURST_DEBT_NS (600.0 * GS_MS)

/* A stored time that is further ahead than this means that the clock was set back. */
#define MAX_AHEAD_NS GS_SECOND

static uint64_t paid_at(struct gs_budget *budget, uint64_t now)
{
    uint64_t stored = GS_LOAD(budget->paid_at);
    if (gs_excess(stored, now) <= GS_MAX_DEBT_NS + MAX_AHEAD_NS)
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
    } while (!GS_CAS(budget->paid_at, before, gs_min(after, now + GS_MAX_DEBT_NS)));
}

double gs_budget_debt_ns(struct gs_budget *budget, uint64_t now)
{
    return (double)gs_excess(paid_at(budget, now) + SLACK_NS, now) - (double)SLACK_NS;
}

bool gs_budget_exceeded(struct gs_budget *budget, uint64_t now, double cap)
{
    double debt = gs_budget_debt_ns(budget, now);
    return debt > MAX_BURST_DEBT_NS || debt > BURST_NS * (1 - cap) / cap;
}

double gs_budget_limit_to_elapsed(struct gs_budget *budget, uint64_t from, uint64_t now,
                                  double busy_ns)
{
    for (;;) {
        uint64_t seen = GS_LOAD(budget->estimated_until);
        uint64_t start = gs_excess(seen, now) > MAX_AHEAD_NS ? from : gs_max(seen, from);
        uint64_t fitting = gs_min((uint64_t)busy_ns, gs_excess(now, start));
        if (GS_CAS(budget->estimated_until, seen, start + fitting))
            return (double)fitting;
    }
}

uint64_t gs_budget_count_once(uint64_t *watermark, uint64_t from, uint64_t now)
{
    for (;;) {
        uint64_t seen = GS_LOAD(*watermark);
        uint64_t counted_until = gs_excess(seen, now) > MAX_AHEAD_NS ? 0 : seen;
        if (counted_until >= now)
            return 0;
        if (GS_CAS(*watermark, seen, now))
            return gs_excess(now, gs_max(from, counted_until));
    }
}
