#include "limiter/throttle/meter.h"

#define QUIET_NS (150.0 * GS_MS)
#define SAMPLE_MEMORY_NS (2000.0 * GS_MS)
#define COUNT_MEMORY_NS (300.0 * GS_MS)
#define HEAVIEST_SAMPLE (1.0 / 24)

/* Squares of a number of standard deviations. */
#define BY_CHANCE (2.5 * 2.5)
#define CERTAINLY (4.5 * 4.5)

/* Measured on an H200, from the throughput of two hogs at several time slices. */
#define SWITCH_S 230e-6

static void follow_counts(struct gs_meter *meter, const struct gs_observation *seen)
{
    double per_ns = 1 / seen->open_ns;
    double memory = meter->samples ? COUNT_MEMORY_NS : 0;
    const struct gs_counts *counts = &seen->counts;
    gs_smooth(&meter->in_turns, counts->turns * seen->time_slice_ns * per_ns, seen->elapsed_ns,
              memory);
    gs_smooth(&meter->in_cut_turns, counts->cuts * seen->time_slice_ns * per_ns, seen->elapsed_ns,
              memory);
    gs_smooth(&meter->turns_per_s, counts->turns * per_ns * GS_SECOND, seen->elapsed_ns, memory);
    gs_smooth(&meter->top_turns_per_s, counts->top_turns * per_ns * GS_SECOND, seen->elapsed_ns,
              memory);
}

void gs_meter_observe(struct gs_meter *meter, const struct gs_observation *seen)
{
    if (seen->open_ns <= 0 || seen->elapsed_ns <= 0)
        return;
    double sample = seen->counts.resident;
    meter->quiet_ns = seen->switched ? 0 : meter->quiet_ns + seen->elapsed_ns;
    if (!seen->switched && (meter->samples == 0 || meter->quiet_ns >= QUIET_NS)) {
        *meter = (struct gs_meter){.residency = sample};
        return;
    }

    follow_counts(meter, seen);
    if (!seen->sampled) {
        meter->samples += meter->samples == 0;
        return;
    }
    /* A plain mean at first, with the last exact value as one sample; then a moving one. */
    meter->samples += meter->samples < UINT16_MAX;
    double lightest = gs_clamp(seen->elapsed_ns / SAMPLE_MEMORY_NS, 0, HEAVIEST_SAMPLE);
    meter->weight = gs_clamp(1.0 / (meter->samples + 1), lightest, 1);
    meter->residency += (sample - meter->residency) * meter->weight;
}

static double sampled_work(const struct gs_meter *meter)
{
    /* On an H200, a context counted as resident for about half of the switch to it. */
    return gs_clamp(meter->residency - meter->turns_per_s * SWITCH_S / 2, 0, 1);
}

/*
 * Its turns bound its residency, unless it stays on after its time slice because nobody is waiting.
 * The samples take over as they come to exceed the turns by more than chance would.
 */
static double most_resident(const struct gs_meter *meter)
{
    double expected = gs_clamp(meter->in_turns, 0.01, 0.5);
    /* Where hits are rare, the few that there are weigh more than a bell curve has it. */
    double variance = (expected * (1 - expected) + meter->weight) * meter->weight / 2;
    double excess = gs_clamp(sampled_work(meter) - meter->in_turns, 0, 1);
    double surprise = variance > 0 ? excess * excess / variance : CERTAINLY;
    double trust = gs_clamp((surprise - BY_CHANCE) / (CERTAINLY - BY_CHANCE), 0, 1);
    return gs_clamp(meter->in_turns + trust * excess, 0, 1);
}

double gs_meter_share(const struct gs_meter *meter)
{
    double most = most_resident(meter);
    return gs_clamp(sampled_work(meter), gs_clamp(meter->in_cut_turns, 0, most), most);
}

/* Each time that another context wanted the GPU is a sample of whether this one was working. */
double gs_meter_surely_busy(const struct gs_meter *meter)
{
    double cut = meter->in_turns > 0 ? gs_clamp(meter->in_cut_turns / meter->in_turns, 0, 1) : 0;
    return gs_meter_share(meter) * cut;
}

double gs_meter_occupancy(const struct gs_meter *meter)
{
    return gs_clamp(most_resident(meter) + meter->turns_per_s * SWITCH_S, 0, 1);
}
