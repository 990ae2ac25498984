/*
 * Each process that uses the GPU owns one slot of the usage file, and holds an OFD write lock on
 * the byte whose offset is the slot's index. The kernel drops the lock when the process dies, which
 * is how the others and the host tell a live slot from a dead one.
 */
#ifndef GPUSLICE_SLOTS_H
#define GPUSLICE_SLOTS_H

#include "shm/attach.h"

/*
 * Gives this process a slot, unless it has one. The lock is kept by a mapping of the file, not by a
 * descriptor that the program might close. So it lasts until this process and every child forked
 * from it have exited or called exec.
 */
bool gs_slots_acquire(struct gs_region *region);

/* Clears the slots of dead processes. Returns whether there were any. */
bool gs_slots_sweep(struct gs_region *region);

/* The inode of this process's PID namespace, or 0 if /proc is not mounted. */
uint64_t gs_own_pid_namespace(void);

#endif
