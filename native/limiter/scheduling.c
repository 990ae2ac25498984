#include "limiter/scheduling.h"

#include <string.h>

#define LATELY_NS (600 * GS_MS)

static struct gs_target subdevice_of(const struct gs_group *group)
{
    return (struct gs_target){group->fd, group->client, group->subdevice};
}

static bool disable_channels(const struct gs_group *group, bool disable)
{
    bool succeeded = true;
    for (uint32_t first = 0; first < group->channel_count; first += NV_DISABLE_MAX) {
        struct nv_disable_channels request = {
            .disable = disable,
            .count = (uint32_t)gs_min(group->channel_count - first, NV_DISABLE_MAX),
        };
        for (uint32_t i = 0; i < request.count; i++) {
            request.clients[i] = group->client;
            request.channels[i] = group->channels[first + i];
        }
        succeeded &= gs_driver_control(subdevice_of(group), NV_DISABLE_CHANNELS, &request,
                                       sizeof request) == NV_OK;
    }
    return succeeded;
}

bool gs_scheduling_pause(int gpu)
{
    bool succeeded = true;
    GS_EACH_GROUP (group, gpu) {
        group->paused = true; /* a call that fails may still have paused some channels */
        succeeded &= disable_channels(group, true);
    }
    return succeeded;
}

bool gs_scheduling_resume_group(struct gs_group *group)
{
    bool succeeded = disable_channels(group, false);
    group->paused &= !succeeded;
    return succeeded;
}

bool gs_scheduling_resume(int gpu)
{
    bool succeeded = true;
    GS_EACH_GROUP (group, gpu)
        if (group->paused)
            succeeded &= gs_scheduling_resume_group(group);
    return succeeded;
}

void gs_scheduling_set_time_slice(int gpu, uint32_t time_slice_us)
{
    GS_EACH_GROUP (group, gpu) {
        uint64_t value = time_slice_us;
        struct gs_target target = {group->fd, group->client, group->handle};
        if (!group->bare && group->time_slice_us != time_slice_us &&
            gs_driver_control(target, NV_SET_TIME_SLICE, &value, sizeof value) == NV_OK)
            group->time_slice_us = time_slice_us;
    }
}

static uint32_t cuts_in(const struct nv_switch_counts *counts)
{
    return counts->block_saves + counts->instruction_saves + counts->graphics_saves;
}

bool gs_scheduling_count(int gpu, struct gs_counts *counts)
{
    *counts = (struct gs_counts){0};
    GS_EACH_GROUP (group, gpu) {
        struct nv_switch_counts now = {.group = group->handle};
        if (gs_driver_control(subdevice_of(group), NV_GET_SWITCH_COUNTS, &now, sizeof now) != NV_OK)
            return false;
        /* A profiler may have reset the counters. */
        if (group->counted && now.restores >= group->counts.restores) {
            uint32_t turns = now.restores - group->counts.restores;
            counts->turns += turns;
            counts->top_turns = (uint32_t)gs_max(counts->top_turns, turns);
            counts->cuts += (uint32_t)gs_excess(cuts_in(&now), cuts_in(&group->counts));
        }
        counts->resident |= now.restores != now.saves;
        group->counts = now;
        group->counted = true;
    }
    return true;
}

bool gs_scheduling_has_work(int gpu, uint32_t *channels_asked)
{
    *channels_asked = 0;
    GS_EACH_GROUP (group, gpu) {
        for (uint32_t i = 0; i < group->channel_count; i++) {
            struct gs_target channel = {group->fd, group->client, group->channels[i]};
            uint32_t state = 0;
            ++*channels_asked;
            if (gs_driver_control(channel, NV_GET_CHANNEL_STATE, &state, sizeof state) == NV_OK &&
                !(state & NV_CHANNEL_HAS_WORK))
                continue;
            group->channels[i] = group->channels[0]; /* ask this one first next time */
            group->channels[0] = channel.object;
            return true;
        }
    }
    return false;
}

#define AS_ENTRY(size, busy_at) {(size), (busy_at)},

/* The driver rejects a size that is not its own. */
static const struct sample_layout {
    uint32_t size, busy_at;
} layouts[] = {NV_BUSY_SAMPLE_LAYOUTS(AS_ENTRY)};

static const struct sample_layout *read_samples(const struct gs_group *group, const uint8_t **ring)
{
    static struct nv_busy_samples *buffer;
    static uint32_t working;
    if (!buffer)
        buffer = gs_grow(NULL, 0, sizeof *buffer + (size_t)NV_BUSY_SAMPLE_COUNT * layouts[0].size);
    for (uint32_t tries = 0; buffer && tries < GS_COUNT(layouts); tries++) {
        uint32_t ring_bytes = NV_BUSY_SAMPLE_COUNT * layouts[working].size;
        *buffer = (struct nv_busy_samples){.type = NV_BUSY_SAMPLE_TYPE, .ring_bytes = ring_bytes};
        *ring = buffer->ring;
        if (gs_driver_control(subdevice_of(group), NV_GET_BUSY_SAMPLES, buffer,
                              sizeof *buffer + ring_bytes) == NV_OK)
            return &layouts[working];
        working = (working + 1) % GS_COUNT(layouts);
    }
    return NULL;
}

static uint64_t time_of(const uint8_t *ring, const struct sample_layout *layout, size_t index)
{
    uint64_t time = 0;
    memcpy(&time, ring + index * layout->size, sizeof time);
    return time;
}

/* The stamps are the GPU's own clock, so spans are counted back from the newest. */
static void average(const uint8_t *ring, const struct sample_layout *layout, uint64_t span_ns,
                    double *busy)
{
    uint64_t newest = 0;
    for (size_t i = 0; i < NV_BUSY_SAMPLE_COUNT; i++)
        newest = gs_max(newest, time_of(ring, layout, i));

    double sum = 0;
    int samples = 0;
    for (size_t i = 0; i < NV_BUSY_SAMPLE_COUNT; i++) {
        uint64_t time = time_of(ring, layout, i);
        if (time == 0 || (time != newest && newest - time + GS_CARD_PERIOD_NS / 2 > span_ns))
            continue;
        uint32_t value = 0;
        memcpy(&value, ring + i * layout->size + layout->busy_at, sizeof value);
        sum += gs_clamp((double)value / NV_BUSY_WHOLE, 0, 1);
        samples++;
    }
    if (samples > 0)
        *busy = sum / samples;
}

void gs_scheduling_card_busy(int gpu, uint64_t span_ns, double *over_span, double *lately)
{
    const struct gs_group *group = gs_channels_next(gpu, NULL);
    const uint8_t *ring = NULL;
    const struct sample_layout *layout = group ? read_samples(group, &ring) : NULL;
    if (!layout)
        return;
    average(ring, layout, span_ns, over_span);
    average(ring, layout, gs_min(span_ns, LATELY_NS), lately);
}
