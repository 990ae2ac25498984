/*
 * Estimates for how much of the time a process's contexts are the ones loaded on the GPU.
 *
 * The driver counts a context's restores and saves, and it is resident while it has had more of
 * the first. If the counts stand still, that is exact. If they move, each reading is one sample,
 * and the counts bound the result: a turn that was cut off lasted one whole time slice.
 */
#ifndef GPUSLICE_METER_H
#define GPUSLICE_METER_H

#include "nolibc/sys.h"

/* The driver samples the card's busy time this often. */
#define GS_CARD_PERIOD_NS (200 * GS_MS)

/* What the counters of a process's channel groups did since they were last read. */
struct gs_counts {
    uint32_t turns;     /* restores */
    uint32_t top_turns; /* of the group that had the most */
    uint32_t cuts;      /* saves in the middle of a kernel */
    bool resident;
};

struct gs_observation {
    struct gs_counts counts;
    bool switched;     /* it shared the GPU in this time */
    bool sampled;      /* counts.resident is a fair sample */
    double open_ns;    /* for how long it was free to run */
    double elapsed_ns; /* the same, with the time it was paused */
    double time_slice_ns;
};

/* Fractions and rates are of the time for which the process is free to run. */
struct gs_meter {
    double residency;
    double in_turns;     /* if every turn had lasted its whole time slice */
    double in_cut_turns; /* counting only those that did */
    double turns_per_s;
    double top_turns_per_s;
    double weight; /* of the last sample */
    double quiet_ns;
    uint32_t samples; /* since it was last quiet */
};

void gs_meter_observe(struct gs_meter *meter, const struct gs_observation *seen);

/* The best estimate of its residency. */
double gs_meter_share(const struct gs_meter *meter);

/* The part of that in which it was not just resident, but working. It may be too low. */
double gs_meter_surely_busy(const struct gs_meter *meter);

/* The most that it keeps others off the GPU, with the cost of switching to it. */
double gs_meter_occupancy(const struct gs_meter *meter);

static inline double gs_clamp(double value, double low, double high)
{
    return value < low ? low : value > high ? high : value;
}

static inline uint32_t gs_to_ppm(double fraction)
{
    return (uint32_t)(gs_clamp(fraction, 0, 1) * 1e6);
}

static inline double gs_from_ppm(uint32_t ppm)
{
    return gs_clamp(ppm / 1e6, 0, 1);
}

/* Moves an average towards a value that held for `elapsed_ns`. */
static inline void gs_smooth(double *average, double value, double elapsed_ns, double memory_ns)
{
    *average += (value - *average) * elapsed_ns / (elapsed_ns + memory_ns);
}

#endif
