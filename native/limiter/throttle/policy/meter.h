/*
 * Estimates one process's share of a GPU's time from the driver's context-switch counters.
 *
 * The GPU runs one context at a time, round robin. The context that is loaded is "resident". It
 * stays resident, even when idle, until another context has work. For each context the driver
 * counts restores (switches in), saves (switches out), and preemptions (saves in the middle of a
 * kernel). It does not report time. Reading the counters dt after the last reading gives:
 *
 *   a sample        1 if restores != saves, that is, if the context is resident now; else 0.
 *                   The mean of many samples tends to the share, but readings are expensive.
 *   an upper bound  restores * time slice / dt: a context runs for at most one time slice after
 *                   each restore, provided that another context is waiting.
 *   a lower bound   preemptions * time slice / dt: a preempted context used its whole time slice.
 *
 * The estimate is the mean of the samples, clamped between the two bounds. With no restores there
 * was no switch, and a single sample is exact.
 */
#ifndef GPUSLICE_METER_H
#define GPUSLICE_METER_H

#include "nolibc/sys.h"

/* The change in the counters since the last reading, summed over the process's channel groups. */
struct gs_switch_counts {
    uint32_t restores;
    uint32_t max_restores; /* of the one group that had the most */
    uint32_t preemptions;
    bool resident; /* some group is resident at the time of the reading */
};

/* What the meter is told about the time between two readings. */
struct gs_meter_interval {
    struct gs_switch_counts counts;
    bool contended;     /* the GPU switched between this process and others */
    bool sampled;       /* counts.resident was read while running, so it is an unbiased sample */
    double runnable_ns; /* the time for which the process was not paused */
    double elapsed_ns;  /* the whole time, pauses included */
    double timeslice_ns;
};

/* Moving averages. Fractions (0 to 1) and rates are of runnable time, so pauses do not count. */
struct gs_meter {
    double residency;   /* the mean of the samples */
    double upper_bound; /* restores * time slice / dt */
    double lower_bound; /* preemptions * time slice / dt */
    double restores_per_s;
    double max_restores_per_s;
    double sample_weight;  /* the weight that the last sample had in `residency` */
    double uncontended_ns; /* the time since the last contended interval */
    uint32_t samples;      /* since contention began; 0 while there is none */
};

void gs_meter_update(struct gs_meter *meter, const struct gs_meter_interval *interval);

/* The best estimate of the process's share. It includes time spent resident but idle. */
double gs_meter_share(const struct gs_meter *meter);

/* A low estimate of the fraction of time in which the process was really executing kernels. */
double gs_meter_min_busy(const struct gs_meter *meter);

/* A high estimate of what the process takes from others: its share, plus its context switches. */
double gs_meter_gross_share(const struct gs_meter *meter);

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

/* An exponentially weighted moving average, with time constant `tau_ns`, over uneven intervals. */
static inline void gs_ewma(double *average, double value, double elapsed_ns, double tau_ns)
{
    *average += (value - *average) * elapsed_ns / (elapsed_ns + tau_ns);
}

#endif
