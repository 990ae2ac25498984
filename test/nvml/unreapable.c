/*
 * An NVML whose first call leaves its process as one in uninterruptible sleep looks to its parent:
 * even after SIGKILL it cannot be reaped, and its pipes stay open. A tracer that never waits has
 * that effect, and ends by itself.
 */
#include <stddef.h>
#include <sys/prctl.h>
#include <sys/ptrace.h>
#include <unistd.h>

#define TRACER_SECONDS 40

int nvmlInit_v2(void)
{
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    if (fork() == 0) {
        ptrace(PTRACE_SEIZE, getppid(), NULL, NULL);
        sleep(TRACER_SECONDS);
        _exit(0);
    }
    for (;;)
        pause();
}
