/* gpu-client's commands for contexts, memory and work. */
#include "client.h"
#include "cuda.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdbool.h>
#include <string.h>
#include <unistd.h>

#define MAX_CONTEXTS 64
#define HOG_NS 86400000000000ULL

void *cuda_library;

static struct context *contexts[MAX_CONTEXTS];
static struct block *blocks[MAX_BLOCKS];
static unsigned context_count, block_count;

static int device(char **rest)
{
    int ordinal = (int)number(rest), count = 0;
    size_t total = 0;
    uint8_t uuid[16] = {0};
    int result = CUDA(cuInit)(0) ?: CUDA(cuDeviceGetCount)(&count);
    result = result ?: CUDA(cuDeviceTotalMem_v2)(&total, ordinal);
    result = result ?: CUDA(cuDeviceGetUuid)(uuid, ordinal);
    tell(",\"count\":%d,\"total\":%zu,\"uuid\":\"GPU", count, total);
    for (unsigned i = 0; i < sizeof uuid; i++)
        tell("%s%02x", i == 0 || (i >= 4 && i <= 10 && i % 2 == 0) ? "-" : "", uuid[i]);
    tell("\"");
    return result;
}

static int create_context(char **rest)
{
    int ordinal = (int)number(rest);
    const char *kind = word(rest, "compute");
    unsigned flags = strcmp(kind, "bare") == 0       ? CONTEXT_BARE
                     : strcmp(kind, "graphics") == 0 ? CONTEXT_GRAPHICS
                     : strcmp(kind, "small") == 0    ? CONTEXT_SMALL
                                                     : 0;
    unsigned id = context_count++ % MAX_CONTEXTS;
    tell(",\"id\":%u", id);
    return CUDA(cuInit)(0) ?: CUDA(cuCtxCreate_v2)(&contexts[id], flags, ordinal);
}

static int use_context(char **rest)
{
    return CUDA(cuCtxSetCurrent)(contexts[number(rest) % MAX_CONTEXTS]);
}

static int destroy_context(char **rest)
{
    struct context **place = &contexts[number(rest) % MAX_CONTEXTS], *context = *place;
    *place = NULL;
    return CUDA(cuCtxDestroy_v2)(context);
}

static int abandon(char **rest)
{
    return CUDA(simAbandon)(word(rest, ""));
}

static struct block **next_block(void)
{
    unsigned id = block_count++ % MAX_BLOCKS;
    tell(",\"id\":%u", id);
    forget_contents(id);
    return &blocks[id];
}

struct block *block_with_id(unsigned id)
{
    return blocks[id];
}

static struct block **named_block(char **rest)
{
    return &blocks[number(rest) % MAX_BLOCKS];
}

/* With no route named, this and `meminfo` use CUDA's own API, and so work on a real GPU too. */
static int allocate(struct block **block, size_t bytes, const char *route)
{
    return route ? CUDA(simAlloc)(block, bytes, route) : CUDA(cuMemAlloc_v2)(block, bytes);
}

static int alloc(char **rest)
{
    size_t bytes = number(rest);
    return allocate(next_block(), bytes, word(rest, NULL));
}

/* Allocates blocks until one is refused, or there are enough. */
static int fill(char **rest)
{
    size_t bytes = number(rest);
    uint64_t wanted = number(rest), count = 0;
    const char *route = word(rest, NULL);
    struct block *block;
    int result = CUDA_OK;
    while (count < wanted && !(result = allocate(&block, bytes, route)))
        count++;
    tell(",\"count\":%" PRIu64, count);
    return result;
}

static int cycle(char **rest)
{
    size_t bytes = number(rest);
    uint64_t rounds = number(rest);
    const char *route = word(rest, NULL);
    struct block *block;
    int result = CUDA_OK;
    while (!result && rounds--)
        result = allocate(&block, bytes, route) ?: CUDA(cuMemFree_v2)(block);
    return result;
}

static int free_block(char **rest)
{
    struct block **place = named_block(rest);
    int result = CUDA(cuMemFree_v2)(*place);
    if (!result)
        *place = NULL;
    return result;
}

static int manage(char **rest)
{
    const struct block *block = *named_block(rest);
    return CUDA(simManage)(block, word(rest, ""));
}

static int map_block(char **rest)
{
    struct block *block = *named_block(rest);
    return CUDA(simMap)(block, word(rest, ""));
}

static int meminfo(char **rest)
{
    size_t free = 0, total = 0;
    const char *route = word(rest, NULL);
    int result =
        route ? CUDA(simMemGetInfo)(&free, &total, route) : CUDA(cuMemGetInfo_v2)(&free, &total);
    tell(",\"free\":%zu,\"total\":%zu", free, total);
    return result;
}

static int share(char **rest)
{
    uint32_t client = 0, handle = 0;
    int result = CUDA(simName)(*named_block(rest), &client, &handle);
    tell(",\"client\":%u,\"handle\":%u", client, handle);
    return result;
}

static int duplicate(char **rest)
{
    uint32_t client = (uint32_t)number(rest);
    return CUDA(simDuplicate)(next_block(), client, (uint32_t)number(rest));
}

static bool wants_batch(char **rest)
{
    return strcmp(word(rest, "batch"), "single") != 0;
}

static int export_block(char **rest)
{
    int fd = -1;
    const struct block *block = *named_block(rest);
    int result = CUDA(simExport)(block, wants_batch(rest), &fd);
    tell(",\"fd\":%d", fd);
    return result;
}

static int import_block(char **rest)
{
    int fd = (int)number(rest);
    return CUDA(simImport)(next_block(), wants_batch(rest), fd);
}

static int launch(char **rest)
{
    return CUDA(simLaunch)(number(rest) * 1000);
}

/* One kernel that outlasts any test, and costs no CPU time. */
static int hog(char **rest)
{
    (void)rest;
    return CUDA(simLaunch)(HOG_NS);
}

static int synchronize(char **rest)
{
    (void)rest;
    return CUDA(cuCtxSynchronize)();
}

static struct {
    pthread_t thread;
    uint64_t work_us, rest_us;
    bool running;
} load;

static void *run_load(void *unused)
{
    while (__atomic_load_n(&load.running, __ATOMIC_RELAXED) &&
           !CUDA(simLaunch)(load.work_us * 1000) && !CUDA(cuCtxSynchronize)())
        usleep((useconds_t)load.rest_us);
    return unused;
}

/* Replaces the background load: a kernel, a wait for it, a rest, and again. */
static int set_load(char **rest)
{
    if (__atomic_exchange_n(&load.running, false, __ATOMIC_RELAXED))
        pthread_join(load.thread, NULL);
    load.work_us = number(rest);
    load.rest_us = number(rest);
    load.running = load.work_us > 0;
    return load.running ? pthread_create(&load.thread, NULL, run_load, NULL) : 0;
}

const struct command cuda_commands[] = {
    {"device", device},
    {"context", create_context},
    {"use", use_context},
    {"destroy", destroy_context},
    {"abandon", abandon},
    {"alloc", alloc},
    {"fill", fill},
    {"cycle", cycle},
    {"free", free_block},
    {"manage", manage},
    {"map", map_block},
    {"meminfo", meminfo},
    {"share", share},
    {"dup", duplicate},
    {"export", export_block},
    {"import", import_block},
    {"launch", launch},
    {"hog", hog},
    {"sync", synchronize},
    {"load", set_load},
    {NULL, NULL},
};
