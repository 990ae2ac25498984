/*
 * The compute policy of one process on one GPU. It is a state machine that reads no clock and calls
 * no driver, like everything in this folder. gs_policy_next returns an action. The caller carries
 * it out, and reports the outcome to the function named in enum gs_action (state.h).
 *
 * It has two modes. A process is only metered (unthrottled.h) until its slice exceeds its budget
 * (budget.h). From then on it is paused for a part of each frame (throttled.h), until the debt is
 * paid and the slice's demand is below its cap. Weights are independent of both (timeslice.h).
 */
#ifndef GPUSLICE_POLICY_H
#define GPUSLICE_POLICY_H

#include "limiter/throttle/policy/throttled.h"
#include "limiter/throttle/policy/unthrottled.h"

enum gs_action gs_policy_next(struct gs_policy *policy, const struct gs_throttle_input *in);

/*
 * Reports GS_READ_COUNTERS. `in->now` is the time at which the call returned. `counts` is NULL if
 * the call failed, and the process is then taken to be busy.
 */
void gs_policy_on_counters(struct gs_policy *policy, const struct gs_throttle_input *in,
                           const struct gs_switch_counts *counts);

/* The process is exiting, or has freed its last context: charges the time not yet charged. */
void gs_policy_finish(struct gs_policy *policy, const struct gs_throttle_input *in);

/* Whether other slices should count the process as competing for the GPU. */
bool gs_policy_is_busy(const struct gs_policy *policy);

#endif
