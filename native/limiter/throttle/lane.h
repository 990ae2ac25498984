/*
 * Runs the compute policy (limiter/throttle/) for one GPU: shows it the region and the census,
 * carries out what it asks for, and publishes its results. The caller holds gs_channels_lock.
 */
#ifndef GPUSLICE_LANE_H
#define GPUSLICE_LANE_H

#include "limiter/throttle/turns.h"

/* All zero while the process has no ready group on the GPU. */
struct gs_lane {
    bool running;
    struct gs_pace pace;
    struct gs_turns turns;

    /* From the last look around. */
    uint64_t looked_at;
    bool seated_as_paced;
    uint32_t frame_doublings;
    uint32_t turn_us;
    struct gs_company company;
};

/* Does one thing, if one is due. Returns when to call again; UINT64_MAX if there is no group. */
uint64_t gs_lane_step(struct gs_lane *lane, int gpu);

/* Charges the slice for GPU time that the next step would have found. */
void gs_lane_settle(struct gs_lane *lane, int gpu);

#endif
