#include "limiter/throttle/phases.h"

/* Less than this backwards is not worth starting over for. */
#define CLOCK_STEP_NS (10 * GS_MS)

/* After a longer gap between steps, the process was stopped or the clock was set. */
#define LONGEST_GAP_NS (2 * GS_SECOND)

/* The driver's figure lags, so the end of a run is guessed at. */
#define LEAST_PARTING_GUESS 0.5

#define BUSY_UTILIZATION 0.01
#define BUSY_TURNS_PER_S 2

static void start_over(struct gs_pace *pace, const struct gs_scene *scene)
{
    pace->polls_paid_at = 0;
    pace->random ^= scene->now;
    if (pace->phase == GS_FREE) {
        gs_free_start(pace, scene);
        return;
    }
    /* Channels may be paused, so the way back leads through a resume. */
    pace->phase = GS_CLOSED;
    pace->paced = (struct gs_paced_run){.closed_at = scene->now, .release = true};
}

enum gs_action gs_pace_next(struct gs_pace *pace, const struct gs_scene *scene)
{
    bool slept = pace->phase == GS_FREE && scene->now > pace->last_step + LONGEST_GAP_NS;
    if (slept || scene->now + CLOCK_STEP_NS < pace->last_step)
        start_over(pace, scene);
    pace->last_step = scene->now;

    if (pace->phase == GS_FREE)
        gs_free_catch_up(pace, scene);
    if (pace->phase == GS_FREE && gs_paced_wanted(pace, scene)) {
        gs_free_finish(pace, scene, pace->free.card_known ? pace->free.card_busy : 0);
        gs_paced_start(pace, scene);
    }
    return pace->phase == GS_FREE ? gs_free_next(pace, scene) : gs_paced_next(pace, scene);
}

void gs_pace_counted(struct gs_pace *pace, const struct gs_scene *scene,
                     const struct gs_counts *counts)
{
    if (pace->phase == GS_FREE)
        gs_free_counted(pace, scene, counts);
    else
        gs_paced_counted(pace, scene, counts);
}

void gs_pace_leave(struct gs_pace *pace, const struct gs_scene *scene)
{
    if (pace->phase == GS_FREE)
        gs_free_finish(pace, scene, gs_clamp(pace->free.card_busy, LEAST_PARTING_GUESS, 1));
    else
        gs_paced_finish(pace, scene);
}

bool gs_pace_is_busy(const struct gs_pace *pace)
{
    return pace->utilization > BUSY_UTILIZATION || pace->demand > BUSY_UTILIZATION ||
           pace->meter.turns_per_s > BUSY_TURNS_PER_S;
}

uint32_t gs_pace_capacity(uint64_t frame_ns)
{
    double per_frame = GS_PAUSE_NS + GS_COUNT_NS + GS_ASK_CHANNEL_NS + GS_RESUME_NS;
    return (uint32_t)((double)frame_ns * GS_LOCK_FOR_PACING / per_frame);
}
