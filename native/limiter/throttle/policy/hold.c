#include "limiter/throttle/policy/hold.h"

/* A hold lasts at least this long, since the first gaps are stretched until the pauses take effect.
 */
#define GRACE_NS (6 * GS_MS)

/* A hold has paid if its burst lasted this long, and at least PAYING_HOLD_TIMES hold times. */
#define PAYING_BURST_NS (20 * GS_MS)
#define PAYING_HOLD_TIMES 4

#define FIRST_BACKOFF_NS (20 * GS_MS)

/* After a quiet time, this many submissions start a hold in spite of the backoff. */
#define SUBMISSIONS_TO_RETRY 4

/* Polling slows after GS_MAX_GAP_NS with no submission, and again once the process is idle. */
#define QUIET_POLL_NS GS_MS
#define IDLE_AFTER_NS (2 * GS_SECOND)
#define IDLE_POLL_NS 2500000ULL

/* After a longer time between two polls of an active process, the thread had to wait for a CPU. */
#define LATE_POLL_NS (2ULL * GS_POLL_NS)

/* After a longer time between two polls, the process was stopped or the clock was set. */
#define MAX_POLL_GAP_NS GS_SECOND

void gs_hold_on_sample(struct gs_hold *hold, uint64_t now, bool resident)
{
    if (!hold->held_at)
        gs_gaps_on_sample(&hold->gaps, now - hold->submitted_at, resident);
}

static void on_submission(struct gs_hold *hold, uint64_t now, uint64_t previous_poll_at)
{
    uint64_t gap_ns = now - hold->submitted_at;
    if (gs_gaps_on_gap(&hold->gaps, now, gap_ns))
        hold->next_hold_at = now;
    if (gap_ns > GS_MAX_GAP_NS)
        hold->submissions = 0;
    /* If this poll is late, the submission may still have been on time, so it ends no burst. */
    uint64_t seen_gap_ns = gs_min(gap_ns, previous_poll_at + LATE_POLL_NS - hold->submitted_at);
    if (seen_gap_ns > gs_gaps_hold_time_ns(&hold->gaps) || gap_ns > GS_MAX_GAP_NS)
        hold->burst_started_at = now;
    hold->submitted_at = now;
    hold->submissions += hold->submissions <= SUBMISSIONS_TO_RETRY;

    if (!hold->held_at && (now >= hold->next_hold_at || hold->submissions == SUBMISSIONS_TO_RETRY ||
                           now - hold->burst_started_at >= PAYING_BURST_NS))
        hold->held_at = now;
}

/* The first hold that does not pay is forgiven, since it may be the tail of a burst that did. */
static void end_hold(struct gs_hold *hold, uint64_t now)
{
    uint64_t paying_ns =
        gs_max(PAYING_BURST_NS, PAYING_HOLD_TIMES * gs_gaps_hold_time_ns(&hold->gaps));
    if (hold->submitted_at - hold->held_at >= paying_ns) {
        hold->backoff_ns = 0;
        hold->next_hold_at = now;
    } else {
        hold->next_hold_at = now + hold->backoff_ns;
        hold->backoff_ns =
            gs_min(gs_max(2 * hold->backoff_ns, FIRST_BACKOFF_NS), GS_MAX_WAKE_GAP_NS);
    }
    hold->held_at = 0;
}

static uint64_t poll_interval_ns(uint64_t quiet_ns)
{
    if (quiet_ns > IDLE_AFTER_NS)
        return IDLE_POLL_NS;
    return quiet_ns > GS_MAX_GAP_NS ? QUIET_POLL_NS : GS_POLL_NS;
}

struct gs_hold_output gs_hold_poll(struct gs_hold *hold, const struct gs_hold_input *in)
{
    uint64_t now = in->now;
    if (now - hold->polled_at > MAX_POLL_GAP_NS) /* the difference wraps if the clock went back */
        *hold = (struct gs_hold){0};
    else if (hold->held_at)
        gs_gaps_on_held(&hold->gaps, now - hold->polled_at);
    uint64_t previous_poll_at = hold->polled_at;
    hold->polled_at = now;
    if (in->paused) {
        hold->held_at = 0;
        return (struct gs_hold_output){.sleep_ns = IDLE_POLL_NS};
    }

    if (in->submitted)
        on_submission(hold, now, previous_poll_at);
    uint64_t ends_at =
        gs_max(hold->submitted_at + gs_gaps_hold_time_ns(&hold->gaps), hold->held_at + GRACE_NS);
    if (hold->held_at && now >= ends_at)
        end_hold(hold, now);

    struct gs_hold_output out = {
        .wake = hold->held_at || (in->busy && now - hold->woke_at > GS_MAX_WAKE_GAP_NS),
        .sleep_ns = poll_interval_ns(now - hold->submitted_at),
    };
    if (hold->held_at)
        out.sleep_ns = gs_min(ends_at - now, GS_WAKE_INTERVAL_NS);
    if (out.wake)
        hold->woke_at = now;
    return out;
}
