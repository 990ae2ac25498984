#include "limiter/throttle/scheduling.h"

#include <string.h>

#define LATELY_NS (600 * GS_MS)

static struct gs_target subdevice_of(const struct gs_group *group)
{
    return (struct gs_target){group->fd, group->client, group->subdevice};
}

static bool disable_channels(const struct gs_group *group, bool disable)
{
    bool succeeded = true;
    for (uint32_t first = 0; first < group->channel_count;
         first += NV2080_CTRL_FIFO_DISABLE_CHANNELS_MAX_ENTRIES) {
        NV2080_CTRL_FIFO_DISABLE_CHANNELS_PARAMS request = {
            .bDisable = disable,
            .numChannels = (uint32_t)gs_min(group->channel_count - first,
                                            NV2080_CTRL_FIFO_DISABLE_CHANNELS_MAX_ENTRIES),
        };
        for (uint32_t i = 0; i < request.numChannels; i++) {
            request.hClientList[i] = group->client;
            request.hChannelList[i] = group->channels[first + i];
        }
        succeeded &= gs_driver_control(subdevice_of(group), NV2080_CTRL_CMD_FIFO_DISABLE_CHANNELS,
                                       &request, sizeof request) == NV_OK;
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
            gs_driver_control(target, NVA06C_CTRL_CMD_SET_TIMESLICE, &value, sizeof value) == NV_OK)
            group->time_slice_us = time_slice_us;
    }
}

static uint32_t cuts_in(const NV2080_CTRL_GR_GET_CTXSW_STATS_PARAMS *counts)
{
    return counts->ctaSaveCnt + counts->cilpSaveCnt + counts->gfxpSaveCnt;
}

bool gs_scheduling_count(int gpu, struct gs_counts *counts)
{
    *counts = (struct gs_counts){0};
    GS_EACH_GROUP (group, gpu) {
        NV2080_CTRL_GR_GET_CTXSW_STATS_PARAMS now = {.hChannel = group->handle};
        if (gs_driver_control(subdevice_of(group), NV2080_CTRL_CMD_GR_GET_CTXSW_STATS, &now,
                              sizeof now) != NV_OK)
            return false;
        /* A profiler may have reset the counters. */
        if (group->counted && now.restoreCnt >= group->counts.restoreCnt) {
            uint32_t turns = now.restoreCnt - group->counts.restoreCnt;
            counts->turns += turns;
            counts->top_turns = (uint32_t)gs_max(counts->top_turns, turns);
            counts->cuts += (uint32_t)gs_excess(cuts_in(&now), cuts_in(&group->counts));
        }
        counts->resident |= now.restoreCnt != now.saveCnt;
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
            if (gs_driver_control(channel, NVB06F_CTRL_CMD_GET_CHANNEL_HW_STATE, &state,
                                  sizeof state) == NV_OK &&
                !(state & GS_CHANNEL_HAS_WORK))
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
} layouts[] = {GS_UTIL_SAMPLE_LAYOUTS(AS_ENTRY)};

static const struct sample_layout *read_samples(const struct gs_group *group, const uint8_t **ring)
{
    static NV2080_CTRL_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2_PARAMS *buffer;
    static uint32_t working;
    if (!buffer)
        buffer =
            gs_grow(NULL, 0,
                    sizeof *buffer + (size_t)NV2080_CTRL_PERF_GPUMON_SAMPLE_COUNT_PERFMON_UTIL *
                                         layouts[0].size);
    for (uint32_t tries = 0; buffer && tries < GS_COUNT(layouts); tries++) {
        uint32_t ring_bytes =
            NV2080_CTRL_PERF_GPUMON_SAMPLE_COUNT_PERFMON_UTIL * layouts[working].size;
        *buffer = (NV2080_CTRL_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2_PARAMS){
            .type = NV2080_CTRL_GPUMON_SAMPLE_TYPE_PERFMON_UTIL, .bufSize = ring_bytes};
        *ring = buffer->samples;
        if (gs_driver_control(subdevice_of(group),
                              NV2080_CTRL_CMD_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2, buffer,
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
    for (size_t i = 0; i < NV2080_CTRL_PERF_GPUMON_SAMPLE_COUNT_PERFMON_UTIL; i++)
        newest = gs_max(newest, time_of(ring, layout, i));

    double sum = 0;
    int samples = 0;
    for (size_t i = 0; i < NV2080_CTRL_PERF_GPUMON_SAMPLE_COUNT_PERFMON_UTIL; i++) {
        uint64_t time = time_of(ring, layout, i);
        if (time == 0 || (time != newest && newest - time + GS_CARD_PERIOD_NS / 2 > span_ns))
            continue;
        uint32_t value = 0;
        memcpy(&value, ring + i * layout->size + layout->busy_at, sizeof value);
        sum += gs_clamp((double)value / GS_UTIL_FULL_SCALE, 0, 1);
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
