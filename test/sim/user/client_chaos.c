/*
 * gpu-client's `chaos SEED KILLS [share|staggered]`: kills busy workers at random moments.
 * With `share` they import each other's memory. With `staggered` a worker and its forked child
 * never exit at the same time, though either may go first.
 */
#include "client.h"
#include "cuda.h"

#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define WORKERS 4
#define THREADS 2
#define BLOCKS 6
#define NAMES 16
#define LARGEST_BLOCK (256U << 20)
#define CALLS_BETWEEN_KILLS 24
#define MAX_CHILD_LIFE_CALLS 100

/* Shared by all the processes. */
static struct {
    uint64_t granted, refused, failed;
    uint64_t names[NAMES]; /* a client and a handle, for others to import */
    bool over;
    /* For `staggered`: twice the PID of each worker, plus 1 while it or its child is exiting. */
    pid_t exit_locks[WORKERS];
} * common;

static bool sharing, staggered;

static unsigned below(unsigned *seed, unsigned bound)
{
    return (unsigned)rand_r(seed) % bound;
}

static bool tally(int result)
{
    uint64_t *counter = result == CUDA_OK              ? &common->granted
                        : result == CUDA_OUT_OF_MEMORY ? &common->refused
                                                       : &common->failed;
    __atomic_add_fetch(counter, 1, __ATOMIC_RELAXED);
    return result == CUDA_OK;
}

static uint64_t calls_so_far(void)
{
    return __atomic_load_n(&common->granted, __ATOMIC_RELAXED) +
           __atomic_load_n(&common->refused, __ATOMIC_RELAXED) +
           __atomic_load_n(&common->failed, __ATOMIC_RELAXED);
}

static void await_calls(unsigned count)
{
    uint64_t due = calls_so_far() + count;
    while (calls_so_far() < due && !__atomic_load_n(&common->over, __ATOMIC_RELAXED))
        usleep(200);
}

static void acquire(unsigned *seed, struct block **block)
{
    static const char *const routes[] = {"device", "xfer", "heap", "heap-range", "managed", "host"};
    uint64_t *name = &common->names[below(seed, NAMES)];
    uint32_t client, handle;
    if (sharing && below(seed, 3) == 0) {
        uint64_t seen = __atomic_load_n(name, __ATOMIC_RELAXED); /* it may well be gone */
        CUDA(simDuplicate)(block, (uint32_t)(seen >> 32), (uint32_t)seen);
        return;
    }
    const char *route = routes[below(seed, sizeof routes / sizeof *routes)];
    int result = CUDA(simAlloc)(block, 1 + below(seed, LARGEST_BLOCK), route);
    if (tally(result) && sharing && CUDA(simName)(*block, &client, &handle) == CUDA_OK)
        __atomic_store_n(name, (uint64_t)client << 32 | handle, __ATOMIC_RELAXED);
}

static void churn(unsigned seed, uint64_t rounds)
{
    struct block *blocks[BLOCKS] = {0};
    while (rounds--) {
        struct block **block = &blocks[below(&seed, BLOCKS)];
        if (!*block)
            acquire(&seed, block);
        else if (CUDA(cuMemFree_v2)(*block) == CUDA_OK)
            *block = NULL;
        else
            tally(CUDA_UNKNOWN);
    }
}

static void *churn_for_ever(void *seed)
{
    churn((unsigned)(uintptr_t)seed, UINT64_MAX);
    return NULL;
}

static void start_gpu(unsigned *seed)
{
    struct context *context;
    int result = CUDA(cuInit)(0);
    if (!result && below(seed, 8) == 0 && tally(CUDA(cuCtxCreate_v2)(&context, 0, 0)))
        return;
    if (!tally(result ?: CUDA(cuCtxCreate_v2)(&context, CONTEXT_BARE, 0)))
        _exit(1);
}

