/*
 * Simulates GPU time. Each GPU runs its channel groups that have work round-robin, each for its
 * time slice. A group on a copy engine has that engine to itself. There is no timer: every call
 * first advances the schedule to the present, so the figures are exact however late the driver's
 * own process runs.
 */
#include "driver.h"

#include <stdlib.h>
#include <time.h>

#define DEFAULT_TIMESLICE_US 2048
#define SAMPLE_NS 200000000ULL
#define CONTEXT_OVERHEAD_BYTES (8 * MIB)

bool is_paused(const struct group *group)
{
    const struct object *child;
    LIST_FOREACH(child, &group->object->children, sibling)
    if (child->pauses > 0)
        return true;
    return false;
}

static bool can_run(const struct group *group)
{
    return group->queued_ns && group->busy_channel->pauses == 0;
}

static void evict(struct gpu *gpu)
{
    struct group *group = gpu->resident;
    if (!group)
        return;
    group->cut = group->queued_ns > 0;
    group->counts.saveCnt++;
    ++*(group->cut ? &group->counts.cilpSaveCnt : &group->counts.wfiSaveCnt);
    gpu->resident = NULL;
}

/* The group that runs now, or NULL if none has work. An idle group stays loaded on the GPU. */
static struct group *pick_next_group(struct gpu *gpu)
{
    struct group *group = gpu->resident;
    if (group && can_run(group) && group->timeslice_left_ns)
        return group;
    TAILQ_FOREACH(group, &gpu->groups, link)
    if (group->on_graphics_engine && can_run(group))
        break;
    if (!group)
        return NULL;
    TAILQ_REMOVE(&gpu->groups, group, link);
    TAILQ_INSERT_TAIL(&gpu->groups, group, link);
    group->timeslice_left_ns = group->timeslice_us * 1000;
    if (group != gpu->resident) {
        evict(gpu);
        gpu->resident = group;
        group->cut = false;
        group->counts.restoreCnt++;
    }
    return group;
}

/* As on a real GPU, a period's whole load is attributed to the process loaded at its end. */
static void take_sample(struct gpu *gpu)
{
    __auto_type sample =
        &gpu->samples[gpu->sample_count++ % NV2080_CTRL_PERF_GPUMON_SAMPLE_COUNT_PERFMON_UTIL];
    sample->time_ns = gpu->clock_ns;
    sample->hundredths = (uint32_t)((gpu->busy_ns - gpu->sampled_busy_ns) * 10000 / SAMPLE_NS);
    sample->process = gpu->resident ? gpu->resident->object->process : NULL;
    gpu->sampled_busy_ns = gpu->busy_ns;
    gpu->next_sample_ns += SAMPLE_NS;
}

static void advance(struct gpu *gpu, uint64_t now_ns)
{
    struct group *group;
    if (!gpu->clock_ns) {
        gpu->clock_ns = now_ns;
        gpu->next_sample_ns = now_ns + SAMPLE_NS;
    }
    if (now_ns <= gpu->clock_ns)
        return;
    TAILQ_FOREACH(group, &gpu->groups, link)
    {
        if (group->on_graphics_engine && is_paused(group))
            use_of(group->object)->paused_ns += now_ns - gpu->clock_ns;
        if (!group->on_graphics_engine && can_run(group))
            run_jobs(group, now_ns - gpu->clock_ns);
    }
    while (gpu->clock_ns < now_ns) {
        uint64_t step_ns = least(now_ns, gpu->next_sample_ns) - gpu->clock_ns;
        if ((group = pick_next_group(gpu))) {
            step_ns = least(step_ns, least(group->queued_ns, group->timeslice_left_ns));
            run_jobs(group, step_ns);
            group->timeslice_left_ns -= step_ns;
            use_of(group->object)->busy_ns += step_ns;
            gpu->busy_ns += step_ns;
        }
        gpu->clock_ns += step_ns;
        if (gpu->clock_ns == gpu->next_sample_ns)
            take_sample(gpu);
    }
}

