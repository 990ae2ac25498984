/* A fake libcuda.so.1: every way to get and count memory. */
#include "context.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define TILE_PITCH 4096U
#define RESERVATION (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)

struct route {
    const char *name;
    uint32_t (*allocate)(const struct route *route, struct block *block);
    uint32_t kind; /* a class, or a function of the heap */
    uint32_t attr, flags;
    enum transport transport;
};

static struct NV_MEMORY_ALLOCATION_PARAMS params_for(const struct route *route,
                                                     const struct block *block)
{
    return (struct NV_MEMORY_ALLOCATION_PARAMS){
        .flags = route->flags, .attr = route->attr, .size = block->bytes};
}

static struct alloc_head head_for(const struct route *route, const struct block *block,
                                  const struct NV_MEMORY_ALLOCATION_PARAMS *params)
{
    return (struct alloc_head){session.client, block->parent, block->handle, route->kind,
                               address_of(params)};
}

static uint32_t by_class(const struct route *route, struct block *block)
{
    struct NV_MEMORY_ALLOCATION_PARAMS params = params_for(route, block);
    struct NVOS64_PARAMETERS call = {.head = head_for(route, block, &params)};
    return ESCAPE_BY(route->transport, NV_ESC_RM_ALLOC, &call);
}

/* In a compute context, libcuda maps what it allocates. */
static uint32_t by_class_mapped(const struct route *route, struct block *block)
{
    uint32_t status = by_class(route, block);
    if (status || !current->computes)
        return status;
    status = map_for_gpu(block, strcmp(route->name, "internal") != 0);
    if (status)
        free_handle(block->parent, block->handle);
    return status;
}

/* As cuMemCreate and cuMemMap: two objects, each half of the block. */
static uint32_t by_pieces(const struct route *route, struct block *block)
{
    if (!current->computes || block->bytes % (8 * MIB))
        return NV_ERR_INVALID_ARGUMENT;
    struct block half = *block;
    half.bytes /= 2;
    uint32_t status = by_class(route, &half);
    if (status)
        return status;
    half.handle = block->second_handle = new_handle();
    status = by_class(route, &half) ?: map_in_pieces(block);
    if (status) {
        free_handle(block->parent, block->second_handle);
        free_handle(block->parent, block->handle);
    }
    return status;
}

static uint32_t by_short_call(const struct route *route, struct block *block)
{
    struct NV_MEMORY_ALLOCATION_PARAMS params = params_for(route, block);
    struct NVOS21_PARAMETERS call = {head_for(route, block, &params), sizeof params, 0};
    return ESCAPE(NV_ESC_RM_ALLOC, &call);
}

/* A layout that no driver has yet. */
static uint32_t by_longer_call(const struct route *route, struct block *block)
{
    struct NV_MEMORY_ALLOCATION_PARAMS params = params_for(route, block);
    struct {
        struct NVOS64_PARAMETERS known;
        uint64_t more;
    } call = {.known.head = head_for(route, block, &params)};
    return escape_by(BY_LIBC, NV_ESC_RM_ALLOC, &call, sizeof call) ? call.known.status
                                                                   : NV_ERR_GENERIC;
}

static uint32_t by_heap(const struct route *route, struct block *block)
{
    struct NVOS32_PARAMETERS call = {
        .hRoot = session.client,
        .hObjectParent = block->parent,
        .function = route->kind,
        .hMemory = route->flags & NVOS32_ALLOC_FLAGS_MEMORY_HANDLE_PROVIDED ? block->handle : 0};
    call.AllocSize.flags = route->flags;
    if (route->kind == NVOS32_FUNCTION_ALLOC_TILED_PITCH_HEIGHT) {
        call.AllocTiledPitchHeight.attr = route->attr;
        call.AllocTiledPitchHeight.pitch = TILE_PITCH;
        call.AllocTiledPitchHeight.height =
            (uint32_t)((block->bytes + TILE_PITCH - 1) / TILE_PITCH);
    } else if (route->kind == NVOS32_FUNCTION_ALLOC_SIZE_RANGE) {
        call.AllocSizeRange.attr = route->attr;
        call.AllocSizeRange.size = block->bytes;
    } else {
        call.AllocSize.attr = route->attr;
        call.AllocSize.size = block->bytes;
    }
    uint32_t status = ESCAPE_BY(route->transport, NV_ESC_RM_VID_HEAP_CONTROL, &call);
    block->handle = call.hMemory;
    block->from_heap =
        route->kind != NVOS32_FUNCTION_ALLOC_SIZE; /* so that both ways to free are used */
    return status;
}

