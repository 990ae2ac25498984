/*
 * Metering a process that is not paced. A context stays resident while it is idle, until another
 * has work, so residency alone overstates its use. The card's busy time is the other bound.
 */
#include "limiter/throttle/phases.h"

#define WIDE_BOUNDS 0.15
#define COUNT_IN_DOUBT_NS (8.0 * GS_MS)
#define COUNT_WHILE_SWITCHING_NS (20.0 * GS_MS)
#define COUNT_WHILE_CAPPED_NS (100.0 * GS_MS)
#define COUNT_OTHERWISE_NS (200.0 * GS_MS)

#define CARD_UNCAPPED_NS (500.0 * GS_MS)
#define CARD_LONGEST_NS (10.0 * GS_SECOND) /* the driver keeps 14 seconds of samples */
#define CARD_RISE 0.2
#define CARD_LOCK_SHARE 0.01
#define USUAL_MOST_GPUS 8

/* Below this residency, reading the card could not change the charge by much. */
#define NEGLIGIBLE 0.02
#define MOST_EXPLAINED 0.95

void gs_free_start(struct gs_pace *pace, const struct gs_scene *scene)
{
    pace->phase = GS_FREE;
    pace->demand = 0;
    pace->free = (struct gs_free_run){
        .counted_at = scene->now,
        .since = scene->now,
        .card_seen = GS_LOAD(scene->budget->card_read_at),
    };
}

bool gs_pace_is_resident(const struct gs_pace *pace)
{
    return pace->phase == GS_FREE && pace->meter.residency > NEGLIGIBLE;
}

bool gs_pace_reads_card(const struct gs_pace *pace)
{
    return gs_pace_is_resident(pace) && pace->free.is_reader;
}

/*
 * The card is read after so much residency of the slice, not after so much time. One context is
 * resident on a GPU at once, so this bounds the host's readings however many slices there are.
 */
static bool card_is_due(const struct gs_pace *pace, const struct gs_scene *scene)
{
    const struct gs_free_run *run = &pace->free;
    double elapsed = (double)gs_excess(run->counted_at, run->since);
    if (run->resident_ns <= NEGLIGIBLE * elapsed)
        return false;
    if (elapsed >= (run->card_settled ? CARD_LONGEST_NS : (double)GS_CARD_PERIOD_NS))
        return true;
    double sparing = GS_READ_CARD_NS / CARD_LOCK_SHARE *
                     (double)gs_min(scene->company.host_readers, USUAL_MOST_GPUS);
    double usual = gs_is_capped(scene) ? 0.75 * GS_CARD_PERIOD_NS : CARD_UNCAPPED_NS;
    return run->slice_resident_ns >= sparing && run->slice_resident_ns >= usual;
}

/*
 * What the card did, less what other slices are sure that they did, is the most that this slice can
 * have done. In doubt it pays for all of that: the cap wins.
 */
static void charge(struct gs_pace *pace, const struct gs_scene *scene, double card_busy)
{
    struct gs_free_run *run = &pace->free;
    double elapsed = (double)gs_excess(run->counted_at, run->since);
    double unexplained_ns = card_busy * elapsed - run->rivals_busy_ns;
    if (gs_is_capped(scene) && run->resident_ns > 0) {
        double busy_ns = run->resident_ns * gs_clamp(unexplained_ns / run->slice_resident_ns, 0, 1);
        busy_ns =
            gs_budget_possible(scene->budget, run->since - GS_CARD_PERIOD_NS, scene->now, busy_ns);
        gs_budget_charge(scene->budget, run->since, scene->now, busy_ns, scene->cap);
    }
    run->since = run->counted_at;
    run->resident_ns = 0;
    run->slice_resident_ns = 0;
    run->rivals_busy_ns = 0;
}

static void pass_time(struct gs_pace *pace, const struct gs_scene *scene)
{
    struct gs_free_run *run = &pace->free;
    double elapsed = (double)gs_excess(scene->now, run->counted_at);
    double share = gs_clamp(pace->meter.residency, gs_meter_share(&pace->meter), 1);
    run->resident_ns += share * elapsed;
    run->slice_resident_ns += gs_clamp(share + scene->company.others_share, 0, 1) * elapsed;
    run->rivals_busy_ns += scene->company.rivals_busy * elapsed;
    run->counted_at = scene->now;
}

/* The card's busy time that nobody is sure of is spread over the residency that nobody is. */
static void estimate_use(struct gs_pace *pace, const struct gs_scene *scene, double elapsed)
{
    double share = gs_pace_share(pace, scene);
    double sure = gs_clamp(gs_meter_surely_busy(&pace->meter), 0, share);
    double explained = gs_clamp(sure + scene->company.rivals_busy, 0, MOST_EXPLAINED);
    double rest = gs_clamp((pace->free.card_busy - explained) / (1 - explained), 0, 1);
    double busy = sure + (share - sure) * rest;
    pace->surely_busy = gs_clamp(sure, 0, pace->free.card_busy);
    pace->busy_ns += (uint64_t)(busy * elapsed);
    gs_smooth(&pace->utilization, busy, elapsed, GS_DISPLAY_MEMORY_NS);
}

