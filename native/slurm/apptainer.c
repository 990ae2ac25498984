#include "apptainer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/*
 * Each holds one mount per line. The _BIND variables are no use: job scripts often overwrite them.
 */
#define APPTAINER_VARIABLE "APPTAINER_MOUNT"
#define SINGULARITY_VARIABLE "SINGULARITY_MOUNT"

#define BIND(source, target) "type=bind,src=" source ",dst=" target
static const char SLICE_MOUNTS[] =
    BIND(SLICE_DIR, SLICE_DIR) "\n" BIND(SLICE_DIR "/nested.preload", "/etc/ld.so.preload");

static const char *inherited(spank_t spank, const char *name)
{
    char **environment = NULL;
    size_t length = strlen(name);
    spank_get_item(spank, S_JOB_ENV, &environment);
    for (; environment && *environment; environment++) {
        if (strncmp(*environment, name, length) == 0 && (*environment)[length] == '=')
            return *environment + length + 1;
    }
    return "";
}

static void edit_mounts(spank_t spank, const char *name, bool has_slice)
{
    const char *old = inherited(spank, name);
    const char *ours = strstr(old, SLICE_MOUNTS);
    if (has_slice == (ours != NULL))
        return;

    char *mounts = NULL;
    int length =
        ours ? asprintf(&mounts, "%.*s%s", (int)(ours - old), old, ours + strlen(SLICE_MOUNTS))
             : asprintf(&mounts, "%s%s%s", old, *old ? "\n" : "", SLICE_MOUNTS);
    if (length < 0)
        return;
    if (length > 0)
        spank_setenv(spank, name, mounts, 1);
    else
        spank_unsetenv(spank, name);
    free(mounts);
}

void set_apptainer_mounts(spank_t spank, bool has_slice)
{
    /* APPTAINER_MOUNT overrides SINGULARITY_MOUNT, so if the user set only one, edit only that. */
    bool has_singularity = *inherited(spank, SINGULARITY_VARIABLE) != '\0';
    bool has_apptainer = *inherited(spank, APPTAINER_VARIABLE) != '\0';
    if (has_singularity || !has_apptainer)
        edit_mounts(spank, SINGULARITY_VARIABLE, has_slice);
    if (has_apptainer || !has_singularity)
        edit_mounts(spank, APPTAINER_VARIABLE, has_slice);
}
