#include "limiter/interpose/init.h"

#include "limiter/memory/managed.h"
#include "limiter/rm/engines.h"
#include "limiter/rm/objects.h"
#include "limiter/rm/process.h"
#include "limiter/throttle/channels.h"
#include "nolibc/loader.h"

#include <string.h>

/* What pthread_atfork calls. Using it directly avoids libpthread on glibc before 2.34. */
extern int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
                             void *library);

/*
 * The child inherits the driver's descriptors, which keeps alive any memory that the parent
 * allocates through them, even after the fork. So the parent takes its slot now: the child then
 * inherits the slot's lock too, and the charge lasts as long as the memory does.
 */
static void before_fork(void)
{
    gs_mutex_lock(&gs_process_lock);
    if (gs_process_attached() && gs_objects_first_child(NULL))
        gs_slots_acquire(&gs_slice);
}

static void after_fork_in_parent(void)
{
    gs_mutex_unlock(&gs_process_lock);
}

/*
 * The child can still use the parent's objects, so it keeps the table. Their charges stay in the
 * parent's slot, and the parent's thread goes on throttling them. The child takes a slot of its own
 * when it first needs one.
 */
static void after_fork_in_child(void)
{
    gs_slice.slot = NULL;
    gs_objects_clear_charges();
    gs_engines_after_fork();
    gs_managed_after_fork();
    gs_channels_forget();
    gs_process_lock = (struct gs_mutex){0};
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
    static bool fork_handlers_set;
    if (gs_process_attached())
        return true;

    /* These two calls take glibc locks, so they come before ours to avoid a deadlock. */
    if (GS_CAS(fork_handlers_set, false, true))
        __register_atfork(before_fork, after_fork_in_parent, after_fork_in_child, NULL);
    const char *library = gs_loader_own_path();

    GS_HOLD(gs_process_lock);
    size_t length = directory_length(library);
    return gs_process_attached() || (length > 0 && gs_region_attach(&gs_slice, library, length));
}
