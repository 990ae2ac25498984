/*
 * Pacing. A window is timed from the moment that it really opened and charged for as long as it
 * really stayed open. So a thread that wakes late, under a CPU quota or after a stop, still gets
 * its window, and any overrun shortens the next ones.
 */
#include "limiter/throttle/phases.h"

/* However deep the debt, a process keeps this much of its window. */
#define SHORTEST_WINDOW 0.125

/* A window that stood open for longer belonged to a stopped process, whose work soon ran dry. */
#define LONGEST_OVERRUN_NS (250 * GS_MS)
#define LONGEST_HOLD_NS (900 * GS_MS)

#define RECENT_WINDOWS 0xfU

/* Measured on an H200: loading the context takes most of what is left of the call that resumes it.
 */
#define RESTORED_BEFORE_NS 100000

#define RETRY_NS (5 * GS_MS)
#define VOTE_FRAMES 3
#define IDLE_FRAMES 3
#define HISTORY_FRAMES 32

/* Pacing ends when demand is below this much of the cap, so that it does not come and go. */
#define RELEASE_BELOW 0.85
#define PRESSING 0.93
#define SAMPLES_TO_TRUST 6

static bool has_vote(const struct gs_scene *scene)
{
    uint64_t ahead = gs_excess(GS_LOAD(scene->budget->paced_until), scene->now);
    return ahead > 0 && ahead <= GS_LONGEST_DEBT_NS;
}

static void vote(const struct gs_scene *scene)
{
    GS_STORE(scene->budget->paced_until, scene->now + VOTE_FRAMES * scene->frame_ns);
}

/*
 * Hogs that take turns lose a tenth of the card to switching, so four with caps of 25 would never
 * overdraw, and never get their 25. In separate windows they do.
 */
static bool presses_on_cap(const struct gs_pace *pace, const struct gs_scene *scene)
{
    const struct gs_meter *meter = &pace->meter;
    return meter->samples >= SAMPLES_TO_TRUST && meter->in_cut_turns > meter->in_turns / 2 &&
           meter->in_turns > pace->occupancy / 2 &&
           pace->occupancy + scene->company.others_occupancy >= PRESSING * scene->cap;
}

bool gs_paced_wanted(const struct gs_pace *pace, const struct gs_scene *scene)
{
    return gs_is_capped(scene) && (has_vote(scene) || presses_on_cap(pace, scene) ||
                                   gs_budget_overdrawn(scene->budget, scene->now, scene->cap));
}

void gs_paced_start(struct gs_pace *pace, const struct gs_scene *scene)
{
    vote(scene);
    pace->phase = GS_OPEN;
    pace->paced = (struct gs_paced_run){
        .opened_at = scene->now,
        .close_at = scene->now,
        .hungry = UINT32_MAX,
    };
}

static uint64_t next_window(const struct gs_scene *scene, uint64_t after)
{
    uint64_t offset = (uint64_t)(scene->window_start * (double)scene->frame_ns);
    return after + scene->frame_ns - (after - offset) % scene->frame_ns;
}

/*
 * The part of an open window that the slice gets. Beside a busy neighbour it needs a longer one,
 * unless all neighbours are paced: then longer windows would only run into each other.
 */
static double yield(const struct gs_pace *pace, const struct gs_scene *scene)
{
    double occupancy = pace->occupancy + scene->company.others_occupancy;
    bool to_itself = occupancy >= GS_ALONE || !pace->meter.samples ||
                     (scene->company.paced_rivals && !scene->company.free_rivals);
    /* Between the best estimate and the upper bound, so that an error leaves it under its cap. */
    double share = gs_meter_share(&pace->meter) + scene->company.others_share;
    return to_itself ? 1 : gs_clamp((share + occupancy) / 2, scene->cap, 1);
}

enum gs_action gs_paced_next(struct gs_pace *pace, const struct gs_scene *scene)
{
    struct gs_paced_run *run = &pace->paced;
    if (pace->phase == GS_JUST_CLOSED)
        return GS_READ_COUNTS;
    if (pace->phase == GS_IN_DOUBT)
        return GS_ASK_CHANNELS;

