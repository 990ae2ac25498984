/* The driver, in place of limiter/rm. It has only the controls that the throttle uses. */
#include "check.h"
#include "limiter/rm/lifetime.h"
#include "model.h"

#include <stdlib.h>
#include <string.h>

/* The layout of utilization samples in the newest drivers. */
#define SAMPLE_BYTES 776
#define SAMPLE_BUSY_AT 136
#define RING_SAMPLES NV2080_CTRL_PERF_GPUMON_SAMPLE_COUNT_PERFMON_UTIL

#define USERD_HANDLE 100

/* Waits in line for the driver's one lock, and holds it. Returns whether the call succeeds. */
static bool call_driver(uint64_t cost_ns)
{
    model.driver_lock_free_at = gs_max(model.driver_lock_free_at, model.elapsed_ns) + cost_ns;
    model.driver_lock_ns += cost_ns;
    model_thread_sleep_until(model.driver_lock_free_at);
    return random_in(0, 1) >= model.failure_chance;
}

double model_lock_percent(void)
{
    return 100.0 * (double)model.driver_lock_ns / (double)model.elapsed_ns;
}

static bool disable_channels(const NV2080_CTRL_FIFO_DISABLE_CHANNELS_PARAMS *params)
{
    CHECK_EQUAL(params->numChannels, MODEL_CHANNELS);
    if (!call_driver(params->bDisable ? GS_PAUSE_NS : GS_RESUME_NS))
        return false;
    /* The driver counts pauses, and ignores a resume too many. */
    unsigned *pauses = &model.calling->unmatched_pauses;
    *pauses = params->bDisable ? *pauses + 1 : (unsigned)gs_excess(*pauses, 1);
    model_set_paused(model.calling, *pauses > 0);
    return true;
}

static bool set_timeslice(const uint64_t *timeslice_us)
{
    if (!call_driver(GS_SET_TIMESLICE_NS))
        return false;
    model.calling->timeslice_us = (uint32_t)*timeslice_us;
    return true;
}

static bool get_counters(NV2080_CTRL_GR_GET_CTXSW_STATS_PARAMS *params)
{
    if (!call_driver(GS_READ_COUNTERS_NS) || model.no_measurements)
        return false;
    *params = model.calling->counters;
    return true;
}

static bool get_channel_state(uint32_t channel, uint32_t *state)
{
    *state = channel == MODEL_CHANNELS && model.calling->backlog_ns > 0 ? GS_CHANNEL_HAS_WORK : 0;
    return call_driver(GS_CHECK_CHANNEL_NS);
}

/* Gives the periods that have ended. Before the simulation started, the GPU was idle. */
static bool get_utilization(NV2080_CTRL_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2_PARAMS *params)
{
    if (params->bufSize != RING_SAMPLES * SAMPLE_BYTES || !call_driver(GS_READ_GPU_BUSY_NS) ||
        model.no_measurements)
        return false;
    int64_t ended = (int64_t)(model.elapsed_ns / GS_GPU_BUSY_PERIOD_NS);
    for (int64_t period = ended - RING_SAMPLES; period < ended; period++) {
        uint64_t number = (uint64_t)(period + RING_SAMPLES + 1);
        uint64_t time = number * GS_GPU_BUSY_PERIOD_NS;
        double fraction = period < 0 ? 0 : model.busy_by_sample[period];
        uint32_t busy = (uint32_t)(fraction * GS_UTIL_FULL_SCALE + 0.5);
        uint8_t *sample = params->samples + number % RING_SAMPLES * SAMPLE_BYTES;
        memcpy(sample, &time, sizeof time);
        memcpy(sample + SAMPLE_BUSY_AT, &busy, sizeof busy);
    }
    return true;
}

static bool control(struct gs_target target, uint32_t command, void *params)
{
    switch (command) {
    case NV2080_CTRL_CMD_FIFO_DISABLE_CHANNELS:
        return disable_channels(params);
    case NVA06C_CTRL_CMD_SET_TIMESLICE:
        return set_timeslice(params);
    case NV2080_CTRL_CMD_GR_GET_CTXSW_STATS:
        return get_counters(params);
    case NVB06F_CTRL_CMD_GET_CHANNEL_HW_STATE:
        return get_channel_state(target.object, params);
    case NV2080_CTRL_CMD_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2:
        return get_utilization(params);
    default:
        abort();
    }
}

uint32_t gs_driver_control(struct gs_target target, uint32_t command, void *params, size_t size)
{
    (void)size;
    return control(target, command, params) ? NV_OK : NV_ERR_GENERIC;
}

/* After a failed call the throttle asks whether its groups still exist. Here they always do. */
void gs_lifetime_reap(uint32_t busy)
{
    (void)busy;
}

/* Every handle but USERD's is taken for a channel. */
struct gs_object *gs_objects_find(uint32_t client, uint32_t handle)
{
    static struct gs_object channel = {.userd.memory = USERD_HANDLE};
    static struct gs_object userd;
    (void)client;
    userd.mapping.address = (uintptr_t)model.calling->userd;
    userd.mapping.bytes = sizeof model.calling->userd;
    return handle == USERD_HANDLE ? &userd : &channel;
}
