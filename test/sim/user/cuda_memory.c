/* A stand-in for libcuda.so.1: every way to get, share and count memory. */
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

static struct memory_params params_for(const struct route *route, const struct block *block)
{
    return (struct memory_params){.flags = route->flags, .attr = route->attr, .size = block->bytes};
}

static struct alloc_head head_for(const struct route *route, const struct block *block,
                                  const struct memory_params *params)
{
    return (struct alloc_head){session.client, block->parent, block->handle, route->kind,
                               address_of(params)};
}

static uint32_t by_class(const struct route *route, struct block *block)
{
    struct memory_params params = params_for(route, block);
    struct alloc_call call = {.head = head_for(route, block, &params)};
    return ESCAPE_BY(route->transport, ESC_ALLOC, &call);
}

static uint32_t by_short_call(const struct route *route, struct block *block)
{
    struct memory_params params = params_for(route, block);
    struct short_alloc_call call = {head_for(route, block, &params), sizeof params, 0};
    return ESCAPE(ESC_ALLOC, &call);
}

/* A layout that no driver has yet. */
static uint32_t by_longer_call(const struct route *route, struct block *block)
{
    struct memory_params params = params_for(route, block);
    struct {
        struct alloc_call known;
        uint64_t more;
    } call = {.known.head = head_for(route, block, &params)};
    return escape_by(BY_LIBC, ESC_ALLOC, &call, sizeof call) ? call.known.status : ST_GENERIC;
}

static uint32_t by_heap(const struct route *route, struct block *block)
{
    struct heap_call call = {.client = session.client,
                             .parent = block->parent,
                             .function = route->kind,
                             .handle = route->flags & FLAG_HANDLE_PROVIDED ? block->handle : 0};
    call.plain.flags = route->flags;
    if (route->kind == HEAP_ALLOC_TILED) {
        call.tiled.attr = route->attr;
        call.tiled.pitch = TILE_PITCH;
        call.tiled.height = (uint32_t)((block->bytes + TILE_PITCH - 1) / TILE_PITCH);
    } else if (route->kind == HEAP_ALLOC_RANGE) {
        call.range.attr = route->attr;
        call.range.size = block->bytes;
    } else {
        call.plain.attr = route->attr;
        call.plain.size = block->bytes;
    }
    uint32_t status = ESCAPE_BY(route->transport, ESC_HEAP, &call);
    block->handle = call.handle;
    block->from_heap = route->kind != HEAP_ALLOC; /* so that both ways to free are used */
    return status;
}

static uint32_t by_memory_escape(const struct route *route, struct block *block)
{
    struct alloc_memory_call call = {.client = session.client,
                                     .parent = block->parent,
                                     .handle = block->handle,
                                     .class_id = route->kind,
                                     .limit = block->bytes - 1,
                                     .fd = -1};
    return ESCAPE(ESC_ALLOC_MEMORY, &call);
}

static void unmap(const struct block *block)
{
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
        return ST_NO_MEMORY;
    struct uvm_range range = {.base = address_of(block->mapping), .length = block->bytes};
    if (route->kind == UVM_SEMAPHORE_POOL)
        TEMP_FAILURE_RETRY(ioctl(uvm_fd, UVM_SEMAPHORE_POOL, &range));
    if (mmap(block->mapping, block->bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, uvm_fd,
             (off_t)range.base) == MAP_FAILED) {
        munmap(block->mapping, block->bytes);
        return ST_GENERIC;
    }
    madvise(block->mapping, block->bytes, MADV_DONTFORK); /* the real driver marks it so */
    TEMP_FAILURE_RETRY(ioctl(uvm_fd, UVM_VALIDATE_RANGE, &range));
    return ST_OK;
}

