#include "shm/attach.h"

#include <limits.h>
#include <string.h>

#define LONGEST_NAME sizeof "/limits"

int gs_region_open(const struct gs_region *region, const char *name, int flags)
{
    char path[PATH_MAX];
    size_t length = region->directory_length;
    memcpy(path, region->directory, length);
    path[length] = '/';
    memcpy(path + length + 1, name, strlen(name) + 1);
    return gs_open(path, flags);
}

static void *map_file(const struct gs_region *region, const char *name, size_t bytes, bool write)
{
    GS_SCOPED_FD int fd = gs_region_open(region, name, write ? O_RDWR : O_RDONLY);
    struct stat status;
    if (fd < 0 || !gs_fstat(fd, &status) || (size_t)status.st_size < bytes)
        return NULL;
    return gs_map(bytes, write ? PROT_READ | PROT_WRITE : PROT_READ, MAP_SHARED, fd);
}

bool gs_region_attach(struct gs_region *region, const char *directory, size_t directory_length)
{
    if (directory_length + LONGEST_NAME > PATH_MAX)
        return false;
    region->directory = directory;
    region->directory_length = directory_length;

    const struct gs_limits *limits = map_file(region, "limits", sizeof *limits, false);
    bool swaps = limits && (limits->flags & GS_SWAPS);
    size_t bytes = sizeof(struct gs_usage) + (swaps ? sizeof(struct gs_swap_usage) : 0);
    struct gs_usage *usage = map_file(region, "usage", bytes, true);
    struct gs_swap_usage *swap = usage && swaps ? (struct gs_swap_usage *)(usage + 1) : NULL;
    if (!limits || limits->magic != GS_LIMITS_MAGIC || limits->version != GS_REGION_VERSION ||
        !usage || usage->magic != GS_USAGE_MAGIC || usage->version != GS_REGION_VERSION ||
        (swap && (swap->magic != GS_SWAP_MAGIC || swap->version != GS_SWAP_VERSION))) {
        gs_unmap(limits, sizeof *limits);
        gs_unmap(usage, bytes);
        return false;
    }
    region->limits = limits;
    GS_STORE(region->swap, swap);
    GS_STORE(region->usage, usage);
    return true;
}

int gs_region_find_gpu(const struct gs_region *region, const uint8_t uuid[GS_UUID_BYTES])
{
    for (uint32_t gpu = 0; gpu < gs_region_gpus(region); gpu++)
        if (memcmp(region->limits->gpus[gpu].uuid, uuid, GS_UUID_BYTES) == 0)
            return (int)gpu;
    return -1;
}
