#include "limiter/throttle/pacer.h"

#include "limiter/rm/process.h"
#include "limiter/throttle/census.h"
#include "limiter/throttle/channels.h"
#include "limiter/throttle/lane.h"
#include "nolibc/loader.h"

#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>

/* The host may change the limits at any time, and cannot wake us. */
#define LONGEST_SLEEP_NS (50 * GS_MS)

static struct gs_mutex starting;
static struct gs_lane *lanes; /* one a GPU; NULL until the thread runs */
static uint32_t changes;

/* Returns for how long there is nothing to do; UINT64_MAX if the process has no context. */
static uint64_t step_all(struct gs_lane *all)
{
    GS_HOLD(gs_channels_lock);
    uint64_t wake_at = UINT64_MAX;
    for (uint32_t gpu = 0; gpu < gs_region_gpus(&gs_slice); gpu++)
        wake_at = gs_min(wake_at, gs_lane_step(&all[gpu], (int)gpu));
    if (wake_at == UINT64_MAX && !gs_channels_any())
        return UINT64_MAX;
    return gs_min(gs_excess(wake_at, gs_now()), LONGEST_SLEEP_NS);
}

static void *run(void *all)
{
    gs_syscall(SYS_prctl, PR_SET_NAME, (long)"gpuslice", 0, 0);
    gs_syscall(SYS_prctl, PR_SET_TIMERSLACK, 1, 0, 0);
    for (;;) {
        uint32_t seen = GS_LOAD(changes);
        uint64_t idle_ns = step_all(all);
        struct timespec timeout = gs_timespec(idle_ns);
        if (idle_ns > 0)
            gs_futex_wait(&changes, seen, idle_ns == UINT64_MAX ? NULL : &timeout);
    }
    return NULL;
}

/* Before glibc 2.34 this function arrives with libpthread, which NVIDIA's libraries load. */
static bool create_thread(struct gs_lane *all)
{
    __typeof__(pthread_create) *create = gs_loader_next("pthread_create");
    if (!create)
        return false;
    int saved_errno = errno;
    sigset_t every;
    sigset_t before;
    sigfillset(&every);
    sigprocmask(SIG_SETMASK, &every, &before);
    pthread_t thread;
    bool created = create(&thread, NULL, run, all) == 0;
    sigprocmask(SIG_SETMASK, &before, NULL);
    errno = saved_errno;
    return created;
}

bool gs_pacer_start(void)
{
    GS_HOLD(starting);
    if (lanes)
        return true;
    struct gs_lane *all = gs_grow(NULL, 0, GS_MAX_GPUS * sizeof *all);
    if (all && create_thread(all))
        GS_STORE(lanes, all);
    else
        gs_unmap(all, GS_MAX_GPUS * sizeof *all);
    return lanes != NULL;
}

void gs_pacer_wake(void)
{
    GS_ADD(changes, 1);
    gs_futex_wake(&changes);
}

void gs_pacer_forget(void)
{
    starting = (struct gs_mutex){0};
    lanes = NULL;
    gs_census_forget();
}

/*
 * CUDA does not free its context at exit, and a run of short programs must not go uncharged. The
 * thread lives on, since later exit handlers may wait for the GPU.
 */
__attribute__((destructor)) static void charge_at_exit(void)
{
    if (!GS_LOAD(lanes) || !gs_mutex_try(&gs_channels_lock))
        return;
    for (uint32_t gpu = 0; gpu < gs_region_gpus(&gs_slice); gpu++)
        gs_lane_settle(&lanes[gpu], (int)gpu);
    gs_mutex_unlock(&gs_channels_lock);
}
