#include "limiter/throttle/policy/meter.h"

/* After this long with no contention, the averages are dropped and one sample is exact again. */
#define RESET_AFTER_NS (150.0 * GS_MS)

/* Time constants. Samples are 0 or 1, so they need a longer one than the counters' rates. */
#define SAMPLE_TAU_NS (2000.0 * GS_MS)
#define RATE_TAU_NS (300.0 * GS_MS)

/* However far apart the samples are, their moving average spans at least this many. */
#define MIN_SAMPLES_AVERAGED 24

/* Thresholds for the square of a z-score: see max_share. */
#define Z_SQUARED_NOISE (2.5 * 2.5)
#define Z_SQUARED_CERTAIN (4.5 * 4.5)

/* The cost of a context switch, from the throughput of two busy processes on an H200. */
#define SWITCH_S 230e-6

static void update_rates(struct gs_meter *meter, const struct gs_meter_interval *interval)
{
    const struct gs_switch_counts *counts = &interval->counts;
    double per_ns = 1 / interval->runnable_ns;
    double dt = interval->elapsed_ns;
    double tau = meter->samples ? RATE_TAU_NS : 0; /* the first value replaces the average */
    gs_ewma(&meter->upper_bound, counts->restores * interval->timeslice_ns * per_ns, dt, tau);
    gs_ewma(&meter->lower_bound, counts->preemptions * interval->timeslice_ns * per_ns, dt, tau);
    gs_ewma(&meter->restores_per_s, counts->restores * per_ns * GS_SECOND, dt, tau);
    gs_ewma(&meter->max_restores_per_s, counts->max_restores * per_ns * GS_SECOND, dt, tau);
}

void gs_meter_update(struct gs_meter *meter, const struct gs_meter_interval *interval)
{
    if (interval->runnable_ns <= 0 || interval->elapsed_ns <= 0)
        return;
    double sample = interval->counts.resident;
    meter->uncontended_ns = interval->contended ? 0 : meter->uncontended_ns + interval->elapsed_ns;
    if (!interval->contended && (meter->samples == 0 || meter->uncontended_ns >= RESET_AFTER_NS)) {
        *meter = (struct gs_meter){.residency = sample};
        return;
    }

    update_rates(meter, interval);
    if (!interval->sampled) {
        meter->samples += meter->samples == 0; /* contention has begun, even with no sample */
        return;
    }
    /*
     * Sample n has weight 1 / (n + 1). That gives the plain mean, with the last exact value as
     * sample 0. Once the weight reaches its floor, the mean becomes a moving average.
     */
    meter->samples += meter->samples < UINT16_MAX;
    double least = gs_clamp(interval->elapsed_ns / SAMPLE_TAU_NS, 0, 1.0 / MIN_SAMPLES_AVERAGED);
    meter->sample_weight = gs_clamp(1.0 / (meter->samples + 1), least, 1);
    meter->residency += (sample - meter->residency) * meter->sample_weight;
}

/* On an H200 a context reads as resident for about half of the switch to it, which is not work. */
static double sampled_share(const struct gs_meter *meter)
{
    return gs_clamp(meter->residency - meter->restores_per_s * SWITCH_S / 2, 0, 1);
}

/*
 * The upper bound, raised where the samples disprove it. The bound fails when no other context is
 * waiting, because this one then stays on beyond its time slice. But samples can also exceed it by
 * chance, so a z-test decides how much of the excess to believe: none below 2.5 standard
 * deviations, and all of it above 4.5.
 *
 * A moving average with weight w, of samples that are 1 with probability p, has a variance of about
 * p (1 - p) w / 2. For a small p the normal approximation underrates the tail, so w is added to
 * p (1 - p).
 */
static double max_share(const struct gs_meter *meter)
{
    double p = gs_clamp(meter->upper_bound, 0.01, 0.5);
    double variance = (p * (1 - p) + meter->sample_weight) * meter->sample_weight / 2;
    double excess = gs_clamp(sampled_share(meter) - meter->upper_bound, 0, 1);
    double z_squared = variance > 0 ? excess * excess / variance : Z_SQUARED_CERTAIN;
    double trust = (z_squared - Z_SQUARED_NOISE) / (Z_SQUARED_CERTAIN - Z_SQUARED_NOISE);
    return gs_clamp(meter->upper_bound + gs_clamp(trust, 0, 1) * excess, 0, 1);
}

double gs_meter_share(const struct gs_meter *meter)
{
    double most = max_share(meter);
    return gs_clamp(sampled_share(meter), gs_clamp(meter->lower_bound, 0, most), most);
}

/*
 * share * preemptions / restores. Each switch away from the context tests whether it was executing
 * a kernel at that moment, and counts as a preemption if it was.
 */
double gs_meter_min_busy(const struct gs_meter *meter)
{
    double preempted = meter->upper_bound > 0 ? meter->lower_bound / meter->upper_bound : 0;
    return gs_meter_share(meter) * gs_clamp(preempted, 0, 1);
}

double gs_meter_gross_share(const struct gs_meter *meter)
{
    return gs_clamp(max_share(meter) + meter->restores_per_s * SWITCH_S, 0, 1);
}