void advance_clocks(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    for (unsigned i = 0; i < gpu_count; i++)
        advance(&gpus[i], (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec);
}

void add_group(struct object *object, uint32_t engine)
{
    struct group *group = object->group = zeroed(sizeof *group);
    group->object = object;
    group->on_graphics_engine = engine == NV2080_ENGINE_TYPE_GRAPHICS;
    group->engine = engine;
    STAILQ_INIT(&group->jobs);
    group->timeslice_us = DEFAULT_TIMESLICE_US;
    TAILQ_INSERT_TAIL(&object->gpu->groups, group, link);
    if (group->on_graphics_engine)
        object->gpu->overhead_bytes += CONTEXT_OVERHEAD_BYTES;
}

/* For a group, or an object below one, that is being freed. */
void leave_group(struct object *object)
{
    struct group *group = object->group;
    if (group->busy_channel == object) {
        drop_jobs(group);
        group->busy_channel = NULL;
    }
    if (group->object != object)
        return;
    if (object->gpu->resident == group)
        object->gpu->resident = NULL;
    if (group->on_graphics_engine)
        object->gpu->overhead_bytes -= CONTEXT_OVERHEAD_BYTES;
    TAILQ_REMOVE(&object->gpu->groups, group, link);
    free(group);
}

uint32_t read_samples(const struct control *control)
{
    struct NV2080_CTRL_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2_PARAMS *ring = control->params;
    const struct gpu *gpu = control->object->gpu;
    if (ring->type != NV2080_CTRL_GPUMON_SAMPLE_TYPE_PERFMON_UTIL ||
        ring->bufSize != sizeof ring->samples)
        return NV_ERR_INVALID_ARGUMENT;
    ring->tracker = gpu->sample_count % NV2080_CTRL_PERF_GPUMON_SAMPLE_COUNT_PERFMON_UTIL *
                    sizeof *ring->samples;
    for (unsigned i = 0; i < NV2080_CTRL_PERF_GPUMON_SAMPLE_COUNT_PERFMON_UTIL; i++) {
        const struct process *resident = gpu->samples[i].process;
        ring->samples[i] = (struct NV2080_CTRL_PERF_GPUMON_PERFMON_UTIL_SAMPLE){
            .timeStamp = gpu->samples[i].time_ns,
            .gr.hundredths = gpu->samples[i].hundredths,
            .gr.pid = resident ? (uint32_t)pid_seen_by(control->object->process, resident) : 0};
    }
    return NV_OK;
}

static void set_disabled(struct object *channel, bool disables)
{
    unsigned pauses = channel->pauses;
    if (disables)
        pauses++;
    else if (pauses > 0)
        pauses = settings.count_pauses ? pauses - 1 : 0;
    bool disabled = pauses > 0;
    struct group *group = channel->group;
    if (disabled && group->on_graphics_engine && !is_paused(group))
        use_of(channel)->pauses++;
    if (disabled && channel->gpu->resident == group)
        evict(channel->gpu);
    use_of(channel)->paused_channels += disabled - (channel->pauses > 0);
    channel->pauses = pauses;
}

uint32_t disable_channels(const struct control *control)
{
    const struct NV2080_CTRL_FIFO_DISABLE_CHANNELS_PARAMS *params = control->params;
    struct object *channels[NV2080_CTRL_FIFO_DISABLE_CHANNELS_MAX_ENTRIES];
    if (params->numChannels > NV2080_CTRL_FIFO_DISABLE_CHANNELS_MAX_ENTRIES)
        return NV_ERR_INVALID_ARGUMENT;
    for (uint32_t i = 0; i < params->numChannels; i++) {
        channels[i] = find_object(params->hClientList[i], params->hChannelList[i]);
        if (!channels[i] || channels[i]->class_id != HOPPER_CHANNEL_GPFIFO_A ||
            channels[i]->gpu != control->object->gpu)
            return NV_ERR_OBJECT_NOT_FOUND;
    }
    for (uint32_t i = 0; i < params->numChannels; i++)
        set_disabled(channels[i], params->bDisable);
    return NV_OK;
}

uint32_t set_timeslice(const struct control *control)
{
    uint64_t timeslice_us = *(const uint64_t *)control->params;
    if (timeslice_us == 0 || timeslice_us < settings.min_timeslice_us)
        return NV_ERR_NOT_SUPPORTED;
    control->object->group->timeslice_us = timeslice_us;
    return NV_OK;
}

uint32_t get_timeslice(const struct control *control)
{
    *(uint64_t *)control->params = control->object->group->timeslice_us;
    return NV_OK;
}

uint32_t count_switches(const struct control *control)
{
    struct NV2080_CTRL_GR_GET_CTXSW_STATS_PARAMS *params = control->params;
    const struct object *object = find_object(control->object->client->handle, params->hChannel);
    if (!object || !object->group)
        return NV_ERR_OBJECT_NOT_FOUND;
    *params = object->group->counts;
    params->hChannel = object->handle;
    return NV_OK;
}

uint32_t channel_state(const struct control *control)
{
    const struct group *group = control->object->group;
    uint32_t *state = control->params;
    *state = 0;
    bool runs = group->on_graphics_engine ? control->object->gpu->resident == group
                                          : control->object->pauses == 0;
    if (group->busy_channel == control->object && group->queued_ns && !runs)
        *state = group->cut ? CHANNEL_NEEDS_RELOAD : CHANNEL_PENDING;
    return NV_OK;
}
