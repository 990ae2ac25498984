/*
 * A fake nvidia-smi: its summary, -L, --query-gpu and --query-compute-apps. Queries print
 * as with --format=csv,noheader,nounits.
 */
#include "../abi.h"
#include "nvml.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct row {
    unsigned index;
    char name[96], uuid[96];
    struct nvml_memory_v2 memory;
    struct nvml_utilization rates;
    struct nvml_process process;
    char process_name[256];
};

static void must(int result)
{
    if (result != NVML_OK) {
        printf("NVIDIA-SMI has failed: %s\n", nvmlErrorString(result));
        exit(9);
    }
}

static bool print_field(const struct row *row, const char *field)
{
    const struct {
        const char *name, *text;
        unsigned long long number;
    } fields[] = {
        {"index", NULL, row->index},
        {"name", row->name, 0},
        {"uuid", row->uuid, 0},
        {"gpu_uuid", row->uuid, 0},
        {"memory.total", NULL, row->memory.total / MIB},
        {"memory.used", NULL, row->memory.used / MIB},
        {"memory.free", NULL, row->memory.free / MIB},
        {"memory.reserved", NULL, row->memory.reserved / MIB},
        {"utilization.gpu", NULL, row->rates.gpu},
        {"pid", NULL, row->process.pid},
        {"process_name", row->process_name, 0},
        {"used_memory", NULL, row->process.used / MIB},
    };
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
        if (strcmp(fields[i].name, field) == 0)
            return (fields[i].text ? fputs(fields[i].text, stdout)
                                   : printf("%llu", fields[i].number)) >= 0;
    return false;
}

static void print_csv(const struct row *row, const char *fields)
{
    char copy[512], *rest = copy;
    snprintf(copy, sizeof copy, "%s", fields);
    while (rest) {
        const char *field = strsep(&rest, ",");
        if (!print_field(row, field)) {
            printf("Field \"%s\" is not a valid field to query.\n", field);
            exit(2);
        }
        fputs(rest ? ", " : "\n", stdout);
    }
}

static void print_processes(struct card *card, struct row *row, bool graphics, const char *fields)
{
    static struct nvml_process processes[NV2080_CTRL_GPU_GET_PIDS_MAX_COUNT];
    unsigned count = NV2080_CTRL_GPU_GET_PIDS_MAX_COUNT;
    must(simPrivateProcessList(card, graphics, &count, processes));
    for (unsigned i = 0; i < count; i++) {
        row->process = processes[i];
        if (nvmlSystemGetProcessName(row->process.pid, row->process_name, sizeof row->process_name))
            snprintf(row->process_name, sizeof row->process_name, "[Not Found]");
        if (fields)
            print_csv(row, fields);
        else
            printf("  PID %-7u %c  %-24s %6llu MiB\n", row->process.pid, graphics ? 'G' : 'C',
                   row->process_name, row->process.used / MIB);
    }
}

static const char *option(char **argv, const char *prefix)
{
    for (; *argv; argv++)
        if (strncmp(*argv, prefix, strlen(prefix)) == 0)
            return *argv + strlen(prefix);
    return NULL;
}

static void print_gpu(unsigned index, char **argv)
{
    struct card *card;
    struct row row = {.index = index, .memory.version = NVML_MEMORY_V2};
    const char *fields;
    must(nvmlDeviceGetHandleByIndex_v2(index, &card));
    must(nvmlDeviceGetName(card, row.name, sizeof row.name));
    must(nvmlDeviceGetUUID(card, row.uuid, sizeof row.uuid));
    must(nvmlDeviceGetMemoryInfo_v2(card, &row.memory));
    must(nvmlDeviceGetUtilizationRates(card, &row.rates));
    if (option(argv, "-L")) {
        printf("GPU %u: %s (UUID: %s)\n", index, row.name, row.uuid);
    } else if ((fields = option(argv, "--query-gpu="))) {
        print_csv(&row, fields);
    } else if ((fields = option(argv, "--query-compute-apps="))) {
        print_processes(card, &row, false, fields);
    } else {
        printf("GPU %u  %s (simulated)  %llu MiB / %llu MiB  %u%%\n", index, row.name,
               row.memory.used / MIB, row.memory.total / MIB, row.rates.gpu);
        print_processes(card, &row, false, NULL);
        print_processes(card, &row, true, NULL);
    }
}

int main(int argc, char **argv)
{
    (void)argc;
    unsigned count;
    must(nvmlInit_v2());
    must(nvmlDeviceGetCount_v2(&count));
    if (count == 0) {
        puts("No devices were found");
        return 6;
    }
    for (unsigned i = 0; i < count; i++)
        print_gpu(i, argv + 1);
    must(nvmlShutdown());
    return 0;
}
