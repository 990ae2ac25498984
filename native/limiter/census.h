/*
 * What the processes of a host know of each other, with no daemon and no shared writable memory.
 * They hold read locks on the empty, read-only census file, and the kernel drops a dead one's.
 *
 * A paced or metered process sits on the lowest free byte of a row, so the highest byte taken is
 * their number. A busy one marks its GPU and slice, and the stretch that it needs (pace/turns.h).
 * Only the pacer thread calls these. Without the file, a process seems to be alone.
 */
#ifndef GPUSLICE_CENSUS_H
#define GPUSLICE_CENSUS_H

#include "pace/turns.h"

enum gs_row {
    GS_ROW_PACED,
    GS_ROW_METERED,
    GS_ROWS,
};

/* Takes, keeps or leaves this process's seat for one GPU. Repeated calls close the row's gaps. */
void gs_census_sit(enum gs_row row, int gpu, bool seated);

bool gs_census_more_than(enum gs_row row, uint32_t count);

/* Marks this process as busy or not, and fills in `rivals` and `stretch`. */
void gs_census_contest(int gpu, bool busy, struct gs_contest *contest);

/* In a forked child, which must not keep its parent's locks alive. */
void gs_census_forget(void);

#endif
