#include "limiter/throttle/step.h"

#include "limiter/throttle/failing.h"
#include "limiter/throttle/pause.h"
#include "limiter/throttle/policy/policy.h"
#include "limiter/throttle/scheduling.h"

/* The host may change the limits at any time, and has no way to wake the thread. */
#define MAX_SLEEP_NS (50 * GS_MS)

#define REFRESH_NS (200 * GS_MS)
#define RETRY_NS GS_SECOND
#define MAX_FRAME_NS (8 * GS_SECOND)

/* Every step publishes, so a sibling that is silent for this long was killed or stopped. */
#define SIBLING_TIMEOUT_NS (500 * GS_MS)

/*
 * What a process publishes for its siblings in its slot of the usage file, as 16-bit fixed-point
 * numbers. The order and the scales are a stored format.
 */
enum statistic {
    GROSS_SHARE,
    SHARE,
    DEMAND,
    RESTORES_PER_S,
    MAX_RESTORES_PER_S,
};

static const double scale[] = {
    [GROSS_SHARE] = UINT16_MAX, [SHARE] = UINT16_MAX,      [DEMAND] = UINT16_MAX,
    [RESTORES_PER_S] = 16,      [MAX_RESTORES_PER_S] = 16,
};

static void put(struct gs_slot_gpu *stats, enum statistic which, double value)
{
    GS_STORE(stats->throttle[which], (uint16_t)gs_clamp(value * scale[which], 0, UINT16_MAX));
}

static double get(struct gs_slot_gpu *stats, enum statistic which)
{
    return GS_LOAD(stats->throttle[which]) / scale[which];
}

_Static_assert(sizeof(struct gs_budget) <= sizeof((struct gs_gpu_usage *)0)->throttle,
               "it must fit");

static uint64_t frame_ns(uint32_t shift)
{
    return gs_min(GS_LOAD(gs_slice.limits->frame_us) * 1000ULL << shift, MAX_FRAME_NS);
}

static struct gs_throttle_input read_input(const struct gs_gpu_throttle *state, int gpu)
{
    const struct gs_gpu_limits *limits = &gs_slice.limits->gpus[gpu];
    struct gs_throttle_input in = {
        .now = gs_now(),
        .budget = (struct gs_budget *)gs_slice.usage->gpus[gpu].throttle,
        .cap = gs_clamp(gs_from_ppm(GS_LOAD(limits->cap_ppm)), 0.001, 1),
        .window_start = gs_from_ppm(GS_LOAD(limits->window_start_ppm)),
        .frame_ns = frame_ns(state->frame_shift),
        .peers = state->peers,
    };
    GS_EACH_GROUP (group, gpu) {
        in.groups++;
        in.timeslice_ns = group->timeslice_us * 1e3;
    }
    return in;
}

static void publish(struct gs_policy *policy, int gpu)
{
    struct gs_slot_gpu *own = &gs_slice.slot->gpus[gpu];
    GS_STORE(own->utilization_ppm, gs_to_ppm(policy->utilization));
    put(own, GROSS_SHARE, gs_meter_gross_share(&policy->meter));
    put(own, SHARE, gs_meter_share(&policy->meter));
    put(own, DEMAND, policy->demand);
    put(own, RESTORES_PER_S, policy->meter.restores_per_s);
    put(own, MAX_RESTORES_PER_S, policy->meter.max_restores_per_s);
    GS_STORE(own->measured_ns, gs_now());

    if (policy->busy_ns > 0 && !(gs_pause_reasons(gpu) & GS_FOR_SWAP))
        GS_STORE(gs_slice.usage->active_ns, gs_now());
    GS_ADD(gs_slice.usage->gpus[gpu].busy_ns, policy->busy_ns);
    GS_ADD(gs_slice.usage->gpus[gpu].throttled_ns, policy->throttled_ns);
    policy->busy_ns = 0;
    policy->throttled_ns = 0;
}

/* Adds the siblings' statistics to state->peers, and returns the slice's votes on time slices. */
static struct gs_quantum read_siblings(struct gs_gpu_throttle *state, int gpu)
{
    double restores = state->policy.meter.restores_per_s;
    double max_restores = state->policy.meter.max_restores_per_s;
    for (uint32_t i = 0; i < gs_region_slots(&gs_slice); i++) {
        struct gs_slot *slot = &gs_slice.usage->slots[i];
        struct gs_slot_gpu *stats = &slot->gpus[gpu];
        if (slot == gs_slice.slot ||
            gs_excess(state->refreshed_at, GS_LOAD(stats->measured_ns)) > SIBLING_TIMEOUT_NS)
            continue;
        state->peers.siblings_gross_share += get(stats, GROSS_SHARE);
        state->peers.siblings_share += get(stats, SHARE);
        state->peers.siblings_demand += get(stats, DEMAND);
        restores += get(stats, RESTORES_PER_S);
        double highest = get(stats, MAX_RESTORES_PER_S);
        max_restores = highest > max_restores ? highest : max_restores;
    }
    return gs_timeslice_vote(GS_LOAD(gs_slice.limits->gpus[gpu].quantum_us), restores,
                             max_restores);
}

