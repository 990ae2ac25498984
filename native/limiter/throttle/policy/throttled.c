#include "limiter/throttle/policy/throttled.h"

#include "limiter/throttle/policy/unthrottled.h"

/* However large the debt, a window keeps this fraction of its normal length. */
#define MIN_WINDOW 0.125

/* A longer overrun means that the process was stopped, and then its queued work soon ran out. */
#define MAX_CHARGED_OVERRUN_NS (250 * GS_MS)

/* See back_off_if_starved. The mask selects the last four windows. */
#define MAX_BACK_OFF_NS (900 * GS_MS)
#define RECENT_WINDOWS 0xfU

/* On an H200, a context starts to run about this long before the call that resumes it returns. */
#define RUNS_BEFORE_RETURN_NS 100000

#define RETRY_NS (5 * GS_MS)
#define LEASE_FRAMES 3
#define HISTORY_WINDOWS 32   /* the bits in pending_history */
#define WINDOWS_UNTIL_IDLE 3 /* after this many idle windows, the demand is 0 at once */

/* Hysteresis, in fractions of the cap: see is_saturated_near_cap and end_window. */
#define START_ABOVE 0.93
#define STOP_BELOW 0.85
#define MIN_SAMPLES 6

/*
 * A slice's processes must all be throttled or none. So each one that sees a reason to throttle
 * renews a lease in the shared budget, and all of them throttle until it expires.
 */
static bool lease_is_active(const struct gs_throttle_input *in)
{
    uint64_t remaining = gs_excess(GS_LOAD(in->budget->throttle_until), in->now);
    return remaining > 0 && remaining <= GS_MAX_DEBT_NS;
}

static void renew_lease(const struct gs_throttle_input *in)
{
    GS_STORE(in->budget->throttle_until, in->now + LEASE_FRAMES * in->frame_ns);
}

/*
 * Context switches between busy processes waste a tenth of the GPU. So four busy slices with caps
 * of 25% would get 22% each, and never exceed their budgets. In separate windows they do not
 * switch, and get their 25%. Therefore a slice is also throttled when its gross share is near its
 * cap and it wants more: most of its time slices end in a preemption.
 */
static bool is_saturated_near_cap(const struct gs_policy *policy,
                                  const struct gs_throttle_input *in)
{
    const struct gs_meter *meter = &policy->meter;
    return meter->samples >= MIN_SAMPLES && meter->lower_bound > meter->upper_bound / 2 &&
           meter->upper_bound > gs_meter_gross_share(meter) / 2 &&
           gs_meter_gross_share(meter) + in->peers.siblings_gross_share >= START_ABOVE * in->cap;
}

bool gs_throttled_should_start(const struct gs_policy *policy, const struct gs_throttle_input *in)
{
    return gs_is_capped(in) && (lease_is_active(in) || is_saturated_near_cap(policy, in) ||
                                gs_budget_exceeded(in->budget, in->now, in->cap));
}

/* Starts with a window of length 0, so the first action is a pause, and assumes full demand. */
void gs_throttled_start(struct gs_policy *policy, const struct gs_throttle_input *in)
{
    renew_lease(in);
    policy->phase = GS_WINDOW_OPEN;
    policy->throttled = (struct gs_throttled){
        .opened_at = in->now,
        .close_at = in->now,
        .pending_history = UINT32_MAX,
    };
}

/* Frames start at multiples of their length on the clock, so all processes agree on them. */
static uint64_t next_window(const struct gs_throttle_input *in, uint64_t after)
{
    uint64_t offset = (uint64_t)(in->window_start * (double)in->frame_ns);
    return after + in->frame_ns - (after - offset) % in->frame_ns;
}

/*
 * The fraction of its open window in which the slice really has the GPU. Beside a busy neighbour
 * that is less than 1, and the window is lengthened to make up for it. But if all busy neighbours
 * are throttled too, it counts as 1, because longer windows would only overlap more.
 */
static double window_efficiency(const struct gs_policy *policy, const struct gs_throttle_input *in)
{
    double gross_share = gs_meter_gross_share(&policy->meter) + in->peers.siblings_gross_share;
    bool exclusive = gross_share >= GS_UNCONTENDED_SHARE || !policy->meter.samples ||
                     (in->peers.others_throttled && !in->peers.others_unthrottled);
    /* Halfway to the high estimate, so that an error leaves the slice under its cap. */
    double share = gs_meter_share(&policy->meter) + in->peers.siblings_share;
    return exclusive ? 1 : gs_clamp((share + gross_share) / 2, in->cap, 1);
}

enum gs_action gs_throttled_next(struct gs_policy *policy, const struct gs_throttle_input *in)
{
    struct gs_throttled *state = &policy->throttled;
    if (policy->phase == GS_PAUSED_TO_READ)
        return GS_READ_COUNTERS;
    if (policy->phase == GS_PAUSED_TO_CHECK)
        return GS_CHECK_PENDING;

