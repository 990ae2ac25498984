/*
 * Whether this process is asking for room, and for how long it has. It asks when it has GPU work
 * while it must be paused, or when one of its threads waits in a driver call.
 */
#ifndef GPUSLICE_DEMAND_H
#define GPUSLICE_DEMAND_H

#include <stdbool.h>
#include <stdint.h>

/* For the program's threads, around a wait for room. They hold no lock, and not the gate. */
void gs_demand_begin_wait(void);
void gs_demand_end_wait(void);

enum gs_wait {
    GS_KEEP_WAITING,
    GS_TIMED_OUT, /* use host RAM, or else the place of the slice's other memory */
    GS_GIVE_UP,   /* that has not worked within a second timeout */
};

/*
 * Sleeps briefly, and says how to go on. `timed_out_ns` is the caller's, and starts as 0.
 * `displacing`: the memory would fit once the slice's other memory is out. If it would not, and the
 * allowance is below the limit, neighbours hold the room, and the wait has no deadline.
 */
enum gs_wait gs_demand_wait(uint64_t *timed_out_ns, bool displacing);

uint64_t gs_demand_timeout_ns(void);

/* The rest are for the swap thread. */

/* Call it right after pausing the channels. */
void gs_demand_on_pause(void);

/*
 * A long kernel or copy goes on after its submission, and the driver shows that only for a paused
 * channel. So once the slice has been quiet for nearly long enough to count as idle, the channels
 * are paused to ask. The check needs the gate closed.
 */
bool gs_demand_idle_check_is_due(void);
void gs_demand_check_idle(void);

/* Looks for new work, and reports the result. `must_pause`: the slice's memory is not in place. */
void gs_demand_update(bool must_pause);

/* Whether the process has waited so long that it should run, wherever its memory is. */
bool gs_demand_has_timed_out(void);

/* Sleeps until the timeout, or until one of the program's threads begins to wait. */
void gs_demand_sleep(uint64_t ns);

void gs_demand_after_fork(void);

#endif
