#include "limiter/throttle/thread.h"

#include "limiter/rm/process.h"
#include "limiter/throttle/groups.h"
#include "limiter/throttle/step.h"
#include "nolibc/thread.h"

#include <sys/prctl.h>

static struct gs_mutex start_lock;
static struct gs_throttle *running; /* NULL until the thread has started */
static uint32_t wake_count;         /* a futex */

static void *run_watch(void *watch)
{
    gs_syscall(SYS_prctl, PR_SET_NAME, (long)"gpuslice-prio", 0, 0);
    for (;;)
        if (gs_watch_step(watch))
            gs_thread_wake();
    return NULL;
}

/* No lock may be held: creating a thread takes the loader's, under which a program can call CUDA.
 */
static void start_watches(struct gs_throttle *throttle)
{
    for (uint32_t gpu = 0; gpu < gs_region_gpus(&gs_slice); gpu++) {
        struct gs_watch *watch = &throttle->watches[gpu];
        if (!watch->started && gs_watch_has_task(watch))
            watch->started = gs_create_thread(run_watch, watch);
    }
}

static void *run(void *throttle)
{
    gs_syscall(SYS_prctl, PR_SET_NAME, (long)"gpuslice", 0, 0);
    gs_syscall(SYS_prctl, PR_SET_TIMERSLACK, 1, 0, 0); /* windows must open and close on time */
    for (;;) {
        uint32_t seen = GS_LOAD(wake_count);
        gs_mutex_lock(&gs_groups_lock);
        uint64_t sleep_ns = gs_throttle_step(throttle);
        gs_mutex_unlock(&gs_groups_lock);
        start_watches(throttle);
        struct timespec timeout = gs_timespec(sleep_ns);
        if (sleep_ns > 0)
            gs_futex_wait(&wake_count, seen, sleep_ns == UINT64_MAX ? NULL : &timeout);
    }
    return NULL;
}

bool gs_thread_start(void)
{
    GS_HOLD(start_lock);
    if (running)
        return true;
    struct gs_throttle *throttle = gs_grow(NULL, 0, sizeof *throttle);
    if (throttle && gs_create_thread(run, throttle))
        GS_STORE(running, throttle);
    else
        gs_unmap(throttle, sizeof *throttle);
    return running != NULL;
}

void gs_thread_wake(void)
{
    GS_ADD(wake_count, 1);
    gs_futex_wake(&wake_count);
}

void gs_thread_drop_put_pointers(int gpu)
{
    if (GS_LOAD(running))
        gs_watch_drop_put_pointers(&running->watches[gpu]);
}

void gs_thread_forget(void)
{
    if (running)
        gs_presence_close(&running->presence);
    start_lock = (struct gs_mutex){0};
    running = NULL;
}

/*
 * CUDA does not free its context at exit, so without this a series of short programs would never be
 * charged. The thread keeps running, because a later exit handler may wait for paused work.
 */
__attribute__((destructor)) static void charge_at_exit(void)
{
    if (!GS_LOAD(running) || !gs_mutex_try(&gs_groups_lock))
        return;
    for (int gpu = 0; gpu < GS_MAX_GPUS; gpu++)
        gs_throttle_finish(&running->gpus[gpu], gpu);
    gs_mutex_unlock(&gs_groups_lock);
}