    if (policy->phase == GS_WINDOW_OPEN && !gs_is_capped(in)) {
        gs_unthrottled_start(policy, in);
        return gs_unthrottled_next(policy, in);
    }
    if (policy->phase == GS_WINDOW_OPEN) {
        if (in->now >= state->close_at)
            return GS_PAUSE;
        if (state->sample_at && in->now >= state->sample_at)
            return GS_READ_COUNTERS;
        return gs_wait_until(policy, state->sample_at ? state->sample_at : state->close_at);
    }

    if (!gs_is_capped(in)) {
        state->stop_throttling = true;
        state->resume_not_before = gs_min(state->resume_not_before, in->now + RETRY_NS);
    }
    /* The call starts early by its own duration, so that it ends when the window is due. */
    uint64_t resume_at = next_window(in, state->opened_at + GS_RESUME_NS) - GS_RESUME_NS;
    bool at_once = state->stop_throttling || state->pause_failed;
    resume_at = gs_max(at_once ? 0 : resume_at, state->resume_not_before);
    return in->now >= resume_at ? GS_RESUME : gs_wait_until(policy, resume_at);
}

/* A call may first have waited for the driver's lock, so its effect is dated back from its end. */
static uint64_t took_effect_at(const struct gs_policy *policy, uint64_t now, uint64_t before_ns)
{
    return gs_max(policy->last_step_at, gs_excess(now, before_ns));
}

void gs_throttled_on_pause(struct gs_policy *policy, const struct gs_throttle_input *in, bool ok)
{
    policy->throttled.closed_at = took_effect_at(policy, in->now, GS_PAUSE_NS);
    policy->throttled.pause_failed = !ok;
    policy->phase = GS_PAUSED_TO_READ;
}

void gs_throttled_on_resume(struct gs_policy *policy, const struct gs_throttle_input *in, bool ok)
{
    struct gs_throttled *state = &policy->throttled;
    if (!ok) {
        state->resume_not_before = in->now + RETRY_NS;
        return;
    }
    /* If the call seems very slow, the thread was descheduled after it, while the channels ran. */
    state->opened_at = gs_min(took_effect_at(policy, in->now, RUNS_BEFORE_RETURN_NS),
                              policy->last_step_at + in->frame_ns / 4);
    if (state->idle_windows == 0)
        policy->throttled_ns += gs_budget_count_once(&in->budget->pause_counted_until,
                                                     state->closed_at, state->opened_at);
    if (state->stop_throttling) {
        gs_unthrottled_start(policy, in);
        return;
    }

    /* After a failed pause, the next attempt is one frame later. */
    double frame = (double)in->frame_ns;
    double earned = frame - gs_budget_debt_ns(in->budget, state->opened_at);
    double length = in->cap * gs_clamp(earned, MIN_WINDOW * frame, 2 * frame);
    length = gs_clamp(length / window_efficiency(policy, in), 0, frame);
    length = state->pause_failed ? frame : length;
    state->close_at = state->opened_at + (uint64_t)length;

    /* If the last window was contended, sample residency at a random point of this one. */
    state->sample_at = 0;
    if (state->window.contended && in->now >= policy->next_poll_at)
        state->sample_at = state->opened_at + (uint64_t)(length * gs_policy_random(policy));
    state->window = (struct gs_meter_interval){0};
    policy->phase = GS_WINDOW_OPEN;
}

/* The slice's processes have the same window, so it is charged once and not once for each. */
static void charge_window(struct gs_policy *policy, const struct gs_throttle_input *in,
                          uint64_t until)
{
    uint64_t open_ns =
        gs_budget_count_once(&in->budget->window_charged_until, policy->throttled.opened_at, until);
    if (gs_is_capped(in))
        gs_budget_charge(in->budget, until - open_ns, in->now,
                         (double)open_ns * window_efficiency(policy, in), in->cap);
}

/*
 * A thread that is starved of CPU cannot close a window on time, however short it is. So when
 * windows close late repeatedly, the process stays paused until the debt is paid, and skips some.
 */
static void back_off_if_starved(struct gs_throttled *state, const struct gs_throttle_input *in,
                                uint64_t overrun)
{
    bool late = overrun > in->frame_ns / 4;
    if (late && (state->late_history & RECENT_WINDOWS) && !state->pause_failed) {
        double debt = gs_budget_debt_ns(in->budget, in->now);
        state->resume_not_before = in->now + (uint64_t)gs_clamp(debt, 0, MAX_BACK_OFF_NS);
    }
    state->late_history = state->late_history << 1 | late;
}