    if (pace->phase == GS_OPEN && !gs_is_capped(scene)) {
        gs_free_start(pace, scene);
        return gs_free_next(pace, scene);
    }
    if (pace->phase == GS_OPEN) {
        if (scene->now >= run->close_at)
            return GS_PAUSE;
        if (run->sample_at && scene->now >= run->sample_at)
            return GS_READ_COUNTS;
        return gs_wait_until(pace, run->sample_at ? run->sample_at : run->close_at);
    }

    run->release |= !gs_is_capped(scene);
    run->retry_at =
        gs_is_capped(scene) ? run->retry_at : gs_min(run->retry_at, scene->now + RETRY_NS);
    uint64_t open_at = run->release || run->failed
                           ? 0
                           : next_window(scene, run->opened_at + GS_RESUME_NS) - GS_RESUME_NS;
    open_at = gs_max(open_at, run->retry_at);
    return scene->now >= open_at ? GS_RESUME : gs_wait_until(pace, open_at);
}

/* A call may have queued for the driver's lock, so it is dated from its end. */
static uint64_t began(const struct gs_pace *pace, const struct gs_scene *scene, uint64_t cost_ns)
{
    return gs_max(pace->last_step, gs_excess(scene->now, cost_ns));
}

void gs_pace_paused(struct gs_pace *pace, const struct gs_scene *scene, bool succeeded)
{
    pace->paced.closed_at = began(pace, scene, GS_PAUSE_NS);
    pace->paced.failed = !succeeded;
    pace->phase = GS_JUST_CLOSED;
}

void gs_pace_resumed(struct gs_pace *pace, const struct gs_scene *scene, bool succeeded)
{
    struct gs_paced_run *run = &pace->paced;
    if (!succeeded) {
        run->retry_at = scene->now + RETRY_NS;
        return;
    }
    /* Unless the thread was held up after it, with the channels already running. */
    run->opened_at =
        gs_min(began(pace, scene, RESTORED_BEFORE_NS), pace->last_step + scene->frame_ns / 4);
    if (run->idle_frames == 0)
        pace->throttled_ns +=
            gs_budget_first_report(&scene->budget->throttled_until, run->closed_at, run->opened_at);
    if (run->release) {
        gs_free_start(pace, scene);
        return;
    }

    double frame = (double)scene->frame_ns;
    double earned = frame - gs_budget_debt_ns(scene->budget, run->opened_at);
    double length = scene->cap * gs_clamp(earned, SHORTEST_WINDOW * frame, 2 * frame);
    length = run->failed ? frame : gs_clamp(length / yield(pace, scene), 0, frame);
    run->close_at = run->opened_at + (uint64_t)length;

    bool sample = run->window.switched && scene->now >= pace->polls_paid_at;
    run->sample_at = sample ? run->opened_at + (uint64_t)(length * gs_pace_random(pace)) : 0;
    run->window = (struct gs_observation){0};
    pace->phase = GS_OPEN;
}

static void charge_window(struct gs_pace *pace, const struct gs_scene *scene, uint64_t until)
{
    uint64_t open_ns =
        gs_budget_first_report(&scene->budget->open_until, pace->paced.opened_at, until);
    if (gs_is_capped(scene))
        gs_budget_charge(scene->budget, until - open_ns, scene->now,
                         (double)open_ns * yield(pace, scene), scene->cap);
}

/* A thread that is starved of CPU cannot close a window on time. It opens fewer instead. */
static void hold_back_if_starved(struct gs_pace *pace, const struct gs_scene *scene,
                                 uint64_t overrun)
{
    struct gs_paced_run *run = &pace->paced;
    bool late = overrun > scene->frame_ns / 4;
    if (late && (run->late & RECENT_WINDOWS) && !run->failed)
        run->retry_at =
            scene->now +
            (uint64_t)gs_clamp(gs_budget_debt_ns(scene->budget, scene->now), 0, LONGEST_HOLD_NS);
    run->late = run->late << 1 | late;
}

