/*
 * A slice's account of GPU time on one GPU, shared by its processes in gs_gpu_usage.pace.
 *
 * The account is the moment at which the cap will have paid for all the time used so far. Unused
 * time is not saved up: a burst is a loan, so the average holds over any long stretch. Each word
 * changes by compare-and-swap alone, and any value in it wears off.
 */
#ifndef GPUSLICE_BUDGET_H
#define GPUSLICE_BUDGET_H

#include "nolibc/sys.h"

struct gs_budget {
    uint64_t paid_at;
    uint64_t paced_until;      /* somebody wants the slice paced until then */
    uint64_t open_until;       /* windows are charged up to here */
    uint64_t throttled_until;  /* pauses are counted up to here */
    uint64_t estimated_until;  /* if all estimates so far were laid end to end */
    uint64_t card_read_at;     /* one process reads the card's busy time for all */
    uint32_t card_busy_ppm[2]; /* since the reading before, and of late */
};

#define GS_LONGEST_DEBT_NS (30 * GS_SECOND)

/* Charges GPU time that was used from the moment `from` on. `cap` is a fraction of the card. */
void gs_budget_charge(struct gs_budget *budget, uint64_t from, uint64_t now, double busy_ns,
                      double cap);

/* Returns as much of one process's estimate as fits, with its siblings', in the time since `from`.
 */
double gs_budget_possible(struct gs_budget *budget, uint64_t from, uint64_t now, double busy_ns);

/* How long the slice would have to stay idle to be even. Slightly negative when it is ahead. */
double gs_budget_debt_ns(struct gs_budget *budget, uint64_t now);

/* Whether the debt is more than a short burst explains. */
bool gs_budget_overdrawn(struct gs_budget *budget, uint64_t now, double cap);

/* Returns the part of the time from `from` to `now` that no process has reported to `mark` yet. */
uint64_t gs_budget_first_report(uint64_t *mark, uint64_t from, uint64_t now);

#endif
