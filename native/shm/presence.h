/*
 * Presence locks: how the processes of different slices learn about each other, with no daemon and
 * no shared writable memory.
 *
 * Every slice sees the same read-only file, named "census". A process publishes a fact by
 * taking a one-byte read lock (an OFD lock) on that file, at an offset that encodes the fact.
 * Others find it by asking the kernel whether a range is locked. The kernel drops the locks of a
 * process that dies, so nothing goes stale. presence.c has the offsets. They are a protocol between
 * versions, since a running container keeps the limiter that it started with.
 *
 * A handle belongs to one thread. If the file cannot be opened, the process appears to be alone.
 */
#ifndef GPUSLICE_PRESENCE_H
#define GPUSLICE_PRESENCE_H

#include "shm/attach.h"

/* Host-wide counts of processes. A process counts once for each GPU that it registers. */
enum gs_counter {
    GS_COUNTER_THROTTLED,
    GS_COUNTER_METERED,
    GS_COUNTER_READERS, /* of a GPU's utilization */
    GS_COUNTERS,
};

enum gs_activity {
    GS_IDLE,
    GS_BUSY_UNTHROTTLED,
    GS_BUSY_THROTTLED,
};

/* Votes on the shift that scales a GPU's time slices (limiter/throttle/policy/timeslice.h). */
enum gs_vote {
    GS_VOTE_REQUIRED,  /* the least shift at which the voter's are long enough to work */
    GS_VOTE_PREFERRED, /* the least at which they are as long as CUDA's default */
    GS_VOTE_LIMIT,     /* GS_MAX_SHIFT - allowed; above `allowed` they are too long to be used up */
    GS_VOTES,
};
#define GS_MAX_SHIFT 10U

/* It starts as all zero. The arrays say which locks it holds: a position plus 1, or 0 for none. */
struct gs_presence {
    const struct gs_region *region;
    int fd;
    uint64_t inode, device;
    uint32_t gap_cursor;
    uint16_t registered[GS_COUNTERS][GS_MAX_GPUS];
    uint16_t activity[GS_MAX_GPUS];
    uint16_t votes[GS_MAX_GPUS][GS_VOTES];
    uint16_t min_busy[GS_MAX_GPUS];
    uint16_t priority_set[GS_MAX_GPUS];
    uint16_t busy_class[GS_MAX_GPUS];
};

/*
 * Opens the file unless it is still open. Call it before each round of the calls below, because the
 * program may close descriptors that are not its own, and reuse their numbers.
 */
void gs_presence_open(struct gs_presence *self, const struct gs_region *region);

/* For a forked child, whose copy of the descriptor would keep its parent's locks alive. */
void gs_presence_close(struct gs_presence *self);

/*
 * Joins or leaves a count. A process locks the lowest free byte of the counter's range, so the
 * highest locked byte gives the count. One that leaves makes a gap, and the count is too high until
 * the others, by calling this again, have moved down into it.
 */
void gs_presence_register(struct gs_presence *self, enum gs_counter counter, int gpu, bool member);

bool gs_presence_exceeds(const struct gs_presence *self, enum gs_counter counter, uint32_t count);

/* The count, rounded up to a power of two. It is at least 1. */
uint32_t gs_presence_count(const struct gs_presence *self, enum gs_counter counter);

/*
 * Publishes this process's activity on a GPU, and its votes unless it is idle. Then raises each
 * element of `votes` to the highest vote on that GPU.
 */
void gs_presence_vote(struct gs_presence *self, int gpu, enum gs_activity activity,
                      uint32_t votes[GS_VOTES]);

/* Whether a process of another slice has published this activity on the GPU. */
bool gs_presence_others_are(const struct gs_presence *self, int gpu, enum gs_activity activity);

/*
 * Publishes whether this process is on the GPU with a priority other than normal, and returns
 * whether any process is. Only then are the next two used.
 */
bool gs_presence_priority_is_set(struct gs_presence *self, int gpu, bool by_us);

/* Publishes this process's priority class on a GPU, if it is busy there. */
void gs_presence_set_class(struct gs_presence *self, int gpu, enum gs_priority class, bool busy);

/* Whether a process of another slice, of this class, is busy on the GPU. */
bool gs_presence_class_is_busy(const struct gs_presence *self, int gpu, enum gs_priority class);

/* Publishes a low estimate of the fraction of time for which this process keeps the GPU busy. */
void gs_presence_set_min_busy(struct gs_presence *self, int gpu, double fraction);

/* The sum of those estimates over the processes of other slices, up to 1. */
double gs_presence_others_min_busy(const struct gs_presence *self, int gpu);

#endif
