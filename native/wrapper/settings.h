/*
 * What the wrapper runs. Engines pass a runtime neither arguments nor a dependable environment, so
 * this comes from an optional file beside the wrapper, named as it is plus ".conf":
 *
 *   runtime=/usr/bin/runc            default: runc, else crun, from the system's directories
 *   hook=/usr/bin/gpuslice           default: gpuslice, from beside the wrapper or from those
 *   config=/etc/gpuslice/site.json   passed to the hook as --config
 *
 * `hook=none` is what `gpuslice uninstall` leaves for the containers that still use the wrapper.
 * Other lines are ignored.
 */
#ifndef GPUSLICE_RUNTIME_SETTINGS_H
#define GPUSLICE_RUNTIME_SETTINGS_H

#include <limits.h>
#include <stdbool.h>

struct settings {
    char self[PATH_MAX];
    char file[PATH_MAX];
    char runtime[PATH_MAX];
    char hook[PATH_MAX];
    char config[PATH_MAX]; /* or empty */
};

/* Cannot fail: containers that do not need gpuslice must start whatever became of the file. */
void read_settings(struct settings *settings);

bool is_uninstalled(const struct settings *settings);

/* These complete the path of a program, and return false if there is none that can run. */
bool find_runtime(struct settings *settings);
bool find_hook(struct settings *settings);

#endif
