#include "limiter/throttle/pause.h"

#include "limiter/throttle/failing.h"

/* A pause that fails may still have been counted. This many of those get a resume, at most. */
#define MOST_FAILED_PAUSES 8

static bool paused_for_swap;
static uint32_t swap_pauses; /* that need a resume */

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

static bool call_for_group(const struct gs_group *group, bool paused)
{
    bool ok = true;
    for (uint32_t first = 0; first < group->channel_count; first += GS_PAUSE_BATCH)
        ok &= call_driver(gs_group_subdevice(group), group->channels + first,
                          (uint32_t)gs_min(group->channel_count - first, GS_PAUSE_BATCH), paused);
    return ok;
}

static bool count_pause(uint32_t *pauses, bool ok)
{
    *pauses += ok || *pauses < MOST_FAILED_PAUSES;
    return ok;
}

static bool pause_group(struct gs_group *group)
{
    if (!group->wholly_paused)
        group->wholly_paused = count_pause(&group->pauses, call_for_group(group, true));
    return group->wholly_paused;
}

static bool resume_group(struct gs_group *group)
{
    /* A resume during a move would corrupt data, so it is left to resume_for_swap. */
    if (paused_for_swap)
        return true;
    group->wholly_paused = false;
    while (group->pauses > 0 && call_for_group(group, false))
        group->pauses--;
    return group->pauses == 0;
}

bool gs_pause_set(int gpu, enum gs_pause_reason reason, bool paused)
{
    bool ok = true;
    GS_EACH_GROUP (group, gpu) {
        group->paused_for =
            (uint8_t)(paused ? group->paused_for | reason : group->paused_for & ~reason);
        if (paused)
            ok &= pause_group(group);
        else if (!group->paused_for)
            ok &= resume_group(group);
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
    if (group->pauses > 0 || paused_for_swap)
        return resume_group(group);
    return call_for_group(group, false);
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

bool gs_pause_channels(struct gs_target subdevice, const uint32_t *channels, uint32_t count,
                       bool paused)
{
    uint32_t chosen[GS_PAUSE_BATCH];
    uint32_t chosen_count = 0;
    for (uint32_t i = 0; i < count; i++)
        if (paused || !has_other_reason(subdevice.client, channels[i]))
            chosen[chosen_count++] = channels[i];
    return chosen_count == 0 || call_driver(subdevice, chosen, chosen_count, paused);
}

/* A group that stays paused for another reason takes over the resumes that it was not sent. */
static bool resume_for_swap(gs_pause_every_channel *every_channel)
{
    bool ok = true;
    for (uint32_t i = 0; i < gs_groups.count; i++)
        if (!gs_groups.items[i].paused_for)
            ok &= resume_group(&gs_groups.items[i]);
    for (; swap_pauses > 0 && every_channel(false); swap_pauses--)
        for (uint32_t i = 0; i < gs_groups.count; i++)
            gs_groups.items[i].pauses += gs_groups.items[i].paused_for != 0;
    return ok && swap_pauses == 0;
}

bool gs_pause_for_swap(gs_pause_every_channel *every_channel, bool paused)
{
    paused_for_swap = paused;
    return paused ? count_pause(&swap_pauses, every_channel(true)) : resume_for_swap(every_channel);
}

void gs_pause_forget(void)
{
    paused_for_swap = false;
    swap_pauses = 0;
}