static void apply_card(struct gs_pace *pace, const struct gs_scene *scene, double over_span,
                       double lately)
{
    struct gs_free_run *run = &pace->free;
    charge(pace, scene, over_span);
    /* A card that has just become busy is read again soon, since its samples lag. */
    run->card_settled = run->card_known && lately < run->card_busy + CARD_RISE;
    run->card_known = true;
    run->card_busy = lately;
    run->card_seen = GS_LOAD(scene->budget->card_read_at);
}

void gs_free_catch_up(struct gs_pace *pace, const struct gs_scene *scene)
{
    struct gs_budget *shared = scene->budget;
    if (GS_LOAD(shared->card_read_at) != pace->free.card_seen) {
        apply_card(pace, scene, gs_from_ppm(GS_LOAD(shared->card_busy_ppm[0])),
                   gs_from_ppm(GS_LOAD(shared->card_busy_ppm[1])));
        pace->free.is_reader = false;
    }
}

enum gs_action gs_free_next(struct gs_pace *pace, const struct gs_scene *scene)
{
    if (card_is_due(pace, scene))
        return GS_READ_CARD;
    uint64_t count_at = gs_max(pace->free.count_at, pace->polls_paid_at);
    return scene->now >= count_at ? GS_READ_COUNTS : gs_wait_until(pace, count_at);
}

/* The less the counts bound its share, the more samples it takes. */
static double count_interval_ns(const struct gs_meter *meter, const struct gs_scene *scene)
{
    if (meter->samples == 0)
        return gs_is_capped(scene) ? COUNT_WHILE_CAPPED_NS : COUNT_OTHERWISE_NS;
    double most = gs_clamp(meter->in_turns, 0, meter->residency + WIDE_BOUNDS / 2);
    bool in_doubt = most - meter->in_cut_turns > WIDE_BOUNDS;
    return in_doubt ? COUNT_IN_DOUBT_NS : COUNT_WHILE_SWITCHING_NS;
}

void gs_free_counted(struct gs_pace *pace, const struct gs_scene *scene,
                     const struct gs_counts *counts)
{
    struct gs_free_run *run = &pace->free;
    double elapsed = (double)gs_excess(scene->now, run->counted_at);
    struct gs_observation seen = {
        .counts = counts ? *counts : (struct gs_counts){.resident = true},
        .sampled = true,
        .open_ns = elapsed,
        .elapsed_ns = elapsed,
        .time_slice_ns = scene->time_slice_ns,
    };
    seen.switched = seen.counts.turns > 0;
    gs_meter_observe(&pace->meter, &seen);
    pace->occupancy = gs_meter_occupancy(&pace->meter);

    pass_time(pace, scene);
    double uncharged = (double)gs_excess(scene->now, run->since);
    if (run->resident_ns == 0 ||
        (uncharged >= GS_SECOND && run->resident_ns <= NEGLIGIBLE * uncharged))
        charge(pace, scene, 1);

    estimate_use(pace, scene, elapsed);

    double interval = count_interval_ns(&pace->meter, scene);
    run->count_at = scene->now + (uint64_t)(interval * (0.75 + gs_pace_random(pace) / 2));
    gs_pace_spend(pace, scene, GS_COUNT_NS * scene->groups * (1 + gs_pace_random(pace) / 4));
}

uint64_t gs_pace_card_span(const struct gs_pace *pace, const struct gs_scene *scene)
{
    return gs_excess(scene->now, pace->free.since);
}

void gs_pace_read_card(struct gs_pace *pace, const struct gs_scene *scene, double over_span,
                       double lately)
{
    GS_STORE(scene->budget->card_busy_ppm[0], gs_to_ppm(over_span));
    GS_STORE(scene->budget->card_busy_ppm[1], gs_to_ppm(lately));
    GS_STORE(scene->budget->card_read_at, scene->now);
    apply_card(pace, scene, over_span, lately);
    pace->free.is_reader = true;
}

/* The card's samples lag by half their period on average, and there will be no next reading. */
void gs_free_finish(struct gs_pace *pace, const struct gs_scene *scene, double card_busy)
{
    struct gs_free_run *run = &pace->free;
    uint64_t lag_ns = run->card_known ? GS_CARD_PERIOD_NS / 2 : 0;
    struct gs_scene later = *scene;
    later.now += lag_ns;
    pass_time(pace, &later);
    charge(pace, scene, card_busy);
    run->since = run->counted_at = scene->now;
}