/* Updates this process's presence locks, and starts state->peers afresh from the others'. */
static void exchange_presence(struct gs_presence *presence, struct gs_gpu_throttle *state, int gpu)
{
    const struct gs_policy *policy = &state->policy;
    bool resident = gs_unthrottled_is_resident(policy);
    bool reader = resident && policy->unthrottled.is_reader;
    state->registered_throttled = policy->phase != GS_UNTHROTTLED;
    gs_presence_open(presence, &gs_slice);
    gs_presence_register(presence, GS_COUNTER_METERED, gpu, state->active);
    gs_presence_register(presence, GS_COUNTER_THROTTLED, gpu, state->registered_throttled);
    gs_presence_register(presence, GS_COUNTER_READERS, gpu, reader);
    gs_presence_set_min_busy(presence, gpu, policy->min_busy);

    state->peers = (struct gs_peer_stats){
        .host_metered = gs_presence_count(presence, GS_COUNTER_METERED),
        .host_readers = gs_presence_count(presence, GS_COUNTER_READERS),
        .host_throttling = gs_presence_exceeds(presence, GS_COUNTER_THROTTLED, 0),
        .others_unthrottled = gs_presence_others_are(presence, gpu, GS_BUSY_UNTHROTTLED),
        .others_throttled = gs_presence_others_are(presence, gpu, GS_BUSY_THROTTLED),
        .others_min_busy = resident ? gs_presence_others_min_busy(presence, gpu) : 0,
    };
}

/* The frame doubles until the host's throttled processes fit their share of the driver's lock. */
static uint32_t choose_frame_shift(const struct gs_presence *presence)
{
    uint32_t shift = 0;
    while (
        frame_ns(shift) < MAX_FRAME_NS &&
        gs_presence_exceeds(presence, GS_COUNTER_THROTTLED, gs_throttled_capacity(frame_ns(shift))))
        shift++;
    return shift;
}

/*
 * The policy may never again need a call that has failed, and its mark would then stay for ever. So
 * such calls are repeated, within the idle processes' share of the driver's lock.
 */
static bool retry_is_due(const struct gs_gpu_throttle *state)
{
    double rate_limit_ns = GS_READ_GPU_BUSY_NS / GS_LOCK_SHARE_IDLE * state->peers.host_metered;
    return state->refreshed_at - state->retried_at >= gs_max(RETRY_NS, (uint64_t)rate_limit_ns);
}

static void set_timeslice(struct gs_gpu_throttle *state, const struct gs_quantum *quantum, int gpu)
{
    struct gs_throttle_input in = read_input(state, gpu);
    if (state->mode != GS_TIMESLICE_ORDINARY) /* the boost would only work against the mode */
        state->boost = (struct gs_timeslice_boost){.adjusted_at = in.now};
    uint32_t ordinary_us = gs_timeslice_us(&state->boost, quantum, &state->policy, &in);
    gs_scheduling_set_timeslice(gpu, gs_timeslice_in_mode(state->mode, ordinary_us));
}

/* Renews what is known about other processes, and what depends on it: the frame and time slice. */
static void refresh(struct gs_presence *presence, struct gs_gpu_throttle *state,
                    struct gs_watch *watch, int gpu)
{
    state->refreshed_at = gs_now();
    exchange_presence(presence, state, gpu);
    state->frame_shift = state->registered_throttled ? choose_frame_shift(presence) : 0;
    gs_priority_refresh(&state->priority, watch, presence, state->active ? &state->policy : NULL,
                        gpu);

    bool busy = gs_policy_is_busy(&state->policy);
    enum gs_activity activity =
        state->registered_throttled ? GS_BUSY_THROTTLED : GS_BUSY_UNTHROTTLED;
    struct gs_quantum quantum = read_siblings(state, gpu);
    gs_presence_vote(presence, gpu, busy ? activity : GS_IDLE, quantum.votes);
    if (!state->registered_throttled)
        gs_failing_report(gpu, GS_FAILING_PAUSE, true);
    bool retry = gs_failing(gpu) && retry_is_due(state);
    if (retry) {
        state->retried_at = state->refreshed_at;
        gs_scheduling_retry_measuring(gpu);
    }

