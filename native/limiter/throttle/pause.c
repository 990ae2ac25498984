#include "limiter/throttle/pause.h"

#include "limiter/throttle/failing.h"

#define MAX_PER_CALL NV2080_CTRL_FIFO_DISABLE_CHANNELS_MAX_ENTRIES

bool gs_pause_set_group(struct gs_group *group, bool paused)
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
    if (paused || ok)
        group->paused = paused;
    return ok;
}

bool gs_pause_set(int gpu, bool paused)
{
    bool ok = true;
    GS_EACH_GROUP (group, gpu)
        if (paused || group->paused)
            ok &= gs_pause_set_group(group, paused);
    /* A resume that works does not show that a pause would. */
    if (paused || !ok)
        gs_failing_report(gpu, GS_FAILING_PAUSE, ok);
    return ok;
}
