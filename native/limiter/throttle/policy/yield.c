#include "limiter/throttle/policy/yield.h"

/* It leaves a tenth of a second for a late thread and for the driver's lock. */
#define MAX_STRETCH_NS (1900 * GS_MS)

/* Longer than a higher class's time slice, so that the process gets at least one turn. */
#define RUN_OWED_NS (60 * GS_MS)

#define MAX_SILENCE_NS (10 * GS_MS)
#define LONG_BURST_NS (20 * GS_MS)

/* Pauses may take this much of the process's share of the driver's lock, and the meter the rest. */
#define PAUSES_PART 0.75
#define MAX_LOCK_DEBT_NS GS_SECOND

#define RETRY_RESUME_NS (5 * GS_MS)
#define RETRY_PAUSE_NS GS_SECOND

/* After a longer gap between two steps, the process was stopped or the clock was set. */
#define MAX_GAP_NS GS_SECOND

/* Drops every stored time. A process that is paused then resumes, and runs what it is owed. */
static void restart(struct gs_yield *yield, uint64_t now)
{
    *yield = (struct gs_yield){
        .paused = yield->paused,
        .last_step_at = now,
        .silence_ns = GS_MIN_SILENCE_NS,
        .run_owed_ns = yield->paused ? RUN_OWED_NS : 0,
    };
}

static void account(struct gs_yield *yield, bool cap_paused, const struct gs_throttle_input *in)
{
    if (yield->paused)
        yield->yielded_ns +=
            gs_budget_count_once(&in->budget->yield_counted_until, yield->last_step_at, in->now);
    else if (!cap_paused)
        yield->run_owed_ns = gs_excess(yield->run_owed_ns, in->now - yield->last_step_at);
    yield->last_step_at = in->now;
}

enum gs_action gs_yield_next(struct gs_yield *yield, const struct gs_yield_input *wakes,
                             const struct gs_throttle_input *in)
{
    uint64_t now = in->now;
    if (now - yield->last_step_at > MAX_GAP_NS) /* the difference wraps if the clock went back */
        restart(yield, now);
    account(yield, wakes->cap_paused, in);

    bool heard = now - wakes->heard_at < yield->silence_ns;
    if (wakes->heard_at)
        yield->heard_at = wakes->heard_at;
    bool must_run = yield->run_owed_ns > 0 && now - yield->stretch_started_at >= MAX_STRETCH_NS;
    if (must_run && yield->paused) /* in one piece, however much it ran earlier in the stretch */
        yield->run_owed_ns = gs_max(yield->run_owed_ns, RUN_OWED_NS);
    bool may_pause = gs_excess(yield->lock_paid_at, now) <= MAX_LOCK_DEBT_NS;
    bool wanted = heard && !must_run && (yield->paused || may_pause);
    if (heard && !wanted)
        yield->covers_bursts = false;
    else if (yield->paused && !heard)
        yield->covers_bursts = now - yield->paused_at >= LONG_BURST_NS;

    if (wanted != yield->paused && now >= yield->retry_at)
        return wanted ? GS_PAUSE : GS_RESUME;
    yield->wake_at = heard ? wakes->heard_at + yield->silence_ns : UINT64_MAX;
    if (wanted != yield->paused)
        yield->wake_at = gs_min(yield->wake_at, yield->retry_at);
    return GS_WAIT;
}

/* If the wakes came back so soon, the sender's thread was only late. Wait longer next time. */
static void learn_silence(struct gs_yield *yield)
{
    uint64_t gap_ns = yield->heard_at - yield->resumed_after;
    if (gap_ns < MAX_SILENCE_NS)
        yield->silence_ns = gs_min(gs_max(yield->silence_ns, gap_ns * 5 / 4), MAX_SILENCE_NS);
    else
        yield->silence_ns -= (yield->silence_ns - GS_MIN_SILENCE_NS) / 4;
}

void gs_yield_on_pause(struct gs_yield *yield, struct gs_policy *policy,
                       const struct gs_throttle_input *in, bool ok)
{
    double wait_ns = (double)(GS_PAUSE_NS + GS_RESUME_NS) * in->groups * in->peers.host_metered /
                     gs_lock_share(in);
    yield->lock_paid_at = gs_max(yield->lock_paid_at, in->now) + (uint64_t)(wait_ns / PAUSES_PART);
    policy->next_poll_at = gs_max(policy->next_poll_at, in->now) + (uint64_t)wait_ns;

    learn_silence(yield);
    yield->paused = true;
    yield->paused_at = in->now;
    if (yield->run_owed_ns == 0) {
        yield->run_owed_ns = RUN_OWED_NS;
        yield->stretch_started_at = in->now;
    }
    /* A failed pause may have disabled some channels. Ending the stretch leads to a resume. */
    if (!ok) {
        yield->stretch_started_at = 0;
        yield->run_owed_ns = RETRY_PAUSE_NS;
    }
}

void gs_yield_on_resume(struct gs_yield *yield, const struct gs_throttle_input *in, bool ok)
{
    account(yield, false, in);
    yield->paused = !ok;
    yield->resumed_after = yield->heard_at;
    yield->retry_at = ok ? 0 : in->now + RETRY_RESUME_NS;
}

bool gs_yield_higher_is_active(const struct gs_yield *yield, uint64_t now)
{
    return now - yield->heard_at < GS_HIGHER_ACTIVE_NS;
}
