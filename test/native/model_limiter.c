/* What native/limiter/throttle/lane.c does, on the model: the census is a look at the other
 * processes. */
#include "check.h"
#include "limiter/throttle/turns.h"
#include "model.h"

#define FRAME_NS (50 * GS_MS)
#define LOOK_AROUND_NS (200 * GS_MS)

static uint32_t power_of_two(uint32_t at_least)
{
    uint32_t power = 1;
    while (power < at_least)
        power *= 2;
    return power;
}

static void look_around(struct model *model, struct model_process *self)
{
    uint32_t turn_us = self->slice->turn_us;
    struct gs_company company = {0};
    uint32_t stretch[GS_OPINIONS] = {0};
    uint32_t paced = 0;
    double turns = 0;
    double top_turns = 0;
    for (int i = 0; i < model->process_count; i++) {
        const struct model_process *other = &model->processes[i];
        const struct gs_pace *pace = &other->pace;
        bool busy = gs_pace_is_busy(pace);
        company.host_meters += other->slice != NULL;
        company.host_readers += gs_pace_reads_card(pace);
        paced += pace->phase != GS_FREE;
        for (int k = 0; busy && k < GS_OPINIONS; k++)
            stretch[k] = (uint32_t)gs_max(stretch[k], other->contest.stretch[k]);
        if (other->slice != self->slice) {
            *(pace->phase == GS_FREE ? &company.free_rivals : &company.paced_rivals) |= busy;
            company.rivals_busy += pace->surely_busy;
            continue;
        }
        turns += pace->meter.turns_per_s;
        top_turns = gs_clamp(pace->meter.top_turns_per_s, top_turns, 1e9);
        company.others_occupancy += other == self ? 0 : pace->occupancy;
        company.others_share += other == self ? 0 : gs_meter_share(&pace->meter);
        company.others_demand += other == self ? 0 : pace->demand;
    }
    company.host_is_pacing = paced > 0;
    company.host_meters = power_of_two(company.host_meters);
    company.host_readers = power_of_two(company.host_readers);
    self->scene.company = company;
    for (self->scene.frame_ns = FRAME_NS; gs_pace_capacity(self->scene.frame_ns) < paced;)
        self->scene.frame_ns *= 2;

    self->contest = gs_turns_enter(turn_us, turns, top_turns);
    struct gs_contest contest = self->contest;
    for (int k = 0; k < GS_OPINIONS; k++)
        contest.stretch[k] = (uint32_t)gs_max(contest.stretch[k], stretch[k]);
    self->time_slice_us = gs_turns_time_slice_us(&self->turns, &contest, &self->pace, &self->scene);
    self->looked_at = model->elapsed_ns;
}

static void finish_call(struct model *model, struct model_process *self)
{
    struct gs_pace *pace = &self->pace;
    bool works = random_in(0, 1) >= model->call_failures;
    bool sees = works && !model->blind;
    if (self->call == GS_PAUSE || self->call == GS_RESUME) {
        if (works)
            model_set_paused(model, self, self->call == GS_PAUSE);
        (self->call == GS_PAUSE ? gs_pace_paused : gs_pace_resumed)(pace, &self->scene, works);
    } else if (self->call == GS_READ_COUNTS) {
        self->counts.top_turns = self->counts.turns;
        self->counts.resident = model->resident == self;
        gs_pace_counted(pace, &self->scene, sees ? &self->counts : NULL);
        self->counts = sees ? (struct gs_counts){0} : self->counts;
    } else if (self->call == GS_ASK_CHANNELS) {
        bool waiting = self->had_work || !works;
        gs_pace_asked(pace, &self->scene, waiting, waiting ? 1 : 8);
    } else if (self->call == GS_READ_CARD) {
        uint64_t span = gs_pace_card_span(pace, &self->scene);
        gs_pace_read_card(pace, &self->scene, sees ? model_card_busy(model, span) : 1,
                          sees ? model_card_busy(model, gs_min(span, 600 * GS_MS)) : 1);
    }
}

static uint64_t cost_of(const struct model_process *self)
{
    static const uint64_t costs[] = {
        [GS_PAUSE] = GS_PAUSE_NS,         [GS_RESUME] = GS_RESUME_NS,
        [GS_READ_COUNTS] = GS_COUNT_NS,   [GS_ASK_CHANNELS] = GS_ASK_CHANNEL_NS,
        [GS_READ_CARD] = GS_READ_CARD_NS,
    };
    return costs[self->call] * (self->call == GS_ASK_CHANNELS && !self->had_work ? 8 : 1);
}

void model_step_thread(struct model *model, struct model_process *self)
{
    uint64_t now = model->elapsed_ns;
    struct gs_scene *scene = &self->scene;
    scene->now = now + model->clock_offset;
    finish_call(model, self);

    if (scene->frame_ns == 0 || now - self->looked_at >= LOOK_AROUND_NS)
        look_around(model, self);
    scene->budget = &self->slice->budget;
    scene->cap = self->slice->cap;
    scene->window_start = self->slice->window_start;
    scene->time_slice_ns = self->time_slice_us * 1e3;
    scene->groups = 1;
    self->call = gs_pace_next(&self->pace, scene);
    if (self->call == GS_WAIT) {
        self->wake_at = now + gs_min(self->pace.wake_at - scene->now, 50 * GS_MS);
        return;
    }
    self->had_work = self->backlog_ns > 0;
    /* All calls queue for one lock. */
    model->lock_free_at = gs_max(model->lock_free_at, now) + cost_of(self);
    model->lock_held_ns += cost_of(self);
    self->wake_at = model->lock_free_at;
}
