#include "limiter/throttle/policy/unthrottled.h"

/* The mean time between readings of the counters, before the rate limit. */
#define POLL_UNCERTAIN_NS (8.0 * GS_MS) /* the meter's bounds are more than WIDE_BOUNDS apart */
#define POLL_CONTENDED_NS (20.0 * GS_MS)
#define POLL_CAPPED_NS (100.0 * GS_MS)
#define POLL_UNCAPPED_NS (200.0 * GS_MS)
#define WIDE_BOUNDS 0.15

/* The slice's resident time between readings of the GPU's utilization. */
#define GPU_BUSY_CAPPED_NS (0.75 * GS_GPU_BUSY_PERIOD_NS)
#define GPU_BUSY_UNCAPPED_NS (500.0 * GS_MS)
/* The longest time between them. The driver keeps 14 seconds of samples. */
#define GPU_BUSY_MAX_SPAN_NS (10.0 * GS_SECOND)
/* The samples lag, so after a rise of this much the utilization is read again one period later. */
#define GPU_BUSY_RISE 0.2
#define TYPICAL_MAX_GPUS 8

/* Below this residency, reading the GPU's utilization could not change the charge by much. */
#define NEGLIGIBLE_RESIDENCY 0.02

/* Keeps the divisor in update_utilization away from 0. */
#define MAX_ATTRIBUTED 0.95

void gs_unthrottled_start(struct gs_policy *policy, const struct gs_throttle_input *in)
{
    policy->phase = GS_UNTHROTTLED;
    policy->demand = 0;
    policy->unthrottled = (struct gs_unthrottled){
        .counters_read_at = in->now,
        .uncharged_since = in->now,
        .gpu_busy_read_at = GS_LOAD(in->budget->gpu_busy_read_at),
    };
}

bool gs_unthrottled_is_resident(const struct gs_policy *policy)
{
    return policy->phase == GS_UNTHROTTLED && policy->meter.residency > NEGLIGIBLE_RESIDENCY;
}

/*
 * Readings are spaced by the slice's resident time, not by wall time. A GPU has one resident
 * context, so all of its slices together read no more often than one slice would. The host's rate
 * therefore grows with its GPUs, whose number is estimated by that of the readers.
 */
static bool gpu_busy_is_due(const struct gs_policy *policy, const struct gs_throttle_input *in)
{
    const struct gs_unthrottled *state = &policy->unthrottled;
    double elapsed = (double)gs_excess(state->counters_read_at, state->uncharged_since);
    if (state->resident_ns <= NEGLIGIBLE_RESIDENCY * elapsed)
        return false;
    if (elapsed >= (state->gpu_busy_steady ? GPU_BUSY_MAX_SPAN_NS : (double)GS_GPU_BUSY_PERIOD_NS))
        return true;
    double gpus = (double)gs_min(in->peers.host_readers, TYPICAL_MAX_GPUS);
    double rate_limit_ns = GS_READ_GPU_BUSY_NS / GS_LOCK_SHARE_GPU_BUSY * gpus;
    double interval_ns = gs_is_capped(in) ? GPU_BUSY_CAPPED_NS : GPU_BUSY_UNCAPPED_NS;
    return state->slice_resident_ns >= rate_limit_ns && state->slice_resident_ns >= interval_ns;
}

/* Charges the uncharged time by the formula in unthrottled.h. */
static void charge(struct gs_policy *policy, const struct gs_throttle_input *in, double gpu_busy)
{
    struct gs_unthrottled *state = &policy->unthrottled;
    uint64_t since = state->uncharged_since;
    double elapsed = (double)gs_excess(state->counters_read_at, since);
    double slice_busy_ns = gpu_busy * elapsed - state->others_busy_ns;
    if (gs_is_capped(in) && state->resident_ns > 0) {
        double used = state->resident_ns * gs_clamp(slice_busy_ns / state->slice_resident_ns, 0, 1);
        used = gs_budget_limit_to_elapsed(in->budget, since - GS_GPU_BUSY_PERIOD_NS, in->now, used);
        gs_budget_charge(in->budget, since, in->now, used, in->cap);
    }
    state->uncharged_since = state->counters_read_at;
    state->resident_ns = 0;
    state->slice_resident_ns = 0;
    state->others_busy_ns = 0;
}

/* Extends the totals of the uncharged time to `until`, at the present estimates. */
static void accumulate(struct gs_policy *policy, const struct gs_peer_stats *peers, uint64_t until)
{
    struct gs_unthrottled *state = &policy->unthrottled;
    double elapsed = (double)gs_excess(until, state->counters_read_at);
    double share = gs_clamp(policy->meter.residency, gs_meter_share(&policy->meter), 1);
    state->resident_ns += share * elapsed;
    state->slice_resident_ns += gs_clamp(share + peers->siblings_share, 0, 1) * elapsed;
    state->others_busy_ns += peers->others_min_busy * elapsed;
    state->counters_read_at = until;
}

/*
 * The utilization that users see is a best guess, where the charge is a cautious one. Some of the
 * GPU's time is attributed: this process's min_busy, and the other slices'. The rest of the
 * process's share is taken to be as busy as all unattributed time is on average:
 *
 *   min_busy + (share - min_busy) * (GPU's utilization - attributed) / (1 - attributed)
 */
