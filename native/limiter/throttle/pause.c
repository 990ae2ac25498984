#include "limiter/throttle/pause.h"

#include "limiter/throttle/failing.h"

#define MAX_PER_CALL NV2080_CTRL_FIFO_DISABLE_CHANNELS_MAX_ENTRIES

static bool disable_channels(struct gs_group *group, bool paused)
{
    bool ok = true;
    for (uint32_t first = 0; first < group->channel_count; first += MAX_PER_CALL) {
        NV2080_CTRL_FIFO_DISABLE_CHANNELS_PARAMS request = {
            .bDisable = paused,
            .numChannels = (uint32_t)gs_min(group->channel_count - first, MAX_PER_CALL),
        };
        for (uint32_t i = 0; i < request.numChannels; i++) {
            request.hClientList[i] = group->client;
            request.hChannelList[i] = group->channels[first + i];
        }
        ok &= gs_driver_control(gs_group_subdevice(group), NV2080_CTRL_CMD_FIFO_DISABLE_CHANNELS,
                                &request, sizeof request) == NV_OK;
    }
    /* A pause that fails may still have disabled some channels, so it needs a resume too. */
    group->paused = paused || (group->paused && !ok);
    group->wholly_paused = paused && ok;
    return ok;
}

bool gs_pause_set(int gpu, enum gs_pause_reason reason, bool paused)
{
    bool ok = true;
    GS_EACH_GROUP (group, gpu) {
        group->paused_for =
            (uint8_t)(paused ? group->paused_for | reason : group->paused_for & ~reason);
        if (paused ? !group->wholly_paused : group->paused && !group->paused_for)
            ok &= disable_channels(group, paused);
    }
    /* A resume that works does not show that a pause would. */
    if (paused || !ok)
        gs_failing_report(gpu, reason == GS_FOR_CAP ? GS_FAILING_PAUSE : GS_FAILING_YIELD, ok);
    return ok;
}

uint8_t gs_pause_reasons(int gpu)
{
    uint8_t reasons = 0;
    GS_EACH_GROUP (group, gpu)
        reasons |= group->paused_for;
    return reasons;
}

bool gs_pause_release(struct gs_group *group)
{
    group->paused_for = 0;
    return disable_channels(group, false);
}