/* Charges for a window that has closed, updates the results, and decides whether to go on. */
static void end_window(struct gs_policy *policy, const struct gs_throttle_input *in)
{
    struct gs_throttled *state = &policy->throttled;
    uint64_t overrun = gs_min(gs_excess(state->closed_at, state->close_at), MAX_CHARGED_OVERRUN_NS);
    if (state->idle_windows == 0)
        charge_window(policy, in, state->close_at + overrun);
    back_off_if_starved(state, in, overrun);

    /* The end of each window is a sample of whether the process has work at an arbitrary time. */
    double has_work = (double)__builtin_popcount(state->pending_history) / HISTORY_WINDOWS;
    policy->demand = gs_policy_share(policy, in) * has_work;
    double busy_ns = policy->demand * state->window.runnable_ns;
    policy->busy_ns += (uint64_t)busy_ns;
    if (state->window.elapsed_ns > 0)
        gs_ewma(&policy->utilization, gs_clamp(busy_ns / state->window.elapsed_ns, 0, 1),
                state->window.elapsed_ns, GS_UTILIZATION_TAU_NS);
    policy->min_busy = policy->utilization;

    bool in_debt = gs_budget_debt_ns(in->budget, in->now) > 2.0 * (double)in->frame_ns ||
                   (state->idle_windows > 0 && gs_budget_exceeded(in->budget, in->now, in->cap));
    if (in_debt || policy->demand + in->peers.siblings_demand >= STOP_BELOW * in->cap)
        renew_lease(in);
    state->stop_throttling = !lease_is_active(in);
    policy->phase = GS_PAUSED;
}

static void record_pending(struct gs_throttled *state, bool pending)
{
    bool idle = state->idle_windows >= WINDOWS_UNTIL_IDLE;
    state->pending_history = idle ? 0 : state->pending_history << 1 | pending;
}

/* Gives the meter the window that has closed. It ignores the first, whose elapsed_ns is 0. */
static void meter_window(struct gs_policy *policy, const struct gs_throttle_input *in)
{
    struct gs_throttled *state = &policy->throttled;
    struct gs_meter_interval *window = &state->window;
    bool first = state->previous_closed_at == 0;
    window->runnable_ns = (double)gs_excess(state->closed_at, state->opened_at);
    window->elapsed_ns = first ? 0 : (double)gs_excess(state->closed_at, state->previous_closed_at);
    window->timeslice_ns = in->timeslice_ns;
    state->previous_closed_at = state->closed_at;

    /*
     * The resume itself causes one restore, if there is work. With no second one the process had
     * the GPU for the whole window, unless an unthrottled neighbour took it for the rest.
     */
    window->contended = window->counts.restores > (in->peers.others_unthrottled ? 0 : 1);
    if (!window->contended) {
        window->counts.resident = window->counts.restores > 0;
        window->sampled = true;
    }
    gs_meter_update(&policy->meter, window);
    state->idle_windows = first || window->counts.restores > 0 ? 0 : state->idle_windows + 1;
}

void gs_throttled_on_counters(struct gs_policy *policy, const struct gs_throttle_input *in,
                              const struct gs_switch_counts *counts)
{
    struct gs_throttled *state = &policy->throttled;
    struct gs_switch_counts *sum = &state->window.counts;
    /* After a failed pause the context was never saved, so its counters say nothing either. */
    if (!counts || state->pause_failed) {
        sum->restores = sum->max_restores = sum->preemptions = 1;
        sum->resident = true;
    } else {
        sum->restores += counts->restores;
        sum->max_restores += counts->max_restores;
        sum->preemptions += counts->preemptions;
    }
    if (policy->phase == GS_WINDOW_OPEN) { /* the reading was the sample at sample_at */
        sum->resident = !counts || counts->resident;
        state->window.sampled = true;
        state->sample_at = 0;
        gs_policy_rate_limit(policy, in, GS_READ_COUNTERS_NS * in->groups);
        return;
    }

    /*
     * A preemption shows that work is pending, and no restore shows that none is. Otherwise the
     * channels must be asked, since a short kernel finishes before it can be preempted.
     */
    meter_window(policy, in);
    if (state->idle_windows > 0 || sum->preemptions > 0) {
        record_pending(state, state->idle_windows == 0);
    } else if (in->now >= policy->next_poll_at) {
        policy->phase = GS_PAUSED_TO_CHECK;
        return;
    }
    end_window(policy, in);
}

/* gs_throttled_capacity allows for checking one channel in each frame. More are rate-limited. */
void gs_throttled_on_pending(struct gs_policy *policy, const struct gs_throttle_input *in,
                             bool pending, uint32_t channels_checked)
{
    if (channels_checked > 1)
        gs_policy_rate_limit(policy, in, (double)GS_CHECK_CHANNEL_NS * (channels_checked - 1));
    record_pending(&policy->throttled, pending);
    end_window(policy, in);
}

void gs_throttled_finish(struct gs_policy *policy, const struct gs_throttle_input *in)
{
    if (policy->phase == GS_WINDOW_OPEN && policy->throttled.idle_windows == 0)
        charge_window(policy, in, gs_min(in->now, policy->throttled.close_at));
}

uint32_t gs_throttled_capacity(uint64_t frame_ns)
{
    double per_frame = GS_PAUSE_NS + GS_READ_COUNTERS_NS + GS_CHECK_CHANNEL_NS + GS_RESUME_NS;
    return (uint32_t)((double)frame_ns * GS_LOCK_SHARE_THROTTLING / per_frame);
}
