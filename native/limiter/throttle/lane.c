#include "limiter/throttle/lane.h"

#include "limiter/rm/process.h"
#include "limiter/throttle/census.h"
#include "limiter/throttle/scheduling.h"

#define LOOK_AROUND_NS (200 * GS_MS)
#define SHORTEST_FRAME_US 1000
#define LONGEST_FRAME_NS (8 * GS_SECOND)

/* A living pacer publishes every 50 ms, so a process that was killed soon stops counting. */
#define SIBLING_SILENCE_NS (500 * GS_MS)

/* What a process publishes for its siblings in gs_slot_gpu.pace. */
enum figure {
    OCCUPANCY,
    SHARE,
    DEMAND,
    TURNS_PER_S,
    TOP_TURNS_PER_S,
};

static const double steps_per_unit[] = {
    [OCCUPANCY] = UINT16_MAX, [SHARE] = UINT16_MAX,   [DEMAND] = UINT16_MAX,
    [TURNS_PER_S] = 16,       [TOP_TURNS_PER_S] = 16,
};

static void put(struct gs_slot_gpu *part, enum figure figure, double value)
{
    GS_STORE(part->pace[figure], (uint16_t)gs_clamp(value * steps_per_unit[figure], 0, UINT16_MAX));
}

static double get(struct gs_slot_gpu *part, enum figure figure)
{
    return GS_LOAD(part->pace[figure]) / steps_per_unit[figure];
}

_Static_assert(sizeof(struct gs_budget) <= sizeof((struct gs_gpu_usage *)0)->pace, "it must fit");

static uint64_t frame_ns(uint32_t doublings)
{
    uint64_t shortest = gs_max(GS_LOAD(gs_slice.limits->frame_us), SHORTEST_FRAME_US) * 1000;
    return gs_min(shortest << doublings, LONGEST_FRAME_NS);
}

static struct gs_scene scene_of(const struct gs_lane *lane, int gpu)
{
    const struct gs_gpu_limits *limits = &gs_slice.limits->gpus[gpu];
    struct gs_scene scene = {
        .now = gs_now(),
        .budget = (struct gs_budget *)gs_slice.usage->gpus[gpu].pace,
        .cap = gs_clamp(gs_from_ppm(GS_LOAD(limits->cap_ppm)), 0.001, 1),
        .window_start = gs_from_ppm(GS_LOAD(limits->window_start_ppm)),
        .frame_ns = frame_ns(lane->frame_doublings),
        .company = lane->company,
    };
    GS_EACH_GROUP (group, gpu) {
        scene.groups++;
        scene.time_slice_ns = group->time_slice_us * 1e3;
    }
    return scene;
}

static void publish(struct gs_lane *lane, int gpu)
{
    struct gs_pace *pace = &lane->pace;
    struct gs_slot_gpu *own = &gs_slice.slot->gpus[gpu];
    GS_STORE(own->utilization_ppm, gs_to_ppm(pace->utilization));
    put(own, OCCUPANCY, pace->occupancy);
    put(own, SHARE, gs_meter_share(&pace->meter));
    put(own, DEMAND, pace->demand);
    put(own, TURNS_PER_S, pace->meter.turns_per_s);
    put(own, TOP_TURNS_PER_S, pace->meter.top_turns_per_s);
    GS_STORE(own->measured_ns, gs_now());

    GS_ADD(gs_slice.usage->gpus[gpu].busy_ns, pace->busy_ns);
    GS_ADD(gs_slice.usage->gpus[gpu].throttled_ns, pace->throttled_ns);
    pace->busy_ns = 0;
    pace->throttled_ns = 0;
}

static struct gs_contest read_siblings(struct gs_lane *lane, int gpu)
{
    double turns = lane->pace.meter.turns_per_s;
    double top_turns = lane->pace.meter.top_turns_per_s;
    lane->company.others_occupancy = 0;
    lane->company.others_share = 0;
    lane->company.others_demand = 0;
    for (uint32_t i = 0; i < gs_region_slots(&gs_slice); i++) {
        struct gs_slot *slot = &gs_slice.usage->slots[i];
        struct gs_slot_gpu *part = &slot->gpus[gpu];
        if (slot == gs_slice.slot ||
            gs_excess(lane->looked_at, GS_LOAD(part->measured_ns)) > SIBLING_SILENCE_NS)
            continue;
        lane->company.others_occupancy += get(part, OCCUPANCY);
        lane->company.others_share += get(part, SHARE);
        lane->company.others_demand += get(part, DEMAND);
        turns += get(part, TURNS_PER_S);
        double top = get(part, TOP_TURNS_PER_S);
        top_turns = top > top_turns ? top : top_turns;
    }
    return gs_turns_enter(GS_LOAD(gs_slice.limits->gpus[gpu].turn_us), turns, top_turns);
}

