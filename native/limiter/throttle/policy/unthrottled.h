/*
 * The mode in which a process runs freely and is only metered.
 *
 * The meter gives the time for which the process was resident. That overstates its use, because an
 * idle context stays resident. The second source is the driver's utilization of the whole GPU,
 * which cannot tell slices apart. Between two readings of it, a process is charged
 *
 *   its resident time * min(1, (GPU's busy time - other slices' busy time) / slice's resident time)
 *
 * The other slices' busy time is a low estimate (min_busy), so any doubt is charged to this slice.
 */
#ifndef GPUSLICE_UNTHROTTLED_H
#define GPUSLICE_UNTHROTTLED_H

#include "limiter/throttle/policy/state.h"

void gs_unthrottled_start(struct gs_policy *policy, const struct gs_throttle_input *in);

enum gs_action gs_unthrottled_next(struct gs_policy *policy, const struct gs_throttle_input *in);

void gs_unthrottled_on_counters(struct gs_policy *policy, const struct gs_throttle_input *in,
                                const struct gs_switch_counts *counts);

/*
 * Reports GS_READ_GPU_BUSY, and shares the reading with the siblings: the GPU's utilization over
 * the uncharged time, and in its newest samples. Both are 1 if the call failed.
 */
void gs_unthrottled_on_gpu_busy(struct gs_policy *policy, const struct gs_throttle_input *in,
                                double over_span, double recent);

/* Applies a new reading of the GPU's utilization that a sibling has shared, if there is one. */
void gs_unthrottled_use_sibling_reading(struct gs_policy *policy,
                                        const struct gs_throttle_input *in);

/* Charges the uncharged time with no further reading, taking `gpu_busy` as the utilization. */
void gs_unthrottled_finish(struct gs_policy *policy, const struct gs_throttle_input *in,
                           double gpu_busy);

/* Whether the process is in this mode, and resident enough for the GPU's utilization to matter. */
bool gs_unthrottled_is_resident(const struct gs_policy *policy);

#endif
