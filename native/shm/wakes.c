#include "shm/wakes.h"

#include <limits.h>
#include <linux/futex.h>

#define PAGE_WORDS 1024U

/* A futex's bitset has a pair of bits for each of this many GPUs: one for low, one for normal. */
#define GPUS_PER_WORD 16U

const uint32_t *gs_wakes_map(const struct gs_region *region)
{
    /* Not the descriptor with the presence locks: a mapping would keep them alive in a child. */
    GS_SCOPED_FD int fd = gs_region_open(region, "census", O_RDONLY);
    struct stat status;
    size_t bytes = PAGE_WORDS * sizeof(uint32_t);
    if (fd < 0 || !gs_fstat(fd, &status) || (size_t)status.st_size < bytes)
        return NULL;
    return gs_map(bytes, PROT_READ, MAP_SHARED, fd);
}

static uint32_t shift_of(uint32_t gpu_key)
{
    return gpu_key / PAGE_WORDS % GPUS_PER_WORD * 2;
}

void gs_wakes_send(const uint32_t *page, uint32_t gpu_key, enum gs_priority class)
{
    uint32_t below = ((1U << class) - 1) << shift_of(gpu_key);
    gs_syscall6(SYS_futex, (long)&page[gpu_key % PAGE_WORDS], FUTEX_WAKE_BITSET, INT_MAX, 0, 0,
                below);
}

bool gs_wakes_wait(const uint32_t *page, uint32_t gpu_key, enum gs_priority class,
                   uint64_t timeout_ns)
{
    /* This form of the call takes an absolute time, on CLOCK_MONOTONIC. */
    struct timespec until = {0};
    gs_syscall(SYS_clock_gettime, CLOCK_MONOTONIC, (long)&until, 0, 0);
    until = gs_timespec((uint64_t)until.tv_sec * GS_SECOND + (uint64_t)until.tv_nsec + timeout_ns);
    long result = gs_syscall6(SYS_futex, (long)&page[gpu_key % PAGE_WORDS], FUTEX_WAIT_BITSET, 0,
                              (long)&until, 0, 1U << class << shift_of(gpu_key));
    /* If the file was cut short or written to, the call fails at once. The caller must not spin. */
    if (result != 0 && result != -ETIMEDOUT)
        gs_syscall(SYS_clock_nanosleep, CLOCK_MONOTONIC, TIMER_ABSTIME, (long)&until, 0);
    return result == 0;
}
