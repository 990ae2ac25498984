#include "limiter/throttle/turns.h"

/* On an H200, a context with 256 us got its share, and one with 64 us made no progress. */
#define SHORTEST_US 400U
#define LONGEST_US 100000U

/* Few programs queue more work than this before they wait for it. */
#define LONGEST_USEFUL_US 8192U

#define ADJUST_EVERY_NS (150.0 * GS_MS)
#define ADJUST_WITHIN_NS (1.0 * GS_SECOND)
#define BONUS_STEPS 16

static uint32_t doublings(uint32_t turn_us, uint64_t to_reach_us)
{
    uint32_t count = 0;
    while (count < GS_MOST_STRETCH && (uint64_t)turn_us << count < to_reach_us)
        count++;
    return count;
}

struct gs_contest gs_turns_enter(uint32_t turn_us, double turns_per_s, double top_turns_per_s)
{
    double competing = top_turns_per_s > 0 ? turns_per_s / top_turns_per_s : 1;
    uint64_t contexts = (uint64_t)gs_clamp(competing + 0.5, 1, 1e6);
    uint32_t too_many = doublings(turn_us, contexts * LONGEST_USEFUL_US + 1);
    /* A lone context with a short turn keeps it: that is how a heavier neighbour stays quick. */
    uint32_t wished = contexts > 1 ? doublings(turn_us, contexts * GS_NATIVE_TIME_SLICE_US) : 0;
    return (struct gs_contest){
        .turn_us = turn_us,
        .contexts = (uint32_t)contexts,
        .stretch =
            {
                [GS_NEEDED] = doublings(turn_us, contexts * SHORTEST_US),
                [GS_WISHED] = wished,
                [GS_BARRED] = GS_MOST_STRETCH - (uint32_t)gs_excess(too_many, 1),
            },
    };
}

/*
 * A program that waits for its work gives up the rest of its turn each time. So its time slice is
 * lengthened, to twice at most, until its turns are as long as they should be on average.
 */
static void adjust_bonus(struct gs_turns *turns, double due_us, const struct gs_meter *meter,
                         const struct gs_scene *scene)
{
    double elapsed = (double)(scene->now - turns->adjusted_at);
    if (elapsed < ADJUST_EVERY_NS ||
        elapsed < GS_SET_TIME_SLICE_NS / GS_LOCK_FOR_WEIGHTS * scene->company.host_meters)
        return;
    double due = meter->turns_per_s * due_us / 1e6;
    double shortfall = due > 0 ? gs_clamp(1 - gs_meter_share(meter) / due, -1, 1) : -1;
    turns->bonus =
        gs_clamp(turns->bonus + shortfall * gs_clamp(elapsed / ADJUST_WITHIN_NS, 0, 0.5), 0, 1);
    turns->adjusted_at = scene->now;
}

uint32_t gs_turns_time_slice_us(struct gs_turns *turns, const struct gs_contest *contest,
                                const struct gs_pace *pace, const struct gs_scene *scene)
{
    const struct gs_company *company = &scene->company;
    bool rivals = company->free_rivals || company->paced_rivals;
    bool strangers = pace->occupancy + company->others_occupancy < GS_ALONE;
    uint64_t allowed =
        gs_min(contest->stretch[GS_WISHED], GS_MOST_STRETCH - contest->stretch[GS_BARRED]);
    uint64_t stretch = rivals ? gs_max(contest->stretch[GS_NEEDED], allowed) : 0;
    uint64_t due_us =
        gs_min(((uint64_t)contest->turn_us << stretch) / contest->contexts, LONGEST_US);

    /* Among themselves, the slice's contexts gain nothing by switching more often. */
    if (!rivals && !strangers) {
        turns->bonus = 0;
        return (uint32_t)gs_max(due_us,
                                contest->contexts > 1 ? GS_NATIVE_TIME_SLICE_US : SHORTEST_US);
    }
    due_us = gs_max(due_us, SHORTEST_US);
    adjust_bonus(turns, (double)due_us, &pace->meter, scene);
    return (uint32_t)(due_us + due_us * (uint64_t)(turns->bonus * BONUS_STEPS) / BONUS_STEPS);
}