static const struct route routes[] = {
    {"device", by_class, CLASS_VIDEO_MEMORY, ATTR_HUGE_PAGES, 0, BY_LIBC},
    {"short", by_short_call, CLASS_VIDEO_MEMORY, 0, 0, BY_LIBC},
    {"xfer", by_class, CLASS_VIDEO_MEMORY, 0, 0, BY_XFER},
    {"heap", by_heap, HEAP_ALLOC, 0, FLAG_HANDLE_PROVIDED, BY_LIBC},
    {"heap-unnamed", by_heap, HEAP_ALLOC, 0, 0, BY_LIBC},
    {"heap-xfer", by_heap, HEAP_ALLOC, 0, FLAG_HANDLE_PROVIDED, BY_XFER},
    {"heap-tiled", by_heap, HEAP_ALLOC_TILED, 0, FLAG_HANDLE_PROVIDED, BY_LIBC},
    {"heap-range", by_heap, HEAP_ALLOC_RANGE, 0, FLAG_HANDLE_PROVIDED, BY_LIBC},
    {"managed", by_mapping, 0, 0, 0, BY_LIBC},
    {"raw", by_class, CLASS_VIDEO_MEMORY, ATTR_HUGE_PAGES, 0, BY_SYSCALL},
    {"longer", by_longer_call, CLASS_VIDEO_MEMORY, 0, 0, BY_LIBC},
    /* None of the rest takes video memory. */
    {"host", by_class, CLASS_HOST_MEMORY, ATTR_IN_HOST, 0, BY_LIBC},
    {"semaphores", by_mapping, UVM_SEMAPHORE_POOL, 0, 0, BY_LIBC},
    {"virtual", by_class, CLASS_VIRTUAL_MEMORY, 0, FLAG_VIRTUAL, BY_LIBC},
    {"pinned", by_memory_escape, CLASS_PINNED_MEMORY, 0, 0, BY_LIBC},
    {"whole-card", by_memory_escape, CLASS_VIDEO_MEMORY, 0, 0, BY_LIBC},
    {"heap-host", by_heap, HEAP_ALLOC, ATTR_IN_HOST, FLAG_HANDLE_PROVIDED, BY_LIBC},
    {"heap-any", by_heap, HEAP_ALLOC, ATTR_ANYWHERE, FLAG_HANDLE_PROVIDED, BY_LIBC},
    {"heap-virtual", by_heap, HEAP_ALLOC, 0, FLAG_HANDLE_PROVIDED | FLAG_VIRTUAL, BY_LIBC},
};

static int new_block(struct block **made, size_t bytes)
{
    if (!current)
        return CUDA_INVALID_CONTEXT;
    if (!(*made = malloc(sizeof **made)))
        return CUDA_OUT_OF_MEMORY;
    **made =
        (struct block){.parent = current->card->device, .handle = new_handle(), .bytes = bytes};
    return CUDA_OK;
}

static int keep_if_made(struct block **made, uint32_t status)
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
    uint32_t status = ST_OK;
    if (!block)
        return CUDA_INVALID_VALUE;
    if (block->mapping) {
        unmap(block);
    } else if (block->from_heap) {
        struct heap_call call = {.client = session.client,
                                 .parent = block->parent,
                                 .function = HEAP_FREE,
                                 .handle = block->handle,
                                 .free_flags = FREE_BY_HANDLE};
        status = ESCAPE(ESC_HEAP, &call);
    } else {
        status = free_handle(block->parent, block->handle);
    }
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
        struct heap_call call = {
            .client = session.client, .parent = current->card->device, .function = HEAP_INFO};
        status = ESCAPE(ESC_HEAP, &call);
        memory = (struct card_memory){.usable = call.total, .free = call.free};
    } else {
        uint32_t command = strcmp(route, "old") == 0 ? CTRL_FB_INFO : CTRL_FB_INFO_V2;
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

int simName(const struct block *block, uint32_t *client, uint32_t *handle)
{
    if (!block)
        return CUDA_INVALID_VALUE;
    *client = session.client;
    *handle = block->handle;
    return CUDA_OK;
}

int simDuplicate(struct block **made, uint32_t client, uint32_t handle)
{
    int result = new_block(made, 0);
    if (result)
        return result;
    struct dup_call call = {session.client, (*made)->parent, (*made)->handle, client, handle, 0, 0};
    return keep_if_made(made, ESCAPE(ESC_DUP, &call));
}

static struct exported_object exported(const struct block *block)
{
    return (struct exported_object){1, block->parent, block->parent, block->handle};
}

int simExport(const struct block *block, int batch, int *fd)
{
    if (!block || (*fd = open(CONTROL_DEVICE, O_RDWR | O_CLOEXEC)) < 0)
        return CUDA_INVALID_VALUE;
    struct export_one one = {exported(block), *fd, 0};
    struct export_many many = {
        .fd = *fd, .device = block->parent, .capacity = 1, .handles = {block->handle}, .count = 1};
    uint32_t status = batch ? control(session.client, CTRL_EXPORT_MANY, &many, sizeof many)
                            : control(session.client, CTRL_EXPORT_ONE, &one, sizeof one);
    if (status)
        close(*fd);
    return cuda_result(status);
}

int simImport(struct block **made, int batch, int fd)
{
    int result = new_block(made, 0);
    if (result)
        return result;
    struct import_one one = {fd, exported(*made)};
    struct import_many many = {
        .fd = fd, .parent = (*made)->parent, .handles = {(*made)->handle}, .count = 1};
    return keep_if_made(made, batch ? control(session.client, CTRL_IMPORT_MANY, &many, sizeof many)
                                    : control(session.client, CTRL_IMPORT_ONE, &one, sizeof one));
}
