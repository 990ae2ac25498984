/*
 * The work of a priority thread. It polls the process's put pointers and sends wakes to the lower
 * classes, and in between it waits for wakes from the higher ones. The throttle thread cannot do
 * this: it spends milliseconds in driver calls, and can wait on only one GPU's futex.
 *
 * A process has such a thread for each GPU on which it has had to send or listen. It listens while
 * it has work, unless its class is high or every process on the GPU is normal.
 */
#ifndef GPUSLICE_WATCH_H
#define GPUSLICE_WATCH_H

#include "limiter/throttle/policy/hold.h"
#include "limiter/throttle/put_pointers.h"
#include "nolibc/mutex.h"

/* What the throttle thread asks of a priority thread. */
struct gs_watch_task {
    const uint32_t *page; /* see wakes.h */
    uint32_t gpu_key;
    enum gs_priority class;
    bool sends;
    bool listens;
    bool busy;
};

/* It starts as all zero. */
struct gs_watch {
    /* Guards the next three. It is taken after gs_groups_lock, and never held in a driver call. */
    struct gs_mutex lock;
    struct gs_watch_task task;
    struct gs_put_pointers pointers;
    struct gs_hold hold;

    /* Atomic. */
    uint32_t task_changes; /* a futex, on which the thread sleeps unless it listens */
    bool paused;
    uint64_t heard_at;

    bool started; /* only the throttle thread uses this */
};

/* Polls once, then sleeps. Returns true if the throttle thread must now take a step. */
bool gs_watch_step(struct gs_watch *watch);

/* The rest is for the other threads. This one returns whether it found all the put pointers. */
bool gs_watch_assign(struct gs_watch *watch, const struct gs_watch_task *task, int gpu);

/* Only for the throttle thread, which alone writes the task. */
static inline bool gs_watch_has_task(const struct gs_watch *watch)
{
    return watch->task.sends || watch->task.listens;
}

void gs_watch_on_sample(struct gs_watch *watch, bool resident);

/* Stops reading put pointers until the next gs_watch_assign. */
void gs_watch_drop_put_pointers(struct gs_watch *watch);

#endif
