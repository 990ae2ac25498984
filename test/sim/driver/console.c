/*
 * Commands from the test, one a line on stdin. Each gets one line of JSON.
 *
 *   gpu UUID GPU_ID DEVICE_ID MINOR BUS PROBE_ORDER TOTAL_BYTES USABLE_BYTES NAME...
 *   mode GPU MIG COMPUTE_RULES
 *   set VERSION HOST_PIDS COUNT_IMPORTS COUNT_PAUSES AWAIT_EXITS LONGER_CALLS MIN_TIMESLICE_US
 *       TRACE
 *   fault ESCAPE SELECTOR SKIP TIMES EFFECT VALUE PID
 *   release   let stalled calls go on
 *   heal      forget the faults, and let stalled calls go on
 *   truth [present]
 */
#include "driver.h"

#include <stdlib.h>
#include <string.h>

struct settings settings;
struct gpu gpus[MAX_GPUS];
unsigned gpu_count;

static const char *word(char **line)
{
    const char *found = strsep(line, " ");
    return found ? found : "";
}

static uint64_t long_number(char **line)
{
    return strtoull(word(line), NULL, 0);
}

static uint32_t number(char **line)
{
    return (uint32_t)long_number(line);
}

static bool add_gpu(char *line)
{
    if (gpu_count == MAX_GPUS)
        return false;
    struct gpu *gpu = &gpus[gpu_count++];
    TAILQ_INIT(&gpu->groups);
    snprintf(gpu->uuid, sizeof gpu->uuid, "%s", word(&line));
    gpu->gpu_id = number(&line);
    gpu->device_id = number(&line);
    gpu->minor = number(&line);
    gpu->bus = number(&line);
    gpu->probe_order = number(&line) % MAX_GPUS;
    gpu->total_bytes = long_number(&line);
    gpu->usable_bytes = long_number(&line);
    snprintf(gpu->name, sizeof gpu->name, "%s", line ? line : "");
    return true;
}

static bool set_mode(char *line)
{
    uint32_t index = number(&line);
    if (index >= gpu_count)
        return false;
    gpus[index].mig = number(&line);
    gpus[index].compute_rules = number(&line);
    return true;
}

static bool set_settings(char *line)
{
    snprintf(settings.version, sizeof settings.version, "%s", word(&line));
    settings.host_pids = number(&line);
    settings.count_imports = number(&line);
    settings.count_pauses = number(&line);
    settings.await_exits = number(&line);
    settings.longer_calls = number(&line);
    settings.min_timeslice_us = number(&line);
    settings.trace = number(&line);
    return true;
}

static bool inject(char *line)
{
    struct fault fault;
    fault.escape = number(&line);
    fault.selector = number(&line);
    fault.skip = number(&line);
    fault.times = number(&line);
    fault.effect = number(&line);
    fault.value = number(&line);
    fault.pid = (pid_t)number(&line);
    return add_fault(fault);
}

static bool carry_out(const char *order, char *line)
{
    if (strcmp(order, "gpu") == 0)
        return add_gpu(line);
    if (strcmp(order, "mode") == 0)
        return set_mode(line);
    if (strcmp(order, "set") == 0)
        return set_settings(line);
    if (strcmp(order, "fault") == 0)
        return inject(line);
    if (strcmp(order, "heal") == 0)
        clear_faults();
    else if (strcmp(order, "release") != 0)
        return false;
    release_stalled_calls();
    release_stalled_copies();
    return true;
}

void run_console_command(char *line)
{
    const char *order = word(&line);
    if (strcmp(order, "truth") == 0)
        print_truth(strcmp(word(&line), "present") != 0);
    else
        puts(carry_out(order, line) ? "true" : "false");
    fflush(stdout);
}
