#include "limiter/swap/host_pages.h"

#include "limiter/rm/card.h"
#include "nolibc/sys.h"

#define PAGE 4096ULL
#define HUGE_PAGE (2ULL << 20)

/* Linux 5.14 has it. On older kernels it fails, and pinning faults the pages in instead. */
#define POPULATE_WRITE 23

void *gs_host_pages_reserve(uint64_t bytes, int protection)
{
    bytes = gs_round_up(bytes, PAGE);
    char *start = gs_map(bytes + HUGE_PAGE, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    if (!start)
        return NULL;
    size_t before = gs_round_up((uintptr_t)start, HUGE_PAGE) - (uintptr_t)start;
    if (before)
        gs_unmap(start, before);
    gs_unmap(start + before + bytes, HUGE_PAGE - before);
    return start + before;
}

static int card_of(struct gs_swap_device *device)
{
    if (GS_LOAD(device->card_fd) < 0) {
        int fd =
            gs_card_open(device->target.fd, device->target.client, gs_swap_device_uuid(device));
        if (fd >= 0 && !GS_CAS(device->card_fd, -1, fd))
            gs_drop_fd(&fd);
    }
    return GS_LOAD(device->card_fd);
}

uint32_t gs_host_pages_pin(struct gs_swap_device *device, void *at, uint64_t bytes)
{
    uint32_t handle = gs_swap_devices_new_handle();
    int card = card_of(device);
    return card >= 0 && gs_card_pin(card, device->target, handle, at, bytes) ? handle : 0;
}

static long advise(void *at, uint64_t bytes, int advice)
{
    return gs_syscall(SYS_madvise, (long)at, (long)bytes, advice, 0);
}

enum gs_swap_problem gs_host_pages_create(struct gs_swap_device *device, uint64_t bytes,
                                          struct gs_host_pages *pages)
{
    void *at = gs_host_pages_reserve(bytes, PROT_READ | PROT_WRITE);
    if (!at)
        return GS_SWAP_NO_HOST_MEMORY;
    advise(at, bytes, MADV_HUGEPAGE); /* halves the time of a move */
    advise(at, bytes, MADV_DONTDUMP);
    bool has_pages =
        advise(at, bytes, MADV_DONTFORK) == 0 && advise(at, bytes, POPULATE_WRITE) != -ENOMEM;
    uint32_t handle = has_pages ? gs_host_pages_pin(device, at, bytes) : 0;
    if (!handle) {
        gs_unmap(at, bytes);
        return has_pages ? GS_SWAP_DRIVER_FAILED : GS_SWAP_NO_HOST_MEMORY;
    }
    *pages = (struct gs_host_pages){at, bytes, handle};
    return GS_SWAP_NO_PROBLEM;
}

bool gs_host_pages_destroy(struct gs_swap_device *device, struct gs_host_pages *pages)
{
    if (pages->at && !gs_swap_device_free(device, pages->handle, device->target.object))
        return false;
    gs_unmap(pages->at, pages->bytes);
    *pages = (struct gs_host_pages){0};
    return true;
}
