#include "limiter/throttle/watch.h"

#include "limiter/throttle/policy/yield.h"
#include "shm/wakes.h"

/* A thread that listens cannot be woken for a new task, so it looks for one this often. */
#define MAX_LISTEN_NS (100 * GS_MS)

#define HOLD_WATCH(watch)                                                                          \
    struct gs_mutex *const watch_lock __attribute__((cleanup(gs_drop_mutex), unused)) =            \
        gs_mutex_lock(&(watch)->lock)

/* Gives the present task, and what the policy makes of the put pointers. */
static struct gs_hold_output poll_once(struct gs_watch *watch, struct gs_watch_task *task)
{
    HOLD_WATCH(watch);
    *task = watch->task;
    if (!task->sends)
        return (struct gs_hold_output){.sleep_ns = UINT64_MAX};
    struct gs_hold_input in = {
        .submitted = gs_put_pointers_moved(&watch->pointers),
        .now = gs_now(),
        .busy = task->busy,
        .paused = GS_LOAD(watch->paused),
    };
    return gs_hold_poll(&watch->hold, &in);
}

bool gs_watch_step(struct gs_watch *watch)
{
    uint32_t changes = GS_LOAD(watch->task_changes);
    struct gs_watch_task task;
    struct gs_hold_output out = poll_once(watch, &task);
    if (out.wake)
        gs_wakes_send(task.page, task.gpu_key, task.class);

    if (!task.listens) {
        struct timespec timeout = gs_timespec(out.sleep_ns);
        gs_futex_wait(&watch->task_changes, changes, task.sends ? &timeout : NULL);
        return false;
    }
    if (!gs_wakes_wait(task.page, task.gpu_key, task.class, gs_min(out.sleep_ns, MAX_LISTEN_NS)))
        return false;
    /* While wakes keep coming, the throttle thread looks at this time by itself. */
    uint64_t before = GS_LOAD(watch->heard_at);
    uint64_t now = gs_now();
    GS_STORE(watch->heard_at, now);
    return now - before >= GS_MIN_SILENCE_NS / 2;
}

bool gs_watch_assign(struct gs_watch *watch, const struct gs_watch_task *task, int gpu)
{
    HOLD_WATCH(watch);
    bool was_idle = !gs_watch_has_task(watch);
    watch->task = *task;
    if (was_idle && gs_watch_has_task(watch)) {
        GS_ADD(watch->task_changes, 1);
        gs_futex_wake(&watch->task_changes);
    }
    if (task->sends)
        return gs_put_pointers_find(&watch->pointers, gpu);
    watch->pointers.count = 0;
    return true;
}

void gs_watch_on_sample(struct gs_watch *watch, bool resident)
{
    HOLD_WATCH(watch);
    gs_hold_on_sample(&watch->hold, gs_now(), resident);
}

void gs_watch_drop_put_pointers(struct gs_watch *watch)
{
    HOLD_WATCH(watch);
    watch->pointers.count = 0;
}
