/*
 * A futex-based mutex for the threads of one process. Before glibc 2.34, pthread's mutexes do
 * nothing until libpthread is loaded, and linking it would slow the start of every program.
 */
#ifndef GPUSLICE_MUTEX_H
#define GPUSLICE_MUTEX_H

#include "nolibc/sys.h"

#include <linux/futex.h>

struct gs_mutex {
    uint32_t state; /* 0 free, 1 held, 2 held and waited for */
};

/* Sleeps while *word == expected. A NULL timeout means no timeout. */
static inline void gs_futex_wait(uint32_t *word, uint32_t expected, const struct timespec *timeout)
{
    gs_syscall(SYS_futex, (long)word, FUTEX_WAIT_PRIVATE, expected, (long)timeout);
}

static inline void gs_futex_wake(uint32_t *word)
{
    gs_syscall(SYS_futex, (long)word, FUTEX_WAKE_PRIVATE, 1, 0);
}

static inline bool gs_mutex_try(struct gs_mutex *mutex)
{
    return GS_CAS(mutex->state, 0, 1);
}

static inline struct gs_mutex *gs_mutex_lock(struct gs_mutex *mutex)
{
    if (!gs_mutex_try(mutex))
        while (__atomic_exchange_n(&mutex->state, 2, __ATOMIC_ACQUIRE) != 0)
            gs_futex_wait(&mutex->state, 2, NULL);
    return mutex;
}

static inline void gs_mutex_unlock(struct gs_mutex *mutex)
{
    if (__atomic_exchange_n(&mutex->state, 0, __ATOMIC_RELEASE) == 2)
        gs_futex_wake(&mutex->state);
}

static inline void gs_drop_mutex(struct gs_mutex *const *mutex)
{
    gs_mutex_unlock(*mutex);
}

/* Holds the mutex to the end of the block. */
#define GS_HOLD(mutex)                                                                             \
    __attribute__((cleanup(gs_drop_mutex), unused)) struct gs_mutex *const held_##mutex =          \
        gs_mutex_lock(&(mutex))

#endif
