#include "limiter/throttle/policy/policy.h"

/* The clock is CLOCK_REALTIME, so it can be set. A step back of less than this is ignored. */
#define MAX_STEP_BACK_NS (10 * GS_MS)

/* After a longer gap between two steps, the process was stopped or the clock was set forward. */
#define MAX_GAP_NS (2 * GS_SECOND)

/* The GPU's last reading may predate the final work, so assume at least this utilization. */
#define MIN_FINAL_GPU_BUSY 0.5

#define BUSY_UTILIZATION 0.01
#define BUSY_RESTORES_PER_S 2

/* Drops every stored time, after a jump of the clock. The first step also comes through here. */
static void restart(struct gs_policy *policy, const struct gs_throttle_input *in)
{
    policy->next_poll_at = 0;
    policy->random ^= in->now;
    if (policy->phase == GS_UNTHROTTLED) {
        gs_unthrottled_start(policy, in);
        return;
    }
    /* The channels may be paused, so they must be resumed before throttling stops. */
    policy->phase = GS_PAUSED;
    policy->throttled = (struct gs_throttled){.closed_at = in->now, .stop_throttling = true};
}

enum gs_action gs_policy_next(struct gs_policy *policy, const struct gs_throttle_input *in)
{
    bool gap = policy->phase == GS_UNTHROTTLED && in->now > policy->last_step_at + MAX_GAP_NS;
    if (gap || in->now + MAX_STEP_BACK_NS < policy->last_step_at)
        restart(policy, in);
    policy->last_step_at = in->now;
    if (policy->phase != GS_UNTHROTTLED)
        return gs_throttled_next(policy, in);

    gs_unthrottled_use_sibling_reading(policy, in);
    if (!gs_throttled_should_start(policy, in))
        return gs_unthrottled_next(policy, in);
    gs_unthrottled_finish(policy, in, policy->unthrottled.gpu_busy);
    gs_throttled_start(policy, in);
    return gs_throttled_next(policy, in);
}

void gs_policy_on_counters(struct gs_policy *policy, const struct gs_throttle_input *in,
                           const struct gs_switch_counts *counts)
{
    if (policy->phase == GS_UNTHROTTLED)
        gs_unthrottled_on_counters(policy, in, counts);
    else
        gs_throttled_on_counters(policy, in, counts);
}

void gs_policy_finish(struct gs_policy *policy, const struct gs_throttle_input *in)
{
    double gpu_busy = gs_clamp(policy->unthrottled.gpu_busy, MIN_FINAL_GPU_BUSY, 1);
    if (policy->phase == GS_UNTHROTTLED)
        gs_unthrottled_finish(policy, in, gpu_busy);
    else
        gs_throttled_finish(policy, in);
}

bool gs_policy_is_busy(const struct gs_policy *policy)
{
    return policy->utilization > BUSY_UTILIZATION || policy->demand > BUSY_UTILIZATION ||
           policy->meter.restores_per_s > BUSY_RESTORES_PER_S;
}
