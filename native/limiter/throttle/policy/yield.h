/*
 * The lower class's half of priority: it pauses while wakes from a higher class keep coming, and
 * resumes when they have stopped. Two limits apply, whatever the wakes say:
 *
 *   - In every 2 s it runs for a while, so that watchdogs do not fire.
 *   - Its pauses keep to its share of the driver's lock. It skips those that would not.
 */
#ifndef GPUSLICE_YIELD_H
#define GPUSLICE_YIELD_H

#include "limiter/throttle/policy/hold.h"
#include "limiter/throttle/policy/state.h"

/* The wakes have stopped once there has been none for this long, or longer if they come unevenly.
 */
#define GS_MIN_SILENCE_NS (4ULL * GS_WAKE_INTERVAL_NS)

/* A higher class counts as active for this long after its last wake. */
#define GS_HIGHER_ACTIVE_NS (GS_MAX_WAKE_GAP_NS * 3 / 2)

/* The state of one process on one GPU. It starts as all zero. */
struct gs_yield {
    bool paused;
    uint64_t wake_at;
    uint64_t yielded_ns; /* time paused; the caller collects it and sets it to 0 */

    uint64_t last_step_at;
    uint64_t heard_at; /* the last wake */
    uint64_t silence_ns;
    uint64_t paused_at;
    uint64_t resumed_after; /* the last wake before the last resume */
    uint64_t retry_at;      /* after a call has failed */

    uint64_t stretch_started_at; /* the first pause since it last ran for long enough */
    uint64_t run_owed_ns;        /* how much longer it must run to end that stretch */
    uint64_t lock_paid_at;       /* a leaky bucket in virtual time, as in budget.h */
    bool covers_bursts;          /* the last pause lasted for the whole of a long burst */
};

struct gs_yield_input {
    uint64_t heard_at; /* the time of the last wake; 0 if there is none, or nothing to pause for */
    bool cap_paused;   /* the cap has the process paused */
};

/* Returns GS_WAIT, until yield->wake_at or the next wake after a silence; GS_PAUSE; or GS_RESUME.
 */
enum gs_action gs_yield_next(struct gs_yield *yield, const struct gs_yield_input *wakes,
                             const struct gs_throttle_input *in);

/* A pause also puts off the optional driver calls of `policy`, whose share of the lock it uses. */
void gs_yield_on_pause(struct gs_yield *yield, struct gs_policy *policy,
                       const struct gs_throttle_input *in, bool ok);

void gs_yield_on_resume(struct gs_yield *yield, const struct gs_throttle_input *in, bool ok);

/* Whether a higher class has sent a wake lately. */
bool gs_yield_higher_is_active(const struct gs_yield *yield, uint64_t now);

#endif