static uint32_t by_memory_escape(const struct route *route, struct block *block)
{
    struct nv_ioctl_nvos02_parameters_with_fd call = {.hRoot = session.client,
                                                      .hObjectParent = block->parent,
                                                      .hObjectNew = block->handle,
                                                      .hClass = route->kind,
                                                      .limit = block->bytes - 1,
                                                      .fd = -1};
    if (route->kind == NV01_MEMORY_SYSTEM_OS_DESCRIPTOR) {
        block->pages = mmap(NULL, block->bytes, PROT_READ | PROT_WRITE, RESERVATION, -1, 0);
        if (block->pages == MAP_FAILED)
            return NV_ERR_NO_MEMORY;
        call.pMemory = address_of(block->pages);
        call.flags = NVOS02_FLAGS_OF_PINNED_PAGES;
    }
    int fd = open_card(current->card);
    if (TEMP_FAILURE_RETRY(ioctl(fd, _IOWR(NV_IOCTL_MAGIC, NV_ESC_RM_ALLOC_MEMORY, call), &call)))
        call.status = NV_ERR_GENERIC;
    close(fd);
    if (call.status && block->pages)
        munmap(block->pages, block->bytes);
    return call.status;
}

static void unmap(const struct block *block)
{
    tell_driver(SIM_UVM_UNMAPPED, block);
    (void)mmap(block->mapping, block->bytes, PROT_NONE, RESERVATION | MAP_FIXED, -1, 0);
    munmap(block->mapping, block->bytes);
}

/*
 * Reserves addresses, then maps the UVM device over them, at an offset equal to the address. As
 * recorded, libcuda ignores what the driver says of the range, and calls a failed mapping an
 * unknown error.
 */
static uint32_t by_mapping(const struct route *route, struct block *block)
{
    block->mapping = mmap(NULL, block->bytes, PROT_NONE, RESERVATION, -1, 0);
    if (block->mapping == MAP_FAILED)
        return NV_ERR_NO_MEMORY;
    struct UVM_VALIDATE_VA_RANGE_PARAMS range = {.base = address_of(block->mapping),
                                                 .length = block->bytes};
    if (route->kind == UVM_ALLOC_SEMAPHORE_POOL)
        TEMP_FAILURE_RETRY(ioctl(uvm_fd, UVM_ALLOC_SEMAPHORE_POOL, &range));
    if (mmap(block->mapping, block->bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, uvm_fd,
             (off_t)range.base) == MAP_FAILED) {
        munmap(block->mapping, block->bytes);
        return NV_ERR_GENERIC;
    }
    madvise(block->mapping, block->bytes, MADV_DONTFORK); /* the real driver marks it so */
    tell_driver(SIM_UVM_MAPPED, block);
    TEMP_FAILURE_RETRY(ioctl(uvm_fd, UVM_VALIDATE_VA_RANGE, &range));
    return NV_OK;
}

static const struct route routes[] = {
    {"device", by_class_mapped, NV01_MEMORY_LOCAL_USER, ATTR_HUGE_PAGES, 0, BY_LIBC},
    {"internal", by_class_mapped, NV01_MEMORY_LOCAL_USER, ATTR_HUGE_PAGES, 0, BY_LIBC},
    {"vmm", by_pieces, NV01_MEMORY_LOCAL_USER, ATTR_HUGE_PAGES, 0, BY_LIBC},
    {"short", by_short_call, NV01_MEMORY_LOCAL_USER, 0, 0, BY_LIBC},
    {"xfer", by_class, NV01_MEMORY_LOCAL_USER, 0, 0, BY_XFER},
    {"heap", by_heap, NVOS32_FUNCTION_ALLOC_SIZE, 0, NVOS32_ALLOC_FLAGS_MEMORY_HANDLE_PROVIDED,
     BY_LIBC},
    {"heap-unnamed", by_heap, NVOS32_FUNCTION_ALLOC_SIZE, 0, 0, BY_LIBC},
    {"heap-xfer", by_heap, NVOS32_FUNCTION_ALLOC_SIZE, 0, NVOS32_ALLOC_FLAGS_MEMORY_HANDLE_PROVIDED,
     BY_XFER},
    {"heap-tiled", by_heap, NVOS32_FUNCTION_ALLOC_TILED_PITCH_HEIGHT, 0,
     NVOS32_ALLOC_FLAGS_MEMORY_HANDLE_PROVIDED, BY_LIBC},
    {"heap-range", by_heap, NVOS32_FUNCTION_ALLOC_SIZE_RANGE, 0,
     NVOS32_ALLOC_FLAGS_MEMORY_HANDLE_PROVIDED, BY_LIBC},
    {"managed", by_mapping, 0, 0, 0, BY_LIBC},
    {"raw", by_class, NV01_MEMORY_LOCAL_USER, ATTR_HUGE_PAGES, 0, BY_SYSCALL},
    {"longer", by_longer_call, NV01_MEMORY_LOCAL_USER, 0, 0, BY_LIBC},
    /* None of the rest takes video memory. */
    {"host", by_class, NV01_MEMORY_SYSTEM, ATTR_IN_HOST, 0, BY_LIBC},
    {"semaphores", by_mapping, UVM_ALLOC_SEMAPHORE_POOL, 0, 0, BY_LIBC},
    {"virtual", by_class, NV50_MEMORY_VIRTUAL, 0, NVOS32_ALLOC_FLAGS_VIRTUAL, BY_LIBC},
    {"pinned", by_memory_escape, NV01_MEMORY_SYSTEM_OS_DESCRIPTOR, 0, 0, BY_LIBC},
    {"whole-card", by_memory_escape, NV01_MEMORY_LOCAL_USER, 0, 0, BY_LIBC},
    {"heap-host", by_heap, NVOS32_FUNCTION_ALLOC_SIZE, ATTR_IN_HOST,
     NVOS32_ALLOC_FLAGS_MEMORY_HANDLE_PROVIDED, BY_LIBC},
    {"heap-any", by_heap, NVOS32_FUNCTION_ALLOC_SIZE, ATTR_ANYWHERE,
     NVOS32_ALLOC_FLAGS_MEMORY_HANDLE_PROVIDED, BY_LIBC},
    {"heap-virtual", by_heap, NVOS32_FUNCTION_ALLOC_SIZE, 0,
     NVOS32_ALLOC_FLAGS_MEMORY_HANDLE_PROVIDED | NVOS32_ALLOC_FLAGS_VIRTUAL, BY_LIBC},
};

