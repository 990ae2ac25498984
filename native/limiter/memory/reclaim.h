/*
 * Releases the charges for managed memory that the processes of a slice have freed.
 *
 * Freeing it takes no call that we see, and only its own process can look for that (residency.h).
 * So each process with managed memory has a thread that looks periodically, which keeps the host's
 * figures current, and at once when another process is short of room and asks through the usage
 * file.
 *
 * Call these functions with no lock held.
 */
#ifndef GPUSLICE_RECLAIM_H
#define GPUSLICE_RECLAIM_H

/* Starts this process's thread, unless it is running. */
void gs_reclaim_start_thread(void);

/* Releases the charges for managed memory that any process of the slice has freed. */
void gs_reclaim_freed(void);

/* For a forked child, which does not inherit the thread. */
void gs_reclaim_after_fork(void);

#endif