static void update_utilization(struct gs_policy *policy, const struct gs_throttle_input *in,
                               double elapsed)
{
    double share = gs_policy_share(policy, in);
    double min_busy = gs_clamp(gs_meter_min_busy(&policy->meter), 0, share);
    double attributed = gs_clamp(min_busy + in->peers.others_min_busy, 0, MAX_ATTRIBUTED);
    double rest = gs_clamp((policy->unthrottled.gpu_busy - attributed) / (1 - attributed), 0, 1);
    double busy = min_busy + (share - min_busy) * rest;
    policy->min_busy = gs_clamp(min_busy, 0, policy->unthrottled.gpu_busy);
    policy->busy_ns += (uint64_t)(busy * elapsed);
    gs_ewma(&policy->utilization, busy, elapsed, GS_UTILIZATION_TAU_NS);
}

static void apply_gpu_busy(struct gs_policy *policy, const struct gs_throttle_input *in,
                           double over_span, double recent)
{
    struct gs_unthrottled *state = &policy->unthrottled;
    charge(policy, in, over_span);
    state->gpu_busy_steady = state->gpu_busy_known && recent < state->gpu_busy + GPU_BUSY_RISE;
    state->gpu_busy_known = true;
    state->gpu_busy = recent;
    state->gpu_busy_read_at = GS_LOAD(in->budget->gpu_busy_read_at);
}

void gs_unthrottled_use_sibling_reading(struct gs_policy *policy,
                                        const struct gs_throttle_input *in)
{
    if (GS_LOAD(in->budget->gpu_busy_read_at) != policy->unthrottled.gpu_busy_read_at) {
        apply_gpu_busy(policy, in, gs_from_ppm(GS_LOAD(in->budget->gpu_busy_span_ppm)),
                       gs_from_ppm(GS_LOAD(in->budget->gpu_busy_recent_ppm)));
        policy->unthrottled.is_reader = false;
    }
}

enum gs_action gs_unthrottled_next(struct gs_policy *policy, const struct gs_throttle_input *in)
{
    if (gpu_busy_is_due(policy, in))
        return GS_READ_GPU_BUSY;
    uint64_t due_at = gs_max(policy->unthrottled.counters_due_at, policy->next_poll_at);
    return in->now >= due_at ? GS_READ_COUNTERS : gs_wait_until(policy, due_at);
}

/* The further apart the meter's bounds are, the more the estimate depends on frequent samples. */
static double poll_interval_ns(const struct gs_meter *meter, const struct gs_throttle_input *in)
{
    if (meter->samples == 0)
        return gs_is_capped(in) ? POLL_CAPPED_NS : POLL_UNCAPPED_NS;
    double upper = gs_clamp(meter->upper_bound, 0, meter->residency + WIDE_BOUNDS / 2);
    return upper - meter->lower_bound > WIDE_BOUNDS ? POLL_UNCERTAIN_NS : POLL_CONTENDED_NS;
}

void gs_unthrottled_on_counters(struct gs_policy *policy, const struct gs_throttle_input *in,
                                const struct gs_switch_counts *counts)
{
    struct gs_unthrottled *state = &policy->unthrottled;
    double elapsed = (double)gs_excess(in->now, state->counters_read_at);
    struct gs_meter_interval interval = {
        .counts = counts ? *counts : (struct gs_switch_counts){.resident = true},
        .contended = counts && counts->restores > 0,
        .sampled = true,
        .runnable_ns = elapsed,
        .elapsed_ns = elapsed,
        .timeslice_ns = in->timeslice_ns,
    };
    gs_meter_update(&policy->meter, &interval);

    /* A process that is hardly ever resident pays for all of that time, and saves the reading. */
    accumulate(policy, &in->peers, in->now);
    double uncharged = (double)gs_excess(in->now, state->uncharged_since);
    if (state->resident_ns == 0 ||
        (uncharged >= GS_SECOND && state->resident_ns <= NEGLIGIBLE_RESIDENCY * uncharged))
        charge(policy, in, 1);

    update_utilization(policy, in, elapsed);

    /* Both waits are jittered, since either may be the one that times the next sample. */
    double wait_ns = poll_interval_ns(&policy->meter, in) * (0.75 + gs_policy_random(policy) / 2);
    state->counters_due_at = in->now + (uint64_t)wait_ns;
    double cost_ns = GS_READ_COUNTERS_NS * in->groups * (1 + gs_policy_random(policy) / 4);
    gs_policy_rate_limit(policy, in, cost_ns);
}

void gs_unthrottled_on_gpu_busy(struct gs_policy *policy, const struct gs_throttle_input *in,
                                double over_span, double recent)
{
    GS_STORE(in->budget->gpu_busy_span_ppm, gs_to_ppm(over_span));
    GS_STORE(in->budget->gpu_busy_recent_ppm, gs_to_ppm(recent));
    GS_STORE(in->budget->gpu_busy_read_at, in->now);
    apply_gpu_busy(policy, in, over_span, recent);
    policy->unthrottled.is_reader = true;
}

/*
 * The driver's samples lag by half a period on average, so the readings so far have missed that
 * much work. No later reading will catch up with it, so it is added here.
 */
void gs_unthrottled_finish(struct gs_policy *policy, const struct gs_throttle_input *in,
                           double gpu_busy)
{
    struct gs_unthrottled *state = &policy->unthrottled;
    uint64_t lag_ns = state->gpu_busy_known ? GS_GPU_BUSY_PERIOD_NS / 2 : 0;
    accumulate(policy, &in->peers, in->now + lag_ns);
    charge(policy, in, gpu_busy);
    state->uncharged_since = state->counters_read_at = in->now;
}