/* Settles a window that has closed, and decides whether there is to be another. */
static void review(struct gs_pace *pace, const struct gs_scene *scene)
{
    struct gs_paced_run *run = &pace->paced;
    uint64_t overrun = gs_min(gs_excess(run->closed_at, run->close_at), LONGEST_OVERRUN_NS);
    if (run->idle_frames == 0)
        charge_window(pace, scene, run->close_at + overrun);
    hold_back_if_starved(pace, scene, overrun);

    double appetite = (double)__builtin_popcount(run->hungry) / HISTORY_FRAMES;
    pace->demand = gs_pace_share(pace, scene) * appetite;
    double busy_ns = pace->demand * run->window.open_ns;
    pace->busy_ns += (uint64_t)busy_ns;
    if (run->window.elapsed_ns > 0)
        gs_smooth(&pace->utilization, gs_clamp(busy_ns / run->window.elapsed_ns, 0, 1),
                  run->window.elapsed_ns, GS_DISPLAY_MEMORY_NS);

    pace->surely_busy = pace->utilization;

    bool in_debt =
        gs_budget_debt_ns(scene->budget, scene->now) > 2.0 * (double)scene->frame_ns ||
        (run->idle_frames > 0 && gs_budget_overdrawn(scene->budget, scene->now, scene->cap));
    if (in_debt || pace->demand + scene->company.others_demand >= RELEASE_BELOW * scene->cap)
        vote(scene);
    run->release = !has_vote(scene);
    pace->phase = GS_CLOSED;
}

static void remember(struct gs_pace *pace, const struct gs_scene *scene, bool hungry)
{
    struct gs_paced_run *run = &pace->paced;
    run->hungry = run->idle_frames >= IDLE_FRAMES ? 0 : run->hungry << 1 | hungry;
    review(pace, scene);
}

static void observe_window(struct gs_pace *pace, const struct gs_scene *scene)
{
    struct gs_paced_run *run = &pace->paced;
    struct gs_observation *window = &run->window;
    bool first = run->reviewed_at == 0;
    window->open_ns = (double)gs_excess(run->closed_at, run->opened_at);
    window->elapsed_ns = first ? 0 : (double)gs_excess(run->closed_at, run->reviewed_at);
    window->time_slice_ns = scene->time_slice_ns;
    run->reviewed_at = run->closed_at;

    /* One restore is the window's own. With no more than that, it may have had the GPU to itself.
     */
    window->switched = window->counts.turns > (scene->company.free_rivals ? 0 : 1);
    if (!window->switched) {
        window->counts.resident = window->counts.turns > 0;
        window->sampled = true;
    }
    gs_meter_observe(&pace->meter, window);
    pace->occupancy = gs_meter_occupancy(&pace->meter);
    run->idle_frames = first || window->counts.turns > 0 ? 0 : run->idle_frames + 1;
}

void gs_paced_counted(struct gs_pace *pace, const struct gs_scene *scene,
                      const struct gs_counts *counts)
{
    struct gs_paced_run *run = &pace->paced;
    struct gs_counts *sum = &run->window.counts;
    /* If the pause failed, the context was never saved, and its counters prove nothing. */
    if (!counts || run->failed) {
        *sum = (struct gs_counts){.turns = 1, .top_turns = 1, .cuts = 1, .resident = true};
    } else {
        sum->turns += counts->turns;
        sum->top_turns += counts->top_turns;
        sum->cuts += counts->cuts;
    }
    if (pace->phase == GS_OPEN) {
        sum->resident = !counts || counts->resident;
        run->window.sampled = true;
        run->sample_at = 0;
        gs_pace_spend(pace, scene, GS_COUNT_NS * scene->groups);
        return;
    }

    observe_window(pace, scene);
    /* Short kernels finish while they are being preempted, so no cut does not mean no work. */
    if (run->idle_frames > 0 || sum->cuts > 0)
        remember(pace, scene, run->idle_frames == 0);
    else if (scene->now >= pace->polls_paid_at)
        pace->phase = GS_IN_DOUBT;
    else
        review(pace, scene);
}

/* The frame's length allows for asking one channel: the one that had work last time. */
void gs_pace_asked(struct gs_pace *pace, const struct gs_scene *scene, bool waiting,
                   uint32_t channels_asked)
{
    if (channels_asked > 1)
        gs_pace_spend(pace, scene, (double)GS_ASK_CHANNEL_NS * (channels_asked - 1));
    remember(pace, scene, waiting);
}

void gs_paced_finish(struct gs_pace *pace, const struct gs_scene *scene)
{
    if (pace->phase == GS_OPEN && pace->paced.idle_frames == 0)
        charge_window(pace, scene, gs_min(scene->now, pace->paced.close_at));
}
