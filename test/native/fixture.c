#include "fixture.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char *const names[] = {"limits", "usage", "census"};

static const char *path_of(const struct fixture *fixture, const char *name)
{
    static char path[128];
    snprintf(path, sizeof path, "%s/%s", fixture->directory, name);
    return path;
}

static void *create_file(const struct fixture *fixture, const char *name, size_t bytes)
{
    GS_SCOPED_FD int fd = open(path_of(fixture, name), O_RDWR | O_CREAT, 0600);
    if (fd < 0 || ftruncate(fd, (off_t)bytes) != 0)
        abort();
    return gs_map(bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd);
}

void fixture_create(struct fixture *fixture, uint64_t limit_bytes)
{
    *fixture = (struct fixture){.directory = "/tmp/gpuslice-region-XXXXXX"};
    if (!mkdtemp(fixture->directory))
        abort();
    fixture->limits = create_file(fixture, "limits", sizeof *fixture->limits);
    fixture->usage = create_file(fixture, "usage", sizeof *fixture->usage);
    create_file(fixture, "census", 0);

    *fixture->limits = (struct gs_limits){
        .magic = GS_LIMITS_MAGIC, .version = GS_REGION_VERSION, .gpu_count = 2, .frame_us = 50000};
    for (uint8_t gpu = 0; gpu < 2; gpu++)
        fixture->limits->gpus[gpu] = (struct gs_gpu_limits){
            .uuid = {gpu + 1}, .memory_bytes = limit_bytes, .cap_ppm = GS_WHOLE_PPM};
    fixture->usage->magic = GS_USAGE_MAGIC;
    fixture->usage->version = GS_REGION_VERSION;
}

void fixture_add_swap(struct fixture *fixture, uint64_t allowance_bytes)
{
    size_t bytes = sizeof(struct gs_usage) + sizeof(struct gs_swap_usage);
    struct gs_usage *usage = create_file(fixture, "usage", bytes);
    struct gs_swap_usage *swap = (struct gs_swap_usage *)(usage + 1);
    swap->magic = GS_SWAP_MAGIC;
    swap->version = GS_SWAP_VERSION;
    gs_unmap(usage, bytes);
    fixture->limits->flags |= GS_SWAPS;
    for (int gpu = 0; gpu < 2; gpu++)
        fixture->limits->gpus[gpu].allowance_bytes = allowance_bytes;
}

void fixture_remove(struct fixture *fixture)
{
    for (size_t i = 0; i < GS_COUNT(names); i++)
        unlink(path_of(fixture, names[i]));
    rmdir(fixture->directory);
}

struct gs_region fixture_attach(const struct fixture *fixture)
{
    struct gs_region region = {0};
    if (!gs_region_attach(&region, fixture->directory, strlen(fixture->directory)))
        abort();
    return region;
}
