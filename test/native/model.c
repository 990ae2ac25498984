#include "model.h"

#include "check.h"
#include "limiter/throttle/policy/policy.h"
#include "limiter/throttle/policy/timeslice.h"

#include <string.h>

#define TICK_NS 50000
#define SWITCH_NS 250000
#define SAMPLE_NS (200 * GS_MS)
#define QUOTA_PERIOD_NS (100 * GS_MS)

void model_start(struct model *model)
{
    memset(model, 0, sizeof *model);
    model->clock_offset = 1800000000 * GS_SECOND + (uint64_t)random_in(0, 1e10);
}

struct model_slice *model_slice(struct model *model, double cap_percent, uint32_t weight)
{
    struct model_slice *slice = &model->slices[model->slice_count++];
    slice->cap = cap_percent / 100;
    slice->turn_us = weight * GS_DEFAULT_TIMESLICE_US / 100;
    for (const struct model_slice *earlier = model->slices; earlier < slice; earlier++)
        slice->window_start += earlier->cap < 1 ? earlier->cap : 0;
    return slice;
}

struct model_process *model_process(struct model *model, struct model_slice *slice, double work_ms,
                                    double rest_ms)
{
    struct model_process *process = &model->processes[model->process_count++];
    process->slice = slice;
    process->work_ns = work_ms * GS_MS;
    process->rest_ns = rest_ms * GS_MS;
    process->time_slice_us = GS_DEFAULT_TIMESLICE_US;
    process->wake_at = model->elapsed_ns + (uint64_t)random_in(0, 50 * GS_MS);
    model->resident = model->resident ? model->resident : process;
    return process;
}

static bool is_runnable(const struct model_process *process)
{
    return process->backlog_ns > 0 && !process->paused;
}

static void save_resident(struct model *model)
{
    struct model_process *resident = model->resident;
    if (resident)
        resident->counts.preemptions += resident->backlog_ns > 0 && !resident->short_kernels;
    model->resident = NULL;
}

void model_set_paused(struct model *model, struct model_process *process, bool paused)
{
    if (paused && model->resident == process)
        save_resident(model);
    if (paused && !process->paused)
        process->paused_at = model->elapsed_ns;
    process->paused = paused;
    process->slice->pauses += paused;
}

double model_card_busy(const struct model *model, uint64_t span_ns)
{
    uint64_t finished = model->elapsed_ns / SAMPLE_NS;
    uint64_t count = gs_min(gs_max((span_ns + SAMPLE_NS / 2) / SAMPLE_NS, 1), finished);
    double sum = 0;
    for (uint64_t back = 1; back <= count; back++)
        sum += model->busy_by_sample[finished - back];
    return count ? sum / (double)count : 0;
}

static void schedule(struct model *model)
{
    struct model_process *resident = model->resident;
    if (resident && is_runnable(resident) &&
        model->elapsed_ns < model->switched_at + resident->time_slice_us * 1000ULL)
        return;
    int last =
        resident ? (int)(resident - model->processes) : (int)random_in(0, model->process_count);
    for (int step = 1; step <= model->process_count; step++) {
        struct model_process *next = &model->processes[(last + step) % model->process_count];
        if (!is_runnable(next))
            continue;
        if (next == resident) {
            model->switched_at = model->elapsed_ns;
            return;
        }
        save_resident(model);
        model->resident = next;
        model->switched_at = model->elapsed_ns + SWITCH_NS;
        next->counts.restores++;
        return;
    }
}

static void execute(struct model *model)
{
    struct model_process *running = model->resident;
    if (!running || !is_runnable(running))
        return;
    model->busy_by_sample[model->elapsed_ns / SAMPLE_NS] += (double)TICK_NS / SAMPLE_NS;
    if (model->elapsed_ns < model->switched_at)
        return;
    running->backlog_ns -= TICK_NS;
    running->next_work_at = model->elapsed_ns + (uint64_t)(running->rest_ns * random_in(0.5, 1.5));
    if (running->slice)
        running->slice->work_by_second[model->elapsed_ns / GS_SECOND] += TICK_NS;
}

static void run_on_cpu(struct model *model, struct model_process *process)
{
    uint64_t now = model->elapsed_ns;
    if (now < process->stopped_until) {
        process->paused_at = now;
        return;
    }
    if (process->paused)
        process->longest_pause_ns = gs_max(process->longest_pause_ns, now - process->paused_at);
    if (process->thread_runs_for_ns && now % QUOTA_PERIOD_NS >= process->thread_runs_for_ns)
        return;
    if (process->backlog_ns <= 0 && now >= process->next_work_at)
        process->backlog_ns = process->work_ns;
    if (process->slice && now >= process->wake_at)
        model_step_thread(model, process);
}

void model_run(struct model *model, double seconds)
{
    uint64_t end = model->elapsed_ns + (uint64_t)(seconds * GS_SECOND);
    for (; model->elapsed_ns < end; model->elapsed_ns += TICK_NS) {
        for (int i = 0; i < model->process_count; i++)
            run_on_cpu(model, &model->processes[i]);
        schedule(model);
        execute(model);
    }
}

double model_share(const struct model_slice *slice, int from_second, int to_second)
{
    double work = 0;
    for (int second = from_second; second < to_second; second++)
        work += slice->work_by_second[second];
    return 100 * work / GS_SECOND / (to_second - from_second);
}

double model_utilization(const struct model *model, const struct model_slice *slice)
{
    double sum = 0;
    for (int i = 0; i < model->process_count; i++)
        sum += model->processes[i].slice == slice ? model->processes[i].pace.utilization : 0;
    return 100 * sum;
}
