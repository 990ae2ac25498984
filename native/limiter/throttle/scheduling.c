#include "limiter/throttle/scheduling.h"

#include "limiter/throttle/failing.h"
#include "limiter/throttle/groups.h"

#include <string.h>

#define RECENT_NS (3 * GS_GPU_BUSY_PERIOD_NS)
#define RING_SAMPLES NV2080_CTRL_PERF_GPUMON_SAMPLE_COUNT_PERFMON_UTIL

void gs_scheduling_set_timeslice(int gpu, uint32_t timeslice_us)
{
    bool ok = true;
    GS_EACH_GROUP (group, gpu) {
        uint64_t value = timeslice_us;
        struct gs_target target = {group->fd, group->client, group->handle};
        if (group->bare_channel || group->timeslice_us == timeslice_us)
            continue;
        if (gs_driver_control(target, NVA06C_CTRL_CMD_SET_TIMESLICE, &value, sizeof value) == NV_OK)
            group->timeslice_us = timeslice_us;
        else
            ok = false;
    }
    gs_failing_report(gpu, GS_FAILING_TIMESLICE, ok);
}

static uint32_t preemptions(const NV2080_CTRL_GR_GET_CTXSW_STATS_PARAMS *counters)
{
    return counters->ctaSaveCnt + counters->cilpSaveCnt + counters->gfxpSaveCnt;
}

bool gs_scheduling_read_counters(int gpu, struct gs_switch_counts *counts)
{
    *counts = (struct gs_switch_counts){0};
    GS_EACH_GROUP (group, gpu) {
        NV2080_CTRL_GR_GET_CTXSW_STATS_PARAMS now = {.hChannel = group->handle};
        if (gs_driver_control(gs_group_subdevice(group), NV2080_CTRL_CMD_GR_GET_CTXSW_STATS, &now,
                              sizeof now) != NV_OK) {
            gs_failing_report(gpu, GS_FAILING_COUNTERS, false);
            return false;
        }
        /* A profiler may have reset the counters. */
        if (group->counters_known && now.restoreCnt >= group->counters.restoreCnt) {
            uint32_t restores = now.restoreCnt - group->counters.restoreCnt;
            counts->restores += restores;
            counts->max_restores = (uint32_t)gs_max(counts->max_restores, restores);
            counts->preemptions += gs_excess(preemptions(&now), preemptions(&group->counters));
        }
        counts->resident |= now.restoreCnt != now.saveCnt;
        group->counters = now;
        group->counters_known = true;
    }
    gs_failing_report(gpu, GS_FAILING_COUNTERS, true);
    return true;
}

bool gs_scheduling_has_pending(int gpu, uint32_t *channels_checked)
{
    *channels_checked = 0;
    GS_EACH_GROUP (group, gpu) {
        for (uint32_t i = 0; i < group->channel_count; i++) {
            struct gs_target channel = {group->fd, group->client, group->channels[i]};
            uint32_t state = 0;
            ++*channels_checked;
            bool ok = gs_driver_control(channel, NVB06F_CTRL_CMD_GET_CHANNEL_HW_STATE, &state,
                                        sizeof state) == NV_OK;
            gs_failing_report(gpu, GS_FAILING_PENDING, ok);
            if (!ok)
                return true;
            if (!(state & GS_CHANNEL_HAS_WORK))
                continue;
            /* Move it to the front, since it is the most likely to have work next time. */
            group->channels[i] = group->channels[0];
            group->channels[0] = channel.object;
            return true;
        }
    }
    return false;
}

#define AS_ENTRY(size, busy_at) {(size), (busy_at)},

/*
 * The driver keeps a ring of utilization samples. Their size differs between its releases, and it
 * rejects a size that is not its own. So each known layout is tried, starting with the last good
 * one.
 */
static const struct {
    uint32_t size, busy_at;
} layouts[] = {GS_UTIL_SAMPLE_LAYOUTS(AS_ENTRY)};
static uint32_t layout;

/* The buffer for the call, with room for layouts[0], which is the largest. */
static NV2080_CTRL_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2_PARAMS *ring;

static bool read_samples(struct gs_target subdevice)
{
    if (!ring)
        ring = gs_grow(NULL, 0, sizeof *ring + (size_t)RING_SAMPLES * layouts[0].size);
    for (uint32_t tries = 0; ring && tries < GS_COUNT(layouts); tries++) {
        uint32_t ring_bytes = RING_SAMPLES * layouts[layout].size;
        *ring = (NV2080_CTRL_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2_PARAMS){
            .type = NV2080_CTRL_GPUMON_SAMPLE_TYPE_PERFMON_UTIL, .bufSize = ring_bytes};
        if (gs_driver_control(subdevice, NV2080_CTRL_CMD_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2,
                              ring, sizeof *ring + ring_bytes) == NV_OK)
            return true;
        layout = (layout + 1) % GS_COUNT(layouts);
    }
    return false;
}

static uint64_t sample_time(size_t index)
{
    uint64_t time = 0;
    memcpy(&time, ring->samples + index * layouts[layout].size, sizeof time);
    return time;
}

/* The timestamps are on the GPU's own clock, so the span is counted back from the newest sample. */
static double mean_busy(uint64_t span_ns)
{
    uint64_t newest = 0;
    for (size_t i = 0; i < RING_SAMPLES; i++)
        newest = gs_max(newest, sample_time(i));

    double sum = 0;
    int count = 0;
    for (size_t i = 0; i < RING_SAMPLES; i++) {
        uint64_t time = sample_time(i);
        if (time == 0 || (time != newest && newest - time + GS_GPU_BUSY_PERIOD_NS / 2 > span_ns))
            continue;
        uint32_t busy = 0;
        memcpy(&busy, ring->samples + i * layouts[layout].size + layouts[layout].busy_at,
               sizeof busy);
        sum += gs_clamp((double)busy / GS_UTIL_FULL_SCALE, 0, 1);
        count++;
    }
    return count > 0 ? sum / count : 1;
}

void gs_scheduling_read_gpu_busy(int gpu, uint64_t span_ns, double *over_span, double *recent)
{
    bool ok = read_samples(gs_group_subdevice(gs_groups_next(gpu, NULL)));
    gs_failing_report(gpu, GS_FAILING_GPU_BUSY, ok);
    *over_span = ok ? mean_busy(span_ns) : 1;
    *recent = ok ? mean_busy(gs_min(span_ns, RECENT_NS)) : 1;
}

void gs_scheduling_retry_measuring(int gpu)
{
    uint32_t checked = 0;
    double busy = 0;
    if (gs_failing(gpu) & GS_FAILING_PENDING)
        gs_scheduling_has_pending(gpu, &checked);
    if (gs_failing(gpu) & GS_FAILING_GPU_BUSY && gs_groups_next(gpu, NULL))
        gs_scheduling_read_gpu_busy(gpu, 0, &busy, &busy);
}
