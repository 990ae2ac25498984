/* What native/limiter/throttle/lane.c does, on the model: the census is a look at the other
 * processes. */
#include "check.h"
#include "limiter/throttle/policy/policy.h"
#include "limiter/throttle/policy/timeslice.h"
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
    struct gs_peer_stats peers = {0};
    uint32_t votes[GS_VOTES] = {0};
    uint32_t paced = 0;
    double turns = 0;
    double top_turns = 0;
    for (int i = 0; i < model->process_count; i++) {
        const struct model_process *other = &model->processes[i];
        const struct gs_policy *pace = &other->pace;
        bool busy = gs_policy_is_busy(pace);
        peers.host_metered += other->slice != NULL;
        peers.host_readers += gs_unthrottled_is_resident(pace) && pace->unthrottled.is_reader;
        paced += pace->phase != GS_UNTHROTTLED;
        for (int k = 0; busy && k < GS_VOTES; k++)
            votes[k] = (uint32_t)gs_max(votes[k], other->contest.votes[k]);
        if (other->slice != self->slice) {
            *(pace->phase == GS_UNTHROTTLED ? &peers.others_unthrottled
                                            : &peers.others_throttled) |= busy;
            peers.others_min_busy += pace->min_busy;
            continue;
        }
        turns += pace->meter.restores_per_s;
        top_turns = gs_clamp(pace->meter.max_restores_per_s, top_turns, 1e9);
        peers.siblings_gross_share += other == self ? 0 : pace->gross_share;
        peers.siblings_share += other == self ? 0 : gs_meter_share(&pace->meter);
        peers.siblings_demand += other == self ? 0 : pace->demand;
    }
    peers.host_throttling = paced > 0;
    peers.host_metered = power_of_two(peers.host_metered);
    peers.host_readers = power_of_two(peers.host_readers);
    self->scene.peers = peers;
    for (self->scene.frame_ns = FRAME_NS; gs_throttled_capacity(self->scene.frame_ns) < paced;)
        self->scene.frame_ns *= 2;

    self->contest = gs_timeslice_vote(turn_us, turns, top_turns);
    struct gs_quantum contest = self->contest;
    for (int k = 0; k < GS_VOTES; k++)
        contest.votes[k] = (uint32_t)gs_max(contest.votes[k], votes[k]);
    self->time_slice_us = gs_timeslice_us(&self->turns, &contest, &self->pace, &self->scene);
    self->looked_at = model->elapsed_ns;
}

static void finish_call(struct model *model, struct model_process *self)
{
    struct gs_policy *pace = &self->pace;
    bool works = random_in(0, 1) >= model->call_failures;
    bool sees = works && !model->blind;
    if (self->call == GS_PAUSE || self->call == GS_RESUME) {
        if (works)
            model_set_paused(model, self, self->call == GS_PAUSE);
        (self->call == GS_PAUSE ? gs_throttled_on_pause
                                : gs_throttled_on_resume)(pace, &self->scene, works);
    } else if (self->call == GS_READ_COUNTERS) {
        self->counts.max_restores = self->counts.restores;
        self->counts.resident = model->resident == self;
        gs_policy_on_counters(pace, &self->scene, sees ? &self->counts : NULL);
        self->counts = sees ? (struct gs_switch_counts){0} : self->counts;
    } else if (self->call == GS_CHECK_PENDING) {
        bool waiting = self->had_work || !works;
        gs_throttled_on_pending(pace, &self->scene, waiting, waiting ? 1 : 8);
    } else if (self->call == GS_READ_GPU_BUSY) {
        uint64_t span = gs_excess(self->scene.now, pace->unthrottled.uncharged_since);
        gs_unthrottled_on_gpu_busy(pace, &self->scene, sees ? model_card_busy(model, span) : 1,
                                   sees ? model_card_busy(model, gs_min(span, 600 * GS_MS)) : 1);
    }
}

static uint64_t cost_of(const struct model_process *self)
{
    static const uint64_t costs[] = {
        [GS_PAUSE] = GS_PAUSE_NS,
        [GS_RESUME] = GS_RESUME_NS,
        [GS_READ_COUNTERS] = GS_READ_COUNTERS_NS,
        [GS_CHECK_PENDING] = GS_CHECK_CHANNEL_NS,
        [GS_READ_GPU_BUSY] = GS_READ_GPU_BUSY_NS,
    };
    return costs[self->call] * (self->call == GS_CHECK_PENDING && !self->had_work ? 8 : 1);
}

void model_step_thread(struct model *model, struct model_process *self)
{
    uint64_t now = model->elapsed_ns;
    struct gs_throttle_input *scene = &self->scene;
    scene->now = now + model->clock_offset;
    finish_call(model, self);

    if (scene->frame_ns == 0 || now - self->looked_at >= LOOK_AROUND_NS)
        look_around(model, self);
    scene->budget = &self->slice->budget;
    scene->cap = self->slice->cap;
    scene->window_start = self->slice->window_start;
    scene->timeslice_ns = self->time_slice_us * 1e3;
    scene->groups = 1;
    self->call = gs_policy_next(&self->pace, scene);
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