    enum gs_timeslice_mode mode = gs_timeslice_mode(&state->priority.classes, &quantum);
    bool changed = quantum.quantum_us != state->quantum_us || mode != state->mode;
    state->quantum_us = quantum.quantum_us;
    state->mode = mode;
    if (busy || retry || changed)
        set_timeslice(state, &quantum, gpu);
}

static bool refresh_is_due(const struct gs_gpu_throttle *state, int gpu)
{
    return gs_now() - state->refreshed_at >= REFRESH_NS ||
           gs_priority_has_new_work(&state->priority, &state->policy) ||
           state->registered_throttled != (state->policy.phase != GS_UNTHROTTLED) ||
           state->quantum_us != GS_LOAD(gs_slice.limits->gpus[gpu].quantum_us);
}

/* Makes the driver call that the policy asked for, and reports the outcome to it. */
static void perform(enum gs_action action, struct gs_gpu_throttle *state, struct gs_watch *watch,
                    struct gs_throttle_input *in, int gpu)
{
    struct gs_policy *policy = &state->policy;
    if (action == GS_PAUSE || action == GS_RESUME) {
        bool ok = gs_pause_set(gpu, GS_FOR_CAP, action == GS_PAUSE);
        in->now = gs_now();
        (action == GS_PAUSE ? gs_throttled_on_pause : gs_throttled_on_resume)(policy, in, ok);
    } else if (action == GS_READ_COUNTERS) {
        struct gs_switch_counts counts;
        bool ok = gs_scheduling_read_counters(gpu, &counts);
        in->now = gs_now();
        gs_policy_on_counters(policy, in, ok ? &counts : NULL);
        if (ok)
            gs_priority_on_counters(&state->priority, watch, &counts);
    } else if (action == GS_CHECK_PENDING) {
        uint32_t checked = 0;
        bool pending = gs_scheduling_has_pending(gpu, &checked);
        gs_throttled_on_pending(policy, in, pending, checked);
    } else if (action == GS_READ_GPU_BUSY) {
        double over_span, recent;
        uint64_t span_ns = gs_excess(in->now, policy->unthrottled.uncharged_since);
        gs_scheduling_read_gpu_busy(gpu, span_ns, &over_span, &recent);
        gs_unthrottled_on_gpu_busy(policy, in, over_span, recent);
    }
}

void gs_throttle_finish(struct gs_gpu_throttle *state, int gpu)
{
    if (!state->active)
        return;
    struct gs_throttle_input in = read_input(state, gpu);
    gs_policy_finish(&state->policy, &in);
}

/* The last group on the GPU is gone. Publishing an empty state withdraws all that was published. */
static void deactivate(struct gs_presence *presence, struct gs_gpu_throttle *state,
                       struct gs_watch *watch, int gpu)
{
    gs_throttle_finish(state, gpu);
    struct gs_gpu_throttle empty = {.priority.involved = state->priority.involved};
    *state = (struct gs_gpu_throttle){0};
    gs_failing_report(gpu, UINT16_MAX, true);
    refresh(presence, &empty, watch, gpu);
    publish(&empty.policy, gpu);
}

/* Returns the time of the next step that this GPU needs. */
static uint64_t step_gpu(struct gs_throttle *throttle, int gpu)
{
    struct gs_presence *presence = &throttle->presence;
    struct gs_gpu_throttle *state = &throttle->gpus[gpu];
    struct gs_watch *watch = &throttle->watches[gpu];
    if (!gs_groups_next(gpu, NULL)) {
        if (state->active)
            deactivate(presence, state, watch, gpu);
        return UINT64_MAX;
    }
    state->active = true;
    if (refresh_is_due(state, gpu))
        refresh(presence, state, watch, gpu);
    if (!gs_groups_next(gpu, NULL)) /* a call failed, because the program has closed the device */
        return 0;

    struct gs_throttle_input in = read_input(state, gpu);
    uint64_t yield_at = gs_priority_step(&state->priority, watch, &state->policy, &in, gpu);
    if (yield_at == 0)
        return 0;
    enum gs_action action = gs_policy_next(&state->policy, &in);
    perform(action, state, watch, &in, gpu);
    publish(&state->policy, gpu);
    return action == GS_WAIT ? gs_min(state->policy.wake_at, yield_at) : 0;
}

uint64_t gs_throttle_step(struct gs_throttle *throttle)
{
    uint64_t wake_at = UINT64_MAX;
    for (uint32_t gpu = 0; gpu < gs_region_gpus(&gs_slice); gpu++)
        wake_at = gs_min(wake_at, step_gpu(throttle, (int)gpu));
    if (wake_at == UINT64_MAX && gs_groups.count == 0)
        return UINT64_MAX;
    return gs_min(gs_excess(wake_at, gs_now()), MAX_SLEEP_NS);
}
