/* Runs `gpuslice slurm CALL`, to which the plugin leaves every decision, and reads its reply. */
#ifndef GPUSLICE_SLURM_HELPER_H
#define GPUSLICE_SLURM_HELPER_H

#include <stdbool.h>

/* The executable's exit status for an invalid value. */
#define EXIT_BAD_INPUT 2

struct helper {
    const char *program;
    const char *config; /* NULL for the default */
};

/* Passed as --name=value, or left out if the value is NULL. A list ends with a NULL name. */
struct argument {
    const char *name;
    const char *value;
};

/* Lines for the user, and lines of the form name=value for the plugin. */
struct reply {
    char text[8192];
};

/* From the words hook=PATH and config=PATH on the plugin's line in plugstack.conf. */
struct helper read_helper(int count, char **argv);

/*
 * Returns the exit status, or -1 if there is none. On any failure the reply says why. The program
 * runs in the mount namespace `mount_ns_fd` (-1 for the caller's), with none of the caller's
 * environment.
 */
int call_helper(const struct helper *helper, const char *call, const struct argument *arguments,
                int mount_ns_fd, struct reply *reply);

/* Takes a name=value line out of the reply. Returns the value, to be freed, or NULL. */
char *take_field(struct reply *reply, const char *name);

#endif
