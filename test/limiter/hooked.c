/*
 * Uses the GPU beside a library that hooks its calls.
 *   hooked calls      allocates and frees, and tells how much an allocation took
 *   hooked deepbind   the same, after a dlopen with RTLD_DEEPBIND
 *   hooked ucx        the same, and tells how many unmappings UCX's memory hooks saw
 *   hooked fork       forks while another thread allocates, and the fork handlers call the driver
 */
#include "../sim/user/cuda.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <ucm/api/ucm.h>
#include <unistd.h>

#define BLOCK_BYTES (64 << 20)

static void must(int status)
{
    if (status != 0)
        _exit(1);
}

static void allocate_and_free(void)
{
    struct block *block;
    must(simAlloc(&block, BLOCK_BYTES, "managed") ?: cuMemFree_v2(block));
    must(simAlloc(&block, BLOCK_BYTES, "device") ?: cuMemFree_v2(block));
}

static size_t free_bytes(void)
{
    size_t free, total;
    must(cuMemGetInfo_v2(&free, &total));
    return free;
}

static void query(void)
{
    must(free_bytes() == 0);
}

static void *keep_allocating(void *unused)
{
    for (;;)
        allocate_and_free();
    return unused;
}

static void fork_often(void)
{
    pthread_t thread;
    *(void (**)(void))dlsym(RTLD_DEFAULT, "call_in_fork_handlers") = query;
    must(pthread_create(&thread, NULL, keep_allocating, NULL));
    for (int i = 0; i < 200; i++) {
        int status = 0;
        if (fork() == 0)
            _exit(0);
        must(wait(&status) < 0 || status != 0);
    }
    _exit(0);
}

static void count_unmapping(ucm_event_type_t type, ucm_event_t *event, void *count)
{
    *(int *)count += type == UCM_EVENT_VM_UNMAPPED && event->vm_unmapped.size == BLOCK_BYTES;
}

int main(int count, char **words)
{
    const char *mode = count > 1 ? words[1] : "";
    static int unmappings;
    if (strcmp(mode, "ucx") == 0) {
        __typeof__(ucm_set_event_handler) *set = dlsym(RTLD_DEFAULT, "ucm_set_event_handler");
        must(set(UCM_EVENT_VM_UNMAPPED, 0, count_unmapping, &unmappings));
    }
    if (strcmp(mode, "deepbind") == 0)
        must(!dlopen("libnvidia-ml.so.1", RTLD_NOW | RTLD_DEEPBIND));
    struct context *context;
    must(cuInit(0) ?: cuCtxCreate_v2(&context, 0, 0));
    if (strcmp(mode, "fork") == 0)
        fork_often();

    allocate_and_free();
    size_t before = free_bytes();
    struct block *block;
    must(cuMemAlloc_v2(&block, BLOCK_BYTES));
    printf("took %zu MiB, UCX saw %d\n", (before - free_bytes()) >> 20, unmappings);
    return 0;
}
