#include "limiter/throttle/pause.h"

#include "limiter/throttle/failing.h"

static bool paused_for_swap;

static bool call_driver(struct gs_target subdevice, const uint32_t *channels, uint32_t count,
                        bool paused)
{
    NV2080_CTRL_FIFO_DISABLE_CHANNELS_PARAMS request = {.bDisable = paused, .numChannels = count};
    for (uint32_t i = 0; i < count; i++) {
        request.hClientList[i] = subdevice.client;
        request.hChannelList[i] = channels[i];
    }
    return gs_driver_control(subdevice, NV2080_CTRL_CMD_FIFO_DISABLE_CHANNELS, &request,
                             sizeof request) == NV_OK;
}

static bool disable_channels(struct gs_group *group, bool paused)
{
    bool ok = true;
    /* A resume during a move would corrupt data. Swap's own resume includes this group later. */
    uint32_t count = paused || !paused_for_swap ? group->channel_count : 0;
    for (uint32_t first = 0; first < count; first += GS_PAUSE_BATCH)
        ok &= call_driver(gs_group_subdevice(group), group->channels + first,
                          (uint32_t)gs_min(count - first, GS_PAUSE_BATCH), paused);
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
    uint8_t reasons = paused_for_swap ? GS_FOR_SWAP : 0;
    GS_EACH_GROUP (group, gpu)
        reasons |= group->paused_for;
    return reasons;
}

bool gs_pause_release(struct gs_group *group)
{
    group->paused_for = 0;
    return disable_channels(group, false);
}

static bool has_other_reason(uint32_t client, uint32_t channel)
{
    for (uint32_t i = 0; i < gs_groups.count; i++) {
        const struct gs_group *group = &gs_groups.items[i];
        for (uint32_t k = 0; group->paused_for && k < group->channel_count; k++)
            if (group->client == client && group->channels[k] == channel)
                return true;
    }
    return false;
}

bool gs_pause_for_swap(struct gs_target subdevice, const uint32_t *channels, uint32_t count,
                       bool paused)
{
    paused_for_swap = paused;
    uint32_t chosen[GS_PAUSE_BATCH];
    uint32_t chosen_count = 0;
    for (uint32_t i = 0; i < count; i++)
        if (paused || !has_other_reason(subdevice.client, channels[i]))
            chosen[chosen_count++] = channels[i];
    return chosen_count == 0 || call_driver(subdevice, chosen, chosen_count, paused);
}

void gs_pause_forget(void)
{
    paused_for_swap = false;
}
