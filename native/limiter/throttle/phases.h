/* What the two halves of the state machine share: free_run.c and paced_run.c. */
#ifndef GPUSLICE_PHASES_H
#define GPUSLICE_PHASES_H

#include "limiter/throttle/pace.h"

#define GS_DISPLAY_MEMORY_NS (300.0 * GS_MS)

void gs_free_start(struct gs_pace *pace, const struct gs_scene *scene);
enum gs_action gs_free_next(struct gs_pace *pace, const struct gs_scene *scene);
void gs_free_counted(struct gs_pace *pace, const struct gs_scene *scene,
                     const struct gs_counts *counts);

/* Applies a reading of the card that another process of the slice has made. */
void gs_free_catch_up(struct gs_pace *pace, const struct gs_scene *scene);

/* Charges the time since the last reading of the card, as if the card was this busy. */
void gs_free_finish(struct gs_pace *pace, const struct gs_scene *scene, double card_busy);

bool gs_paced_wanted(const struct gs_pace *pace, const struct gs_scene *scene);
void gs_paced_start(struct gs_pace *pace, const struct gs_scene *scene);
enum gs_action gs_paced_next(struct gs_pace *pace, const struct gs_scene *scene);
void gs_paced_counted(struct gs_pace *pace, const struct gs_scene *scene,
                      const struct gs_counts *counts);
void gs_paced_finish(struct gs_pace *pace, const struct gs_scene *scene);

static inline bool gs_is_capped(const struct gs_scene *scene)
{
    return scene->cap < 1;
}

static inline enum gs_action gs_wait_until(struct gs_pace *pace, uint64_t moment)
{
    pace->wake_at = moment;
    return GS_WAIT;
}

/* From 0 up to 1. Readings at fixed times could keep step with the load. */
static inline double gs_pace_random(struct gs_pace *pace)
{
    pace->random = pace->random * 6364136223846793005ULL + 1442695040888963407ULL;
    return (double)(pace->random >> 40) / (1 << 24);
}

/*
 * Books a reading against this process's part of the driver's lock. Start-ups and large allocations
 * wait for that lock, so an idle process with no cap to keep takes little of it.
 */
static inline void gs_pace_spend(struct gs_pace *pace, const struct gs_scene *scene, double cost_ns)
{
    double allowed =
        GS_LOCK_FOR_COUNTING + (scene->company.host_is_pacing ? 0 : GS_LOCK_FOR_PACING);
    if (!gs_is_capped(scene) && pace->meter.samples == 0 && pace->meter.residency == 0)
        allowed = GS_LOCK_FOR_THE_IDLE;
    pace->polls_paid_at = gs_max(pace->polls_paid_at, scene->now) +
                          (uint64_t)(cost_ns * scene->company.host_meters / allowed);
}

/* The process's share of the GPU, scaled down if the slice's estimates add up to more than all. */
static inline double gs_pace_share(const struct gs_pace *pace, const struct gs_scene *scene)
{
    double share = gs_meter_share(&pace->meter);
    double total = share + scene->company.others_share;
    return total > 1 ? share / total : share;
}

#endif
