#include "limiter/interpose/init.h"

#include "limiter/memory/managed.h"
#include "limiter/rm/engines.h"
#include "limiter/rm/process.h"
#include "limiter/throttle/channels.h"
#include "nolibc/loader.h"

#include <string.h>

/* pthread_atfork without libpthread, which older glibc would need. */
extern int __register_atfork(void (*prepare)(void), void (*parent)(void), void (*child)(void),
                             void *library);

/*
 * The child will keep alive whatever the parent allocates through the descriptors they share, even
 * later on. So the slot must exist by now, for the child to keep that alive too.
 */
static void before_fork(void)
{
    gs_mutex_lock(&gs_process_lock);
    if (gs_process_attached() && gs_objects_first_child(NULL))
        gs_region_claim(&gs_slice);
}

static void after_fork_in_parent(void)
{
    gs_mutex_unlock(&gs_process_lock);
}

/*
 * The child inherits the driver's descriptors, so it still knows the objects. But they stay charged
 * to the parent's slot, which the child keeps alive, and the parent's thread goes on pacing them.
 */
static void after_fork_in_child(void)
{
    gs_slice.slot = NULL;
    gs_objects_clear_stakes();
    gs_engines_forget();
    gs_managed_forget();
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
    static bool watching_forks;
    if (gs_process_attached())
        return true;

    /* Both take locks of glibc's, under which other threads may call us. */
    if (GS_CAS(watching_forks, false, true))
        __register_atfork(before_fork, after_fork_in_parent, after_fork_in_child, NULL);
    const char *library = gs_loader_own_path();

    GS_HOLD(gs_process_lock);
    size_t length = directory_length(library);
    return gs_process_attached() || (length > 0 && gs_region_attach(&gs_slice, library, length));
}
