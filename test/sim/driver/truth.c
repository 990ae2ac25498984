/* What the driver knows, as the JSON that test/support/driver.ts describes. */
#include "driver.h"

#include <inttypes.h>

static const char *boolean(bool value)
{
    return value ? "true" : "false";
}

static void print_groups(const struct gpu *gpu, const struct process *process)
{
    const char *comma = "";
    const struct group *group;
    TAILQ_FOREACH(group, &gpu->groups, link)
    {
        if (group->object->process != process || !group->on_graphics_engine)
            continue;
        printf("%s{\"timesliceUs\":%" PRIu64 ",\"paused\":%s}", comma, group->timeslice_us,
               boolean(is_paused(group)));
        comma = ",";
    }
}

static void print_process(const struct gpu *gpu, const struct process *process)
{
    const struct process_use *use = &process->on[gpu - gpus];
    printf("{\"pid\":%d,\"innerPid\":%d,\"pidNamespace\":%" PRIu64 ",\"attached\":%s,\"hmm\":%s",
           process->pid, process->inner_pid, process->pid_ns, boolean(use->devices),
           boolean(process->hmm));
    printf(",\"usedBytes\":%" PRIu64 ",\"peakBytes\":%" PRIu64 ",\"importedBytes\":%" PRIu64
           ",\"managedBytes\":%" PRIu64,
           use->used_bytes, use->peak_bytes, use->imported_bytes,
           use->devices ? managed_bytes(process) : 0);
    printf(",\"residentBytes\":%" PRIu64 ",\"peakResidentBytes\":%" PRIu64,
           use->devices ? resident_bytes(process) : 0, process->peak_resident_bytes);
    printf(",\"pinnedBytes\":%" PRIu64 ",\"copiedToHostBytes\":%" PRIu64
           ",\"copiedToGpuBytes\":%" PRIu64,
           use->pinned_bytes, use->copied_to_host_bytes, use->copied_to_gpu_bytes);
    printf(",\"channels\":%u,\"pausedChannels\":%u,\"gpuFaults\":%u", use->channels,
           use->paused_channels, use->gpu_faults);
    printf(",\"registeredBlocks\":%u,\"addressRanges\":%u", use->registered_blocks,
           process->address_ranges);
    printf(",\"busyNs\":%" PRIu64 ",\"pausedNs\":%" PRIu64 ",\"pauses\":%" PRIu64 ",\"groups\":[",
           use->busy_ns, use->paused_ns, use->pauses);
    print_groups(gpu, process);
    printf("]}");
}

static bool has_left_no_trace(const struct process_use *use)
{
    return !use->devices && !use->used_bytes && !use->pinned_bytes && !use->gpu_faults;
}

static void print_gpu(const struct gpu *gpu, bool with_history)
{
    const char *comma = "";
    const struct process *process;
    printf("{\"usedBytes\":%" PRIu64 ",\"peakBytes\":%" PRIu64 ",\"freeBytes\":%" PRIu64
           ",\"busyNs\":%" PRIu64 ",\"clockMs\":%.3f,\"processes\":[",
           gpu->used_bytes, gpu->peak_bytes, free_bytes(gpu), gpu->busy_ns,
           (double)gpu->clock_ns / 1e6);
    LIST_FOREACH(process, &processes, link)
    {
        const struct process_use *use = &process->on[gpu - gpus];
        if ((!use->peak_bytes && !use->imported_bytes) || (!with_history && has_left_no_trace(use)))
            continue;
        fputs(comma, stdout);
        print_process(gpu, process);
        comma = ",";
    }
    printf("]}");
}

void print_truth(bool with_history)
{
    advance_clocks();
    sweep_closed_files();
    printf("{\"stalledCalls\":%u,\"faultsHit\":%u,\"gpus\":[", stalled_calls() + stalled_copies(),
           faults_hit);
    for (unsigned i = 0; i < gpu_count; i++) {
        fputs(i ? "," : "", stdout);
        print_gpu(&gpus[i], with_history);
    }
    puts("]}");
}