int new_block(struct block **made, size_t bytes)
{
    if (!current)
        return CUDA_INVALID_CONTEXT;
    if (!(*made = malloc(sizeof **made)))
        return CUDA_OUT_OF_MEMORY;
    **made = (struct block){.context = current,
                            .parent = current->card->device,
                            .handle = new_handle(),
                            .bytes = bytes};
    return CUDA_OK;
}

int keep_if_made(struct block **made, uint32_t status)
{
    if (status) {
        free(*made);
        *made = NULL;
    }
    return cuda_result(status);
}

int simAlloc(struct block **made, size_t bytes, const char *name)
{
    for (const struct route *route = routes; route < routes + sizeof routes / sizeof *routes;
         route++)
        if (strcmp(route->name, name) == 0)
            return new_block(made, bytes) ?: keep_if_made(made, route->allocate(route, *made));
    return CUDA_INVALID_VALUE;
}

int cuMemAlloc_v2(struct block **made, size_t bytes)
{
    return simAlloc(made, bytes, "device");
}

int cuMemFree_v2(struct block *block)
{
    if (!block)
        return CUDA_INVALID_VALUE;
    if (block->has_work)
        simWait(block);
    uint32_t status = unmap_block(block);
    if (!status && block->second_handle &&
        !(status = free_handle(block->parent, block->second_handle)))
        block->second_handle = 0;
    if (status)
        return cuda_result(status);
    if (block->mapping) {
        unmap(block);
    } else if (block->from_heap) {
        struct NVOS32_PARAMETERS call = {.hRoot = session.client,
                                         .hObjectParent = block->parent,
                                         .function = NVOS32_FUNCTION_FREE,
                                         .hMemory = block->handle,
                                         .free_flags = NVOS32_FREE_FLAGS_MEMORY_HANDLE_PROVIDED};
        status = ESCAPE(NV_ESC_RM_VID_HEAP_CONTROL, &call);
    } else {
        status = free_handle(block->parent, block->handle);
    }
    if (!status && block->pages)
        munmap(block->pages, block->bytes);
    if (!status)
        free(block);
    return cuda_result(status);
}

int simMemGetInfo(size_t *free, size_t *total, const char *route)
{
    struct card_memory memory;
    uint32_t status;
    if (!current)
        return CUDA_INVALID_CONTEXT;
    if (strcmp(route, "heap") == 0) {
        struct NVOS32_PARAMETERS call = {.hRoot = session.client,
                                         .hObjectParent = current->card->device,
                                         .function = NVOS32_FUNCTION_INFO};
        status = ESCAPE(NV_ESC_RM_VID_HEAP_CONTROL, &call);
        memory = (struct card_memory){.usable = call.total, .free = call.free};
    } else {
        uint32_t command = strcmp(route, "old") == 0 ? NV2080_CTRL_CMD_FB_GET_INFO
                                                     : NV2080_CTRL_CMD_FB_GET_INFO_V2;
        status = read_memory(current->card, command, &memory);
    }
    *free = memory.free;
    *total = memory.usable;
    return cuda_result(status);
}

int cuMemGetInfo_v2(size_t *free, size_t *total)
{
    return simMemGetInfo(free, total, "new");
}
