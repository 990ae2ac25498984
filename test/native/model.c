/* The workloads and the GPU. Contexts that have work run round robin, one time slice each. */
#include "model.h"

#include "check.h"

#include <stdlib.h>
#include <string.h>

#define TICK_NS 50000
#define SWITCH_NS 250000
#define QUOTA_PERIOD_NS (100 * GS_MS)

struct model model;

void model_reset(void)
{
    for (int i = 0; i < model.slice_count; i++)
        gs_unmap(model.slices[i].usage, sizeof(struct gs_usage));
    memset(&model, 0, sizeof model);
    model.clock_offset = 1800000000 * GS_SECOND + (uint64_t)random_in(0, 1e10);
}

void model_set_cap(struct model_slice *slice, double cap_percent)
{
    slice->limits.gpus[0].cap_ppm = (uint32_t)(cap_percent * GS_WHOLE_PPM / 100);
}

void model_set_priority(struct model_slice *slice, enum gs_priority priority)
{
    slice->limits.flags |= GS_HAS_PRIORITY;
    slice->limits.priority = priority;
}

struct model_slice *model_slice(double cap_percent, uint32_t weight)
{
    struct model_slice *slice = &model.slices[model.slice_count++];
    slice->usage = gs_grow(NULL, 0, sizeof *slice->usage);
    slice->limits = (struct gs_limits){
        .gpu_count = 1,
        .frame_us = 50000,
        .slice_key = (uint32_t)model.slice_count,
        .gpus = {{.uuid = {1, 2, 3}, .quantum_us = weight * GS_DEFAULT_TIMESLICE_US / 100}},
    };
    model_set_cap(slice, cap_percent);
    for (const struct model_slice *earlier = model.slices; earlier < slice; earlier++)
        slice->limits.gpus[0].window_start_ppm += earlier->limits.gpus[0].cap_ppm % GS_WHOLE_PPM;
    return slice;
}

static void restore(struct model_process *process)
{
    model.resident = process;
    process->counters.restoreCnt++;
}

static void save_resident(void)
{
    struct model_process *resident = model.resident;
    if (!resident)
        return;
    resident->counters.saveCnt++;
    resident->counters.cilpSaveCnt += resident->backlog_ns > 0 && !resident->short_kernels;
    model.resident = NULL;
}

struct model_process *model_process(struct model_slice *slice, double work_ms, double rest_ms)
{
    struct model_process *process = &model.processes[model.process_count++];
    process->slice = slice;
    process->work_ns = work_ms * GS_MS;
    process->rest_ns = rest_ms * GS_MS;
    process->timeslice_us = GS_DEFAULT_TIMESLICE_US;
    process->throttle_thread.wake_at = model.elapsed_ns + (uint64_t)random_in(0, 50 * GS_MS);
    if (!model.resident)
        restore(process);
    if (slice)
        model_thread_create(process);
    return process;
}

void model_set_paused(struct model_process *process, bool paused)
{
    if (paused && model.resident == process)
        save_resident();
    if (paused && !process->paused)
        process->paused_at = model.elapsed_ns;
    process->paused = paused;
    process->slice->pauses += paused;
}

uint64_t model_delay_ns(struct model_lateness lateness)
{
    bool late = lateness.chance > 0 && random_in(0, 1) < lateness.chance;
    return late ? (uint64_t)(random_in(0, lateness.max_ms) * GS_MS) : 0;
}

static bool is_runnable(const struct model_process *process)
{
    return process->backlog_ns > 0 && !process->paused;
}

static void schedule(void)
{
    struct model_process *resident = model.resident;
    if (resident && is_runnable(resident) &&
        model.elapsed_ns < model.switched_at + resident->timeslice_us * 1000ULL)
        return;
    int last =
        resident ? (int)(resident - model.processes) : (int)random_in(0, model.process_count);
    for (int step = 1; step <= model.process_count; step++) {
        struct model_process *next = &model.processes[(last + step) % model.process_count];
        if (!is_runnable(next))
            continue;
        if (next == resident) {
            model.switched_at = model.elapsed_ns;
            return;
        }
        save_resident();
        restore(next);
        model.switched_at = model.elapsed_ns + SWITCH_NS;
        return;
    }
}

