#include "limiter/throttle/policy/timeslice.h"

/* On an H200, a context with 256 us got its share, and one with 64 us made no progress. */
#define MIN_US 400U
#define MAX_US 100000U

/* Few programs queue more work than this before they wait for it. */
#define MAX_USEFUL_US 8192U

/* See enum gs_timeslice_mode. */
#define SHORTEST_US 100U
#define SHORTER_DIVISOR 4
#define MIN_SHORTER_US 256U
#define LONG_US 50000U

#define BOOST_INTERVAL_NS (150.0 * GS_MS)
#define BOOST_TAU_NS (1.0 * GS_SECOND)
/* The boost is rounded down to sixteenths, so that a small change costs no driver call. */
#define BOOST_STEPS 16

/* The least shift, up to GS_MAX_SHIFT, for which quantum_us << shift >= target_us. */
static uint32_t shift_to_reach(uint32_t quantum_us, uint64_t target_us)
{
    uint32_t shift = 0;
    while (shift < GS_MAX_SHIFT && (uint64_t)quantum_us << shift < target_us)
        shift++;
    return shift;
}

struct gs_quantum gs_timeslice_vote(uint32_t quantum_us, double restores_per_s,
                                    double max_restores_per_s)
{
    double competing = max_restores_per_s > 0 ? restores_per_s / max_restores_per_s : 1;
    uint64_t contexts = (uint64_t)gs_clamp(competing + 0.5, 1, 1e6);
    struct gs_quantum quantum = {.quantum_us = quantum_us, .contexts = (uint32_t)contexts};
    quantum.votes[GS_VOTE_REQUIRED] = shift_to_reach(quantum_us, contexts * MIN_US);
    /* A single context keeps a short time slice, since that keeps a heavier slice's latency low. */
    if (contexts > 1)
        quantum.votes[GS_VOTE_PREFERRED] =
            shift_to_reach(quantum_us, contexts * GS_DEFAULT_TIMESLICE_US);
    uint32_t too_long = shift_to_reach(quantum_us, contexts * MAX_USEFUL_US + 1);
    quantum.votes[GS_VOTE_LIMIT] = GS_MAX_SHIFT - (uint32_t)gs_excess(too_long, 1);
    return quantum;
}

/*
 * A program that waits for its kernels gives up the rest of its time slice each time, and so gets
 * less than its weight. An integral controller lengthens its time slice, to twice at most, until it
 * runs for `target_us` after each restore on average.
 */
static void adjust_boost(struct gs_timeslice_boost *boost, double target_us,
                         const struct gs_meter *meter, const struct gs_throttle_input *in)
{
    double elapsed = (double)(in->now - boost->adjusted_at);
    double rate_limit_ns = GS_SET_TIMESLICE_NS / GS_LOCK_SHARE_TIMESLICES * in->peers.host_metered;
    if (elapsed < BOOST_INTERVAL_NS || elapsed < rate_limit_ns)
        return;
    double target_share = meter->restores_per_s * target_us / 1e6;
    double error = target_share > 0 ? 1 - gs_meter_share(meter) / target_share : -1;
    double gain = gs_clamp(elapsed / BOOST_TAU_NS, 0, 0.5);
    boost->fraction = gs_clamp(boost->fraction + gs_clamp(error, -1, 1) * gain, 0, 1);
    boost->adjusted_at = in->now;
}

uint32_t gs_timeslice_us(struct gs_timeslice_boost *boost, const struct gs_quantum *quantum,
                         const struct gs_policy *policy, const struct gs_throttle_input *in)
{
    bool other_slices = in->peers.others_unthrottled || in->peers.others_throttled;
    double gross_share = gs_meter_gross_share(&policy->meter) + in->peers.siblings_gross_share;
    const uint32_t *votes = quantum->votes;
    uint64_t wanted = gs_min(votes[GS_VOTE_PREFERRED], GS_MAX_SHIFT - votes[GS_VOTE_LIMIT]);
    uint64_t shift = other_slices ? gs_max(votes[GS_VOTE_REQUIRED], wanted) : 0;
    uint64_t us = gs_min(((uint64_t)quantum->quantum_us << shift) / quantum->contexts, MAX_US);

    /*
     * Alone on the GPU, a slice's contexts would only lose by switching more often than usual. Work
     * that is in no slice publishes nothing, and shows only as a smaller share for this slice.
     */
    if (!other_slices && gross_share >= GS_UNCONTENDED_SHARE) {
        boost->fraction = 0;
        return (uint32_t)gs_max(us, quantum->contexts > 1 ? GS_DEFAULT_TIMESLICE_US : MIN_US);
    }
    us = gs_max(us, MIN_US);
    adjust_boost(boost, (double)us, &policy->meter, in);
    return (uint32_t)(us + us * (uint64_t)(boost->fraction * BOOST_STEPS) / BOOST_STEPS);
}

enum gs_timeslice_mode gs_timeslice_mode(const struct gs_classes *classes,
                                         const struct gs_quantum *quantum)
{
    if (classes->higher_unheard)
        return GS_TIMESLICE_SHORTER;
    bool shares_class = classes->peers_busy || quantum->contexts > 1;
    if (classes->higher_active && !shares_class && !classes->lower_busy)
        return GS_TIMESLICE_SHORTEST;
    if (classes->higher_active && !classes->covers_bursts)
        return GS_TIMESLICE_SHORTER;
    return classes->lower_busy && !shares_class ? GS_TIMESLICE_LONG : GS_TIMESLICE_ORDINARY;
}

uint32_t gs_timeslice_in_mode(enum gs_timeslice_mode mode, uint32_t ordinary_us)
{
    switch (mode) {
    case GS_TIMESLICE_SHORTEST:
        return SHORTEST_US;
    case GS_TIMESLICE_SHORTER:
        return (uint32_t)gs_max(ordinary_us / SHORTER_DIVISOR, MIN_SHORTER_US);
    case GS_TIMESLICE_LONG:
        return LONG_US;
    default:
        return ordinary_us;
    }
}
