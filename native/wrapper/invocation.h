/* Parses the runtime's command line, and reports errors in the way that engines expect. */
#ifndef GPUSLICE_WRAPPER_INVOCATION_H
#define GPUSLICE_WRAPPER_INVOCATION_H

#include <stdbool.h>

struct invocation {
    bool creates_container;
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