static void record_latency(struct model_process *process, uint64_t since, double alone_ns)
{
    struct model_latencies *latencies = &process->latencies;
    if (latencies->count < MODEL_MAX_LATENCIES)
        latencies->ratios[latencies->count++] =
            (double)(model.elapsed_ns + TICK_NS - since) / alone_ns;
}

static void submit_batch(struct model_process *process)
{
    process->backlog_ns = process->work_ns;
    process->batch_began_at = model.elapsed_ns;
    process->userd[GS_USERD_PUT_OFFSET / sizeof(uint32_t)]++;
    if (process->makes_replies && process->batches_left == 0) {
        process->batches_left = (int)random_in(50, 501);
        process->reply_began_at = model.elapsed_ns;
        process->reply_alone_ns = process->batches_left * (process->work_ns + process->rest_ns);
    }
}

static void finish_batch(struct model_process *process)
{
    uint64_t delay_ns = model_delay_ns(model.late_workloads);
    process->next_work_at += delay_ns;
    process->reply_alone_ns += (double)delay_ns;
    if (!process->makes_replies) {
        record_latency(process, process->batch_began_at, process->work_ns);
    } else if (--process->batches_left == 0) {
        record_latency(process, process->reply_began_at, process->reply_alone_ns);
        process->next_work_at += (uint64_t)(2 * process->reply_alone_ns);
    }
}

/* The GPU counts as busy during a context switch, though no work gets done. */
static void execute(void)
{
    struct model_process *running = model.resident;
    if (!running || !is_runnable(running))
        return;
    model.busy_by_sample[model.elapsed_ns / GS_GPU_BUSY_PERIOD_NS] +=
        (double)TICK_NS / GS_GPU_BUSY_PERIOD_NS;
    if (model.elapsed_ns < model.switched_at)
        return;
    running->backlog_ns -= TICK_NS;
    double rest_ns = running->rest_ns * (running->even_rests ? 1 : random_in(0.5, 1.5));
    running->next_work_at =
        model.elapsed_ns + (uint64_t)rest_ns + (running->even_rests ? TICK_NS : 0);
    if (running->backlog_ns <= 0)
        finish_batch(running);
    if (running->slice)
        running->slice->work_by_second[model.elapsed_ns / GS_SECOND] += TICK_NS;
}

static void run_on_cpu(struct model_process *process)
{
    uint64_t now = model.elapsed_ns;
    if (now < process->stopped_until) {
        process->paused_at = now;
        return;
    }
    if (process->paused)
        process->longest_pause_ns = gs_max(process->longest_pause_ns, now - process->paused_at);
    if (process->cpu_quota_ns && now % QUOTA_PERIOD_NS >= process->cpu_quota_ns)
        return;
    if (process->backlog_ns <= 0 && now >= process->next_work_at && process->work_ns > 0)
        submit_batch(process);
    if (process->slice &&
        now >= gs_min(process->throttle_thread.wake_at, process->priority_thread.wake_at))
        model_thread_run(process);
}

void model_run(double seconds)
{
    uint64_t end = model.elapsed_ns + (uint64_t)(seconds * GS_SECOND);
    for (; model.elapsed_ns < end; model.elapsed_ns += TICK_NS) {
        for (int i = 0; i < model.process_count; i++)
            run_on_cpu(&model.processes[i]);
        schedule();
        execute();
    }
}

double model_share(const struct model_slice *slice, int from_second, int to_second)
{
    double work = 0;
    for (int second = from_second; second < to_second; second++)
        work += slice->work_by_second[second];
    return 100 * work / GS_SECOND / (to_second - from_second);
}

double model_utilization(const struct model_slice *slice)
{
    double ppm = 0;
    for (uint32_t i = 0; i < slice->usage->slots_used; i++)
        ppm += slice->usage->slots[i].gpus[0].utilization_ppm;
    return 100 * ppm / GS_WHOLE_PPM;
}

static int by_value(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

double model_latency(struct model_process *process, double fraction)
{
    struct model_latencies *latencies = &process->latencies;
    CHECK(latencies->count > 0);
    qsort(latencies->ratios, (size_t)latencies->count, sizeof(double), by_value);
    return latencies->ratios[(int)(fraction * latencies->count)];
}
