/*
 * gpuslice-query makes gpuslice's calls to NVML. A call that stalls in the driver is often in
 * uninterruptible sleep, and its process can then neither exit nor be reaped. So the calls are made
 * here, in a process that the caller can abandon.
 *
 *   gpuslice-query inventory|usage|topology LIBRARY...
 *
 * It prints one report, and another for each byte that it reads, until its input ends.
 */
#include "query/library.h"
#include "query/report.h"

#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

static enum detail parse_detail(const char *word)
{
    if (strcmp(word, "topology") == 0)
        return DETAIL_TOPOLOGY;
    return strcmp(word, "usage") == 0 ? DETAIL_USAGE : DETAIL_INVENTORY;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    prctl(PR_SET_NAME, "gpuslice-query"); /* it is executed through /proc/self/fd */

    /* A library may print to stdout, as the CUDA toolkit's stub of NVML does. */
    out = fdopen(dup(STDOUT_FILENO), "w");
    if (!out || dup2(STDERR_FILENO, STDOUT_FILENO) < 0)
        return 1;

    const char *load_error = load_nvml(argv + 2);
    if (load_error) {
        print_failed_load(load_error);
        return 1;
    }
    struct result init = CALL(nvmlInit_v2);
    if (init.status != NVML_SUCCESS) {
        print_failed_call(init);
        return 1;
    }

    char request;
    do
        print_report(parse_detail(argv[1]));
    while (fflush(out) == 0 && read(STDIN_FILENO, &request, 1) == 1);
    return CALL(nvmlShutdown).status != NVML_SUCCESS;
}
