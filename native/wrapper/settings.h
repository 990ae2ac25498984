/*
 * The wrapper's configuration. Engines give a runtime neither extra arguments nor a dependable
 * environment, so it comes from an optional file whose path is the wrapper's own plus ".conf":
 *
 *   runtime=/usr/bin/runc            default: runc, else crun, from the system's bin directories
 *   hook=/usr/bin/gpuslice           default: gpuslice, from beside the wrapper or from those
 *   config=/etc/gpuslice/site.json   passed to the hook as --config
 *
 * `gpuslice uninstall` leaves `hook=none` for the containers that still use the wrapper. Other
 * lines are ignored. For a copy that `gpuslice install` made, the file is not optional.
 */
#ifndef GPUSLICE_WRAPPER_SETTINGS_H
#define GPUSLICE_WRAPPER_SETTINGS_H

#include <limits.h>
#include <stdbool.h>

struct settings {
    char self[PATH_MAX];
    char file[PATH_MAX];
    char runtime[PATH_MAX];
    char hook[PATH_MAX];
    char config[PATH_MAX]; /* or empty */
    const char *problem;   /* why the file could not be read, or NULL */
};

/* Never fails: a container that does not need gpuslice must start even if the file is broken. */
void read_settings(struct settings *settings);

/* These resolve settings->runtime and settings->hook, and return false if nothing can be run. */
bool find_runtime(struct settings *settings);
bool find_hook(struct settings *settings);

#endif
