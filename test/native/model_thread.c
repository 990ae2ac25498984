/*
 * Each process's throttle thread, as a coroutine. So a step can block in a driver call while the
 * virtual clock advances, and a run is still determined by its seed.
 */
#include "limiter/rm/process.h"
#include "model.h"

#include <sanitizer/asan_interface.h>

static ucontext_t simulation;
static char stacks[MODEL_MAX_PROCESSES][64 << 10];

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

static void thread_main(void)
{
    for (;;) {
        uint64_t sleep_ns = gs_throttle_step(&model.calling->throttle);
        if (sleep_ns > 0)
            model_thread_sleep_until(gs_sum(model.elapsed_ns, sleep_ns));
    }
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

    /* An earlier run abandoned its thread on this stack, with ASan's marks still on it. */
    char *stack = stacks[process - model.processes];
    ASAN_UNPOISON_MEMORY_REGION(stack, sizeof stacks[0]);
    getcontext(&process->thread);
    process->thread.uc_stack = (stack_t){.ss_sp = stack, .ss_size = sizeof stacks[0]};
    makecontext(&process->thread, thread_main, 0);
}

/* The limiter has two globals that differ between processes. */
void model_thread_run(struct model_process *process)
{
    model.calling = process;
    gs_slice = process->region;
    gs_groups = (struct gs_group_table){.items = &process->group, .count = 1, .capacity = 1};
    switch_context(&simulation, &process->thread);
}

void model_thread_sleep_until(uint64_t wake_at)
{
    model.calling->wake_at = wake_at;
    switch_context(&model.calling->thread, &simulation);
}
