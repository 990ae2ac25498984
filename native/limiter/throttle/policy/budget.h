/*
 * A slice's GPU time budget on one GPU: a leaky bucket in virtual time (GCRA).
 *
 * Using t ns of GPU time advances paid_at by t / cap. The debt, paid_at - now, is how long the
 * slice would have to stay idle for its average use to equal its cap. Idle time earns no credit,
 * and a burst is paid back, so the cap holds on average over any long interval.
 *
 * The structure is stored in the usage file, in the throttle's words of struct gs_gpu_usage, and
 * all of the slice's processes update it without a lock. Any of them may die at any point or write
 * garbage, so no value may have a lasting effect: a time too far in the future is ignored.
 */
#ifndef GPUSLICE_BUDGET_H
#define GPUSLICE_BUDGET_H

#include "nolibc/sys.h"

/* The order of the fields is a stored format. Times are nanoseconds of CLOCK_REALTIME. */
struct gs_budget {
    uint64_t paid_at;
    uint64_t throttle_until;       /* a lease: all of the slice's processes throttle until then */
    uint64_t window_charged_until; /* open windows have been charged up to this time */
    uint64_t pause_counted_until;  /* pauses have been added to throttled_ns up to this time */
    uint64_t estimated_until;      /* see gs_budget_limit_to_elapsed */
    uint64_t gpu_busy_read_at;     /* one process reads the GPU's utilization for the whole slice */
    uint32_t gpu_busy_span_ppm;    /* its reading: the mean since the reading before */
    uint32_t gpu_busy_recent_ppm;  /* and the mean of the newest samples */
    uint64_t yield_counted_until;  /* yields have been added to yielded_ns up to this time */
};

#define GS_MAX_DEBT_NS (30 * GS_SECOND)

/* Charges `busy_ns` of GPU time, used between `from` and `now`. `cap` is a fraction of the GPU. */
void gs_budget_charge(struct gs_budget *budget, uint64_t from, uint64_t now, double busy_ns,
                      double cap);

/*
 * Each process estimates its own GPU time, and the sum could exceed the time that really passed.
 * So the estimates are laid end to end on a shared timeline that cannot run ahead of `now`. Returns
 * the part of `busy_ns` that fits on it after `from`.
 */
double gs_budget_limit_to_elapsed(struct gs_budget *budget, uint64_t from, uint64_t now,
                                  double busy_ns);

/* paid_at - now. It is never less than -2 ms. */
double gs_budget_debt_ns(struct gs_budget *budget, uint64_t now);

/* Whether the debt is more than the burst allowance. */
bool gs_budget_exceeded(struct gs_budget *budget, uint64_t now, double cap);

/*
 * Counts an interval once, though every process of the slice reports it. Advances the shared
 * `watermark` to `now`, and returns how much of the time from `from` to `now` was beyond it.
 */
uint64_t gs_budget_count_once(uint64_t *watermark, uint64_t from, uint64_t now);

#endif
