/*
 * The higher class's half of priority: when to hold the lower classes off the GPU, by sending
 * wakes.
 *
 * All it sees is when the process submits work, by polling. A burst is a run of submissions with no
 * gap longer than the hold time (gaps.h). Pausing the lower classes pays for a long burst, such as
 * the tokens of a reply, which would otherwise wait for a context switch at every step. It does not
 * pay for an isolated request, which is over before a pause takes effect.
 *
 * Which of the two is starting shows only while the others are paused, since their work stretches
 * the gaps. So a hold begins at the first submission, and is judged when it ends. After holds that
 * did not pay, the next is put off by exponential backoff.
 */
#ifndef GPUSLICE_HOLD_H
#define GPUSLICE_HOLD_H

#include "limiter/throttle/policy/gaps.h"

/* While a hold lasts, each poll sends a wake. */
#define GS_WAKE_INTERVAL_NS GS_POLL_NS

/* A busy process sends a wake about this often even with no hold, to show that it is active. */
#define GS_MAX_WAKE_GAP_NS (2 * GS_SECOND)

/* The state of one process on one GPU. It starts as all zero. */
struct gs_hold {
    uint64_t polled_at;
    uint64_t woke_at;
    uint64_t submitted_at;
    uint64_t burst_started_at;
    uint32_t submissions; /* since the last gap that was too long to learn from */

    uint64_t held_at; /* when this hold began; 0 for no hold */
    uint64_t backoff_ns;
    uint64_t next_hold_at;

    struct gs_gaps gaps;
};

struct gs_hold_input {
    uint64_t now;
    bool submitted; /* since the last poll */
    bool busy;      /* as metered, which also covers kernels that run for seconds */
    bool paused;    /* by its cap, for a yet higher class, or for swap */
};

struct gs_hold_output {
    bool wake;
    uint64_t sleep_ns; /* until the next poll */
};

struct gs_hold_output gs_hold_poll(struct gs_hold *hold, const struct gs_hold_input *in);

/* Reports a reading of the counters, for gs_gaps_on_sample. */
void gs_hold_on_sample(struct gs_hold *hold, uint64_t now, bool resident);

#endif