static void take_census(struct gs_lane *lane, int gpu)
{
    lane->seated_as_paced = lane->pace.phase != GS_FREE;
    gs_census_sit(GS_ROW_METERED, gpu, lane->running);
    gs_census_sit(GS_ROW_PACED, gpu, lane->seated_as_paced);
    gs_census_sit(GS_ROW_READING, gpu, gs_pace_reads_card(&lane->pace));

    lane->company.host_meters = gs_census_at_most(GS_ROW_METERED);
    lane->company.host_is_pacing = gs_census_more_than(GS_ROW_PACED, 0);
    lane->company.host_readers = gs_census_at_most(GS_ROW_READING);
    gs_census_claim(gpu, lane->pace.surely_busy);
    lane->company.rivals_busy = gs_pace_is_resident(&lane->pace) ? gs_census_rival_claims(gpu) : 0;
    lane->company.free_rivals = gs_census_has_rival(gpu, GS_BUSY_FREE);
    lane->company.paced_rivals = gs_census_has_rival(gpu, GS_BUSY_PACED);
    lane->frame_doublings = 0;
    while (lane->seated_as_paced && frame_ns(lane->frame_doublings) < LONGEST_FRAME_NS &&
           gs_census_more_than(GS_ROW_PACED, gs_pace_capacity(frame_ns(lane->frame_doublings))))
        lane->frame_doublings++;
}

static void look_around(struct gs_lane *lane, int gpu)
{
    const struct gs_pace *pace = &lane->pace;
    lane->looked_at = gs_now();
    take_census(lane, gpu);

    bool busy = gs_pace_is_busy(pace);
    enum gs_standing standing = lane->seated_as_paced ? GS_BUSY_PACED : GS_BUSY_FREE;
    struct gs_contest contest = read_siblings(lane, gpu);
    gs_census_mark(gpu, busy ? standing : GS_IDLE, contest.stretch);
    if (contest.turn_us && (busy || contest.turn_us != lane->turn_us)) {
        struct gs_scene scene = scene_of(lane, gpu);
        gs_scheduling_set_time_slice(gpu,
                                     gs_turns_time_slice_us(&lane->turns, &contest, pace, &scene));
    }
    lane->turn_us = contest.turn_us;
}

static bool look_is_due(const struct gs_lane *lane, int gpu)
{
    return gs_now() - lane->looked_at >= LOOK_AROUND_NS ||
           lane->seated_as_paced != (lane->pace.phase != GS_FREE) ||
           lane->turn_us != GS_LOAD(gs_slice.limits->gpus[gpu].turn_us);
}

static bool checked(bool succeeded, int gpu)
{
    if (!succeeded)
        gs_channels_prune();
    if (!succeeded && gs_channels_next(gpu, NULL))
        gs_region_fault(&gs_slice, GS_FAULT_CANNOT_PAUSE);
    return succeeded;
}

static void carry_out(enum gs_action action, struct gs_pace *pace, struct gs_scene *scene, int gpu)
{
    if (action == GS_PAUSE || action == GS_RESUME) {
        bool done =
            checked(action == GS_PAUSE ? gs_scheduling_pause(gpu) : gs_scheduling_resume(gpu), gpu);
        scene->now = gs_now();
        (action == GS_PAUSE ? gs_pace_paused : gs_pace_resumed)(pace, scene, done);
    } else if (action == GS_READ_COUNTS) {
        struct gs_counts counts;
        bool known = gs_scheduling_count(gpu, &counts);
        if (!known)
            gs_channels_prune();
        scene->now = gs_now();
        gs_pace_counted(pace, scene, known ? &counts : NULL);
    } else if (action == GS_ASK_CHANNELS) {
        uint32_t asked = 0;
        bool waiting = gs_scheduling_has_work(gpu, &asked);
        gs_pace_asked(pace, scene, waiting, asked);
    } else if (action == GS_READ_CARD) {
        double over_span = 1;
        double lately = 1;
        gs_scheduling_card_busy(gpu, gs_pace_card_span(pace, scene), &over_span, &lately);
        gs_pace_read_card(pace, scene, over_span, lately);
    }
}

void gs_lane_settle(struct gs_lane *lane, int gpu)
{
    if (!lane->running)
        return;
    struct gs_scene scene = scene_of(lane, gpu);
    gs_pace_leave(&lane->pace, &scene);
}

static void stop(struct gs_lane *lane, int gpu)
{
    gs_lane_settle(lane, gpu);
    *lane = (struct gs_lane){0};
    look_around(lane, gpu);
    publish(lane, gpu);
    *lane = (struct gs_lane){0};
}

uint64_t gs_lane_step(struct gs_lane *lane, int gpu)
{
    if (!gs_channels_next(gpu, NULL)) {
        if (lane->running)
            stop(lane, gpu);
        return UINT64_MAX;
    }
    lane->running = true;
    if (look_is_due(lane, gpu))
        look_around(lane, gpu);

    struct gs_scene scene = scene_of(lane, gpu);
    enum gs_action action = gs_pace_next(&lane->pace, &scene);
    carry_out(action, &lane->pace, &scene, gpu);
    publish(lane, gpu);
    return action == GS_WAIT ? lane->pace.wake_at : 0;
}
