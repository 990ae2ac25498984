#include "limiter/interpose/init.h"

#include "limiter/memory/managed.h"
#include "limiter/rm/engines.h"
#include "limiter/rm/objects.h"
#include "limiter/rm/process.h"
#include "limiter/swap/thread.h"
#include "limiter/throttle/channels.h"
#include "nolibc/loader.h"

#include <string.h>

/* What pthread_atfork calls. Using it directly avoids libpthread on glibc before 2.34. */
extern int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
                             void *library);

static const char *library_path;
static uint32_t forks_in_progress;
static long forking_pid;

/*
 * No lock of ours is held during a fork. Other libraries' fork handlers run between ours, and they
 * may call the driver, or wait for a thread that does.
 *
 * The child inherits the driver's descriptors, which keeps alive any memory that the parent
 * allocates through them, even after the fork. So the parent takes its slot now: the child then
 * inherits the slot's lock too, and the charge lasts as long as the memory does.
 */
static void before_fork(void)
{
    GS_STORE(forking_pid, gs_syscall(SYS_getpid, 0, 0, 0, 0));
    GS_ADD(forks_in_progress, 1);
    if (!gs_process_attached() || GS_LOAD(gs_slice.slot))
        return;
    GS_HOLD(gs_process_lock);
    if (gs_objects_first_child(NULL))
        gs_slots_acquire(&gs_slice);
}

static void after_fork_in_parent(void)
{
    GS_ADD(forks_in_progress, -1);
}

/*
 * The child can still use the parent's objects, so it keeps the table. Their charges stay in the
 * parent's slot, and the parent's thread goes on throttling them. The child takes a slot of its own
 * when it first needs one.
 */
static void after_fork_in_child(void)
{
    if (forks_in_progress == 0)
        return; /* gs_init_notice_fork was first */
    forks_in_progress = 0;
    gs_process_lock = (struct gs_mutex){0};
    gs_slice.slot = NULL;
    gs_objects_after_fork();
    gs_engines_after_fork();
    gs_managed_after_fork();
    gs_channels_forget();
    gs_swap_after_fork();
}

void gs_init_notice_fork(void)
{
    if (GS_LOAD(forks_in_progress) && gs_syscall(SYS_getpid, 0, 0, 0, 0) != GS_LOAD(forking_pid))
        after_fork_in_child();
}

void gs_init_early(void)
{
    if (GS_LOAD(library_path))
        return;
    const char *path = gs_loader_own_path();
    if (GS_CAS(library_path, NULL, path))
        __register_atfork(before_fork, after_fork_in_parent, after_fork_in_child, NULL);
}

/* The length of DIRECTORY in DIRECTORY/lib/NAME/libgpuslice.so, or 0. */
static size_t directory_length(const char *library)
{
    size_t length = strlen(library);
    for (int level = 0; level < 3; level++) {
        while (length > 0 && library[length - 1] != '/')
            length--;
        while (length > 0 && library[length - 1] == '/')
            length--;
    }
    return length;
}

bool gs_init(void)
{
    gs_init_notice_fork();
    if (gs_process_attached())
        return true;
    gs_init_early();

    GS_HOLD(gs_process_lock);
    size_t length = directory_length(library_path);
    return gs_process_attached() ||
           (length > 0 && gs_region_attach(&gs_slice, library_path, length));
}
