#include "limiter/interpose/wait.h"

#include "limiter/rm/process.h"
#include "nolibc/sys.h"

#include <string.h>

#define POLL_NS (50 * GS_MS)

static bool is_waiting(void)
{
    return gs_process_attached() && (GS_LOAD(gs_slice.limits->flags) & GS_WAITING);
}

/* These two lines are all that the limiter ever prints. Each process prints each at most once. */
static void print_once(bool *printed, const char *line)
{
    if (GS_CAS(*printed, false, true))
        gs_syscall(SYS_write, 2, (long)line, (long)strlen(line), 0);
}

bool gs_wait_until_admitted(void)
{
    static bool printed_waiting;
    static bool printed_timeout;
    while (is_waiting()) {
        uint64_t deadline = GS_LOAD(gs_slice.limits->wait_until_ns);
        if (deadline != 0 && gs_now() >= deadline) {
            print_once(
                &printed_timeout,
                "gpuslice: gave up waiting for room on a GPU, since the time in gpuslice.wait "
                "has passed; start the container again to rejoin the queue\n");
            return false;
        }
        print_once(&printed_waiting,
                   "gpuslice: waiting for room on a GPU; `gpuslice ps` on the host "
                   "shows this container's place in the queue\n");
        gs_sleep(POLL_NS);
    }
    return true;
}
