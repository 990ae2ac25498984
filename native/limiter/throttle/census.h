/*
 * What the processes of a host know of each other, with no daemon and no shared writable memory.
 * They hold read locks on the empty, read-only census file, and the kernel drops a dead one's.
 *
 * A paced or metered process sits on the lowest free byte of a row, so the highest byte taken is
 * their number. A busy one marks its GPU and slice, whether it is paced, how much of the card is
 * surely its own, and its opinions on turns (limiter/throttle/turns.h).
 *
 * Only the pacer thread calls these. Without the file, a process seems to be alone.
 */
#ifndef GPUSLICE_CENSUS_H
#define GPUSLICE_CENSUS_H

#include "limiter/throttle/turns.h"

enum gs_row {
    GS_ROW_PACED,
    GS_ROW_METERED,
    GS_ROW_READING, /* the card's busy time */
    GS_ROWS,
};

/* Takes, keeps or leaves this process's seat for one GPU. Repeated calls close the row's gaps. */
void gs_census_sit(enum gs_row row, int gpu, bool seated);

bool gs_census_more_than(enum gs_row row, uint32_t count);

/* The smallest power of two that the row's count does not pass. */
uint32_t gs_census_at_most(enum gs_row row);

enum gs_standing {
    GS_IDLE,
    GS_BUSY_FREE,
    GS_BUSY_PACED,
};

/* Says how this process stands on a GPU. Its opinions come back raised to the highest there. */
void gs_census_mark(int gpu, enum gs_standing standing, uint32_t stretch[GS_OPINIONS]);

/* Whether a process of another slice stands so. */
bool gs_census_has_rival(int gpu, enum gs_standing standing);

/* Says for what fraction of the time this process surely keeps the GPU busy. */
void gs_census_claim(int gpu, double busy);

/* The sum of the other slices' claims. */
double gs_census_rival_claims(int gpu);

/* In a forked child, which must not keep its parent's locks alive. */
void gs_census_forget(void);

#endif
