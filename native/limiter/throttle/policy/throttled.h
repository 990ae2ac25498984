/*
 * The mode in which a cap is enforced by a duty cycle. Time is divided into frames. In each frame
 * the slice runs during one window, whose start the host assigns, and is paused for the rest:
 *
 *   window = cap * (frame - debt) / window_efficiency
 *
 * A window is timed from when it really opened, and charged for as long as it really stayed open.
 * So a thread that wakes late, under a CPU quota or after SIGSTOP, still gets its window, and an
 * overrun becomes debt that shortens the next ones.
 *
 * In the gs_throttled_on_* functions, `in->now` is the time at which the driver call returned.
 */
#ifndef GPUSLICE_THROTTLED_H
#define GPUSLICE_THROTTLED_H

#include "limiter/throttle/policy/state.h"

bool gs_throttled_should_start(const struct gs_policy *policy, const struct gs_throttle_input *in);

void gs_throttled_start(struct gs_policy *policy, const struct gs_throttle_input *in);

enum gs_action gs_throttled_next(struct gs_policy *policy, const struct gs_throttle_input *in);

void gs_throttled_on_pause(struct gs_policy *policy, const struct gs_throttle_input *in, bool ok);

void gs_throttled_on_resume(struct gs_policy *policy, const struct gs_throttle_input *in, bool ok);

void gs_throttled_on_counters(struct gs_policy *policy, const struct gs_throttle_input *in,
                              const struct gs_switch_counts *counts);

void gs_throttled_on_pending(struct gs_policy *policy, const struct gs_throttle_input *in,
                             bool pending, uint32_t channels_checked);

/* Charges for the window that is open, if one is. */
void gs_throttled_finish(struct gs_policy *policy, const struct gs_throttle_input *in);

/* How many processes the host can throttle with this frame, within GS_LOCK_SHARE_THROTTLING. */
uint32_t gs_throttled_capacity(uint64_t frame_ns);

#endif
