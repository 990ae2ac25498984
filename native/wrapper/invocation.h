/* What an engine asked of the runtime, and how to tell that engine about a failure. */
#ifndef GPUSLICE_RUNTIME_INVOCATION_H
#define GPUSLICE_RUNTIME_INVOCATION_H

#include <stdbool.h>

struct invocation {
    bool makes_container;
    const char *bundle;
    const char *config; /* the OCI config, relative to the bundle */
    const char *log;    /* or NULL */
    const char *log_format;
};

/* Reads the command line of runc or crun. The result points into argv. */
struct invocation read_invocation(char **argv);

/* Writes to stderr and to the engine's log, which is where Docker and containerd look. Exits. */
__attribute__((noreturn, format(printf, 2, 3))) void fail(const struct invocation *call,
                                                          const char *format, ...);

#endif