/* Returns once the caller holds the worker's exit lock, or the worker has been reaped. */
static void lock_exit(unsigned index, pid_t worker)
{
    while (staggered) {
        pid_t seen = 2 * worker;
        if (__atomic_compare_exchange_n(&common->exit_locks[index], &seen, seen + 1, false,
                                        __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST) ||
            seen / 2 != worker)
            return;
        usleep(200);
    }
}

/* Whoever reaps the process that exited calls this, with the worker that now runs or 0. */
static void unlock_exit(unsigned index, pid_t worker)
{
    __atomic_store_n(&common->exit_locks[index], 2 * worker, __ATOMIC_SEQ_CST);
}

/* It keeps its parent's memory alive for a while, and may use the GPU itself. */
static _Noreturn void be_child(unsigned seed, unsigned index, pid_t parent)
{
    if (below(&seed, 2)) {
        start_gpu(&seed);
        churn(seed, below(&seed, 8));
    }
    await_calls(below(&seed, MAX_CHILD_LIFE_CALLS));
    lock_exit(index, parent);
    _exit(0);
}

static pid_t start_worker(unsigned seed, unsigned index)
{
    pid_t worker = fork();
    while (staggered && worker > 0 &&
           __atomic_load_n(&common->exit_locks[index], __ATOMIC_SEQ_CST) / 2 != worker)
        usleep(200); /* until it has set up its exit lock */
    if (worker)
        return worker;
    worker = getpid();
    unlock_exit(index, worker);
    pthread_t thread;
    start_gpu(&seed);
    for (int i = 0; i < THREADS; i++)
        pthread_create(&thread, NULL, churn_for_ever, (void *)(uintptr_t)rand_r(&seed));
    for (;;) {
        int status;
        usleep(below(&seed, 10000));
        if (fork() == 0)
            be_child(seed, index, worker);
        if (wait(&status) > 0 && status)
            tally(CUDA_UNKNOWN);
        unlock_exit(index, worker);
    }
}

static void kill_worker(unsigned index, pid_t worker)
{
    int status;
    lock_exit(index, worker);
    kill(worker, SIGKILL);
    if (!staggered)
        return;
    if (waitpid(worker, &status, 0) != worker || status != SIGKILL)
        tally(CUDA_UNKNOWN);
    unlock_exit(index, 0);
}

/* Driven by the workers' progress, not by the clock: if they hang, so does this. */
static int chaos(char **rest)
{
    unsigned seed = (unsigned)number(rest);
    uint64_t kills = number(rest);
    pid_t workers[WORKERS];
    const char *mode = word(rest, "");
    sharing = strcmp(mode, "share") == 0;
    staggered = strcmp(mode, "staggered") == 0;
    common = mmap(NULL, sizeof *common, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (common == MAP_FAILED || prctl(PR_SET_CHILD_SUBREAPER, 1) < 0)
        return errno;

    for (unsigned i = 0; i < WORKERS; i++)
        if ((workers[i] = start_worker((unsigned)rand_r(&seed), i)) < 0)
            return errno;
    while (kills--) {
        await_calls(below(&seed, CALLS_BETWEEN_KILLS));
        unsigned victim = below(&seed, WORKERS);
        kill_worker(victim, workers[victim]);
        if ((workers[victim] = start_worker((unsigned)rand_r(&seed), victim)) < 0)
            return errno;
        for (int status; waitpid(-1, &status, WNOHANG) > 0;)
            if (status && status != SIGKILL)
                tally(CUDA_UNKNOWN);
    }
    for (unsigned i = 0; i < WORKERS; i++)
        kill_worker(i, workers[i]);
    __atomic_store_n(&common->over, true, __ATOMIC_RELAXED);
    while (wait(NULL) > 0)
        continue;
    tell(",\"granted\":%" PRIu64 ",\"refused\":%" PRIu64 ",\"failed\":%" PRIu64, common->granted,
         common->refused, common->failed);
    return 0;
}

const struct command chaos_commands[] = {
    {"chaos", chaos},
    {NULL, NULL},
};
