#include "pace/meter.h"

#define QUIET_NS (150.0 * GS_MS)
#define SAMPLE_MEMORY_NS (1500.0 * GS_MS)
#define COUNT_MEMORY_NS (300.0 * GS_MS)
#define HEAVIEST_SAMPLE 0.125

/* About two standard deviations of the sampled residency. */
#define SAMPLING_ERROR 0.12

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
    double weight = gs_clamp(seen->elapsed_ns / SAMPLE_MEMORY_NS, 0, HEAVIEST_SAMPLE);
    meter->residency +=
        (sample - meter->residency) * gs_clamp(1.0 / (meter->samples + 1), weight, 1);
}

/* Whether its turns explain its residency. They do not where it stays on after its time slice. */
static bool takes_turns(const struct gs_meter *meter)
{
    return meter->residency <= meter->in_turns + gs_clamp(meter->in_turns, 0, SAMPLING_ERROR);
}

double gs_meter_share(const struct gs_meter *meter)
{
    double most = takes_turns(meter) ? gs_clamp(meter->in_turns, 0, 1) : 1;
    return gs_clamp(meter->residency, gs_clamp(meter->in_cut_turns, 0, most), most);
}

double gs_meter_occupancy(const struct gs_meter *meter)
{
    double resident = takes_turns(meter) ? meter->in_turns : meter->residency;
    return gs_clamp(resident + meter->turns_per_s * SWITCH_S, 0, 1);
}
