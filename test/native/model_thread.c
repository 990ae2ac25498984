/*
 * Each process's throttle and priority threads, as coroutines. So a step can block in a driver call
 * while the virtual clock advances, and a run is still determined by its seed.
 */
#include "limiter/rm/process.h"
#include "model.h"

#include <sanitizer/asan_interface.h>

#define STACK_BYTES (64 << 10)

static ucontext_t simulation;
static char stacks[MODEL_MAX_PROCESSES][2][STACK_BYTES];

/* The same as swapcontext, about which ASan prints a warning. */
static void switch_context(ucontext_t *from, const ucontext_t *to)
{
    volatile bool switched = false;
    getcontext(from);
    if (switched)
        return;
    switched = true;
    setcontext(to);
}

static void run_throttle(void)
{
    struct model_thread *self = model.running;
    struct model_process *process = model.calling;
    for (;;) {
        self->woken = false;
        uint64_t sleep_ns = gs_throttle_step(&process->throttle);
        struct gs_watch *watch = &process->throttle.watches[0];
        if (!watch->started && gs_watch_has_task(watch)) {
            watch->started = true;
            process->priority_thread.wake_at = model.elapsed_ns;
        }
        self->is_sleeping = true;
        if (sleep_ns > 0 && !self->woken)
            model_thread_sleep_until(gs_sum(model.elapsed_ns, sleep_ns));
        self->is_sleeping = false;
    }
}

static void run_watch(void)
{
    struct model_thread *throttle = &model.calling->throttle_thread;
    for (;;) {
        if (!gs_watch_step(&model.calling->throttle.watches[0]))
            continue;
        throttle->woken = true;
        if (throttle->is_sleeping)
            throttle->wake_at = model.elapsed_ns;
    }
}

static void make_thread(struct model_thread *thread, char *stack, void (*run)(void))
{
    /* An earlier run abandoned its thread on this stack, with ASan's marks still on it. */
    ASAN_UNPOISON_MEMORY_REGION(stack, STACK_BYTES);
    getcontext(&thread->context);
    thread->context.uc_stack = (stack_t){.ss_sp = stack, .ss_size = STACK_BYTES};
    makecontext(&thread->context, run, 0);
}

/* The process starts as one that has just set up a CUDA context: with a slot and a ready group. */
void model_thread_create(struct model_process *process)
{
    struct gs_usage *usage = process->slice->usage;
    process->region = (struct gs_region){
        .limits = &process->slice->limits,
        .usage = usage,
        .slot = &usage->slots[usage->slots_used++],
    };
    struct gs_group *group = &process->group;
    *group = (struct gs_group){.ready_at = GS_GROUP_READY, .timeslice_us = process->timeslice_us};
    for (uint32_t handle = 1; handle <= MODEL_CHANNELS; handle++)
        group->channels[group->channel_count++] = handle;

    make_thread(&process->throttle_thread, stacks[process - model.processes][0], run_throttle);
    make_thread(&process->priority_thread, stacks[process - model.processes][1], run_watch);
    process->priority_thread.wake_at = UINT64_MAX;
}

static void run_if_due(struct model_thread *thread)
{
    model.running = thread;
    if (model.elapsed_ns < thread->wake_at)
        return;
    if (!thread->runs_at)
        thread->runs_at = model.elapsed_ns + model_delay_ns(model.late_limiters);
    if (model.elapsed_ns < thread->runs_at)
        return;
    thread->runs_at = 0;
    switch_context(&simulation, &thread->context);
}

/* The limiter has two globals that differ between processes. */
void model_thread_run(struct model_process *process)
{
    model.calling = process;
    gs_slice = process->region;
    gs_groups = (struct gs_group_table){.items = &process->group, .count = 1, .capacity = 1};
    run_if_due(&process->priority_thread);
    run_if_due(&process->throttle_thread);
}

void model_thread_sleep_until(uint64_t wake_at)
{
    model.running->wake_at = wake_at;
    switch_context(&model.running->context, &simulation);
}
