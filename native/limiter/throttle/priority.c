#include "limiter/throttle/priority.h"

#include "limiter/throttle/failing.h"
#include "limiter/throttle/pause.h"
#include "limiter/throttle/policy/policy.h"
#include "shm/wakes.h"

/* To its meter, a process that yields looks idle. But one that has work gets a turn every 2 s. */
#define BUSY_AFTER_TURN_NS (3 * GS_SECOND)

/* The utilization of a process that starts work with the GPU to itself takes this long to show. */
#define BUSY_AFTER_START_NS GS_SECOND

#define CONTENDED_NS (50 * GS_MS)

#define ALL_FAILURES (GS_FAILING_YIELD | GS_FAILING_PUT_POINTERS | GS_FAILING_WATCH)

static const uint32_t *page;

/*
 * A process with no work does not listen for wakes, and its next work is noticed only after a
 * while. So it goes by the higher classes' locks, to have a short time slice from the first moment.
 * Once it works, that lapses as a wake would, since a frozen service keeps its lock.
 */
static bool higher_is_unheard(struct gs_priority_state *state, const struct gs_presence *presence,
                              enum gs_priority class, int gpu)
{
    uint64_t now = gs_now();
    for (enum gs_priority higher = GS_PRIORITY_HIGH; higher > class && !state->has_work; higher--)
        if (gs_presence_class_is_busy(presence, gpu, higher))
            state->seen_at = now;
    return state->seen_at > state->yield.heard_at && now - state->seen_at < GS_HIGHER_ACTIVE_NS;
}

static struct gs_classes read_classes(struct gs_priority_state *state,
                                      const struct gs_presence *presence, enum gs_priority class,
                                      int gpu)
{
    struct gs_classes classes = {
        .higher_active =
            class < GS_PRIORITY_HIGH && gs_yield_higher_is_active(&state->yield, gs_now()),
        .higher_unheard = higher_is_unheard(state, presence, class, gpu),
        .covers_bursts = state->yield.covers_bursts,
        .peers_busy = gs_presence_class_is_busy(presence, gpu, class),
    };
    for (enum gs_priority lower = GS_PRIORITY_LOW; lower < class; lower++)
        classes.lower_busy |= gs_presence_class_is_busy(presence, gpu, lower);
    return classes;
}

static bool has_work(const struct gs_priority_state *state, const struct gs_policy *policy)
{
    uint64_t busy_for_ns = state->classes.higher_active ? BUSY_AFTER_TURN_NS : BUSY_AFTER_START_NS;
    return gs_policy_is_busy(policy) || gs_now() - state->worked_at < busy_for_ns;
}

bool gs_priority_has_new_work(const struct gs_priority_state *state, const struct gs_policy *policy)
{
    return state->involved && !state->has_work && has_work(state, policy);
}

static void withdraw(struct gs_priority_state *state, struct gs_watch *watch,
                     struct gs_presence *presence, int gpu)
{
    gs_presence_set_class(presence, gpu, GS_PRIORITY_NORMAL, false);
    gs_watch_assign(watch, &(struct gs_watch_task){0}, gpu);
    gs_failing_report(gpu, ALL_FAILURES, true);
    state->involved = state->listens = false;
    state->classes = (struct gs_classes){0};
}

void gs_priority_refresh(struct gs_priority_state *state, struct gs_watch *watch,
                         struct gs_presence *presence, const struct gs_policy *policy, int gpu)
{
    enum gs_priority class = gs_region_priority(&gs_slice);
    if (!gs_presence_priority_is_set(presence, gpu, policy && class != GS_PRIORITY_NORMAL) ||
        !policy) {
        if (state->involved)
            withdraw(state, watch, presence, gpu);
        return;
    }
    state->involved = true;
    state->has_work = has_work(state, policy);
    gs_presence_set_class(presence, gpu, class, state->has_work);
    state->classes = read_classes(state, presence, class, gpu);

    if (!page)
        page = gs_wakes_map(&gs_slice);
    struct gs_watch_task task = {
        .page = page,
        .gpu_key = gs_region_gpu_key(&gs_slice, gpu),
        .class = class,
        .sends = page && state->classes.lower_busy,
        .listens = page && state->has_work && class < GS_PRIORITY_HIGH,
        .busy = gs_policy_is_busy(policy),
    };
    /* The thread starts after the step that first gives it a task, so judge the previous task. */
    gs_failing_report(gpu, GS_FAILING_WATCH, page && (watch->started || !gs_watch_has_task(watch)));
    gs_failing_report(gpu, GS_FAILING_PUT_POINTERS, gs_watch_assign(watch, &task, gpu));
    if (!state->classes.higher_active)
        gs_failing_report(gpu, GS_FAILING_YIELD, true);
    state->listens = task.listens;
}

uint64_t gs_priority_step(struct gs_priority_state *state, struct gs_watch *watch,
                          struct gs_policy *policy, struct gs_throttle_input *in, int gpu)
{
    if (!state->involved && !state->yield.paused)
        return UINT64_MAX;
    uint8_t reasons = gs_pause_reasons(gpu);
    GS_STORE(watch->paused, reasons != 0);
    struct gs_yield_input wakes = {
        .heard_at = state->listens ? GS_LOAD(watch->heard_at) : 0,
        .cap_paused = reasons & GS_FOR_CAP,
    };
    in->now = gs_now(); /* not before the wake */
    enum gs_action action = gs_yield_next(&state->yield, &wakes, in);
    GS_ADD(gs_slice.usage->gpus[gpu].yielded_ns, state->yield.yielded_ns);
    state->yield.yielded_ns = 0;
    if (action == GS_WAIT)
        return state->yield.wake_at;

    /* If it had the GPU to itself until now, its last context switch may be long ago. */
    if (action == GS_PAUSE && gs_policy_is_busy(policy))
        state->worked_at = in->now;
    bool ok = gs_pause_set(gpu, GS_FOR_PRIORITY, action == GS_PAUSE);
    in->now = gs_now();
    if (action == GS_PAUSE)
        gs_yield_on_pause(&state->yield, policy, in, ok);
    else
        gs_yield_on_resume(&state->yield, in, ok);
    return 0;
}

void gs_priority_on_counters(struct gs_priority_state *state, struct gs_watch *watch,
                             const struct gs_switch_counts *counts)
{
    if (counts->restores > 0)
        state->worked_at = state->ran_at = gs_now();
    if (!state->involved)
        return;
    /* With no recent switch, nobody may have wanted the GPU, and an idle context stays resident. */
    if (!GS_LOAD(watch->paused) && (!counts->resident || gs_now() - state->ran_at < CONTENDED_NS))
        gs_watch_on_sample(watch, counts->resident);
}
