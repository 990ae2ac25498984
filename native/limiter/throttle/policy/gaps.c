#include "limiter/throttle/policy/gaps.h"

/* The least hold time. It covers tokens 2 ms apart, and not 1 ms requests with 2 ms between them.
 */
#define MIN_HOLD_NS 2300000ULL

/*
 * A sequential test of whether more than three quarters of the samples find the context resident:
 * each that does adds 1 to the score, and each that does not subtracts IDLE_PENALTY.
 */
#define IDLE_PENALTY 3
#define ENOUGH_SCORE 6

#define MIN_VALID_NS (5 * GS_SECOND)
#define MAX_VALID_NS (40 * GS_SECOND)

/* See notice_shorter_gaps. */
#define SHORTER_FOR_NS (100 * GS_MS)
#define SETTLING_NS (600 * GS_MS)

uint64_t gs_gaps_hold_time_ns(const struct gs_gaps *gaps)
{
    return gs_max(gaps->learned_ns, MIN_HOLD_NS);
}

void gs_gaps_on_sample(struct gs_gaps *gaps, uint64_t age_ns, bool resident)
{
    gaps->sample_age_ns = age_ns;
    gaps->sample_resident = resident;
}

void gs_gaps_on_held(struct gs_gaps *gaps, uint64_t elapsed_ns)
{
    gaps->held_ns += elapsed_ns;
    if (gaps->held_ns > gaps->valid_for_ns)
        gaps->learned_ns = 0;
}

/*
 * Gaps that shrink soon after the hold time was learned had been stretched by the lower classes'
 * work. If they shrink later, the load is a different one, and what was learned no longer applies.
 */
static void notice_shorter_gaps(struct gs_gaps *gaps, uint64_t now, uint64_t gap_ns)
{
    if (gap_ns >= gaps->learned_ns / 2)
        gaps->long_gap_at = now;
    if (now - gaps->long_gap_at <= SHORTER_FOR_NS)
        return;
    gaps->long_gap_at = now;
    if (gaps->held_ns <= SETTLING_NS)
        gaps->learned_ns = gaps->learned_ns * 5 / 8;
    else
        *gaps = (struct gs_gaps){0};
}

/*
 * Early in a gap the context may still be waiting for its turn. At the very end it may be running
 * the next submission, which the poll has not seen yet.
 */
static bool is_telling(uint64_t age_ns, uint64_t gap_ns)
{
    return gap_ns > MIN_HOLD_NS && gap_ns <= GS_MAX_GAP_NS && age_ns >= gap_ns * 2 / 3 &&
           age_ns + GS_POLL_NS <= gap_ns;
}

bool gs_gaps_on_gap(struct gs_gaps *gaps, uint64_t now, uint64_t gap_ns)
{
    notice_shorter_gaps(gaps, now, gap_ns);
    uint64_t age_ns = gaps->sample_age_ns;
    gaps->sample_age_ns = 0;
    if (!is_telling(age_ns, gap_ns))
        return false;
    if (!gaps->sample_resident) {
        gaps->score = (uint32_t)gs_excess(gaps->score, IDLE_PENALTY);
        if (gaps->score == 0)
            *gaps = (struct gs_gaps){0};
        return false;
    }

    gaps->longest_busy_ns = gs_max(gaps->longest_busy_ns, gap_ns);
    if (++gaps->score < ENOUGH_SCORE)
        return false;
    *gaps = (struct gs_gaps){
        .score = ENOUGH_SCORE - 2,
        .learned_ns = gaps->longest_busy_ns * 5 / 4 + GS_POLL_NS,
        .valid_for_ns = gs_min(gs_max(2 * gaps->valid_for_ns, MIN_VALID_NS), MAX_VALID_NS),
        .long_gap_at = now,
    };
    return true;
}
