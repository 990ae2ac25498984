#include "apptainer.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Not the _BIND variables: job scripts often overwrite those. These hold one mount a line. */
#define NEW_NAME "APPTAINER_MOUNT"
#define OLD_NAME "SINGULARITY_MOUNT"

#define BIND(source, target) "type=bind,src=" source ",dst=" target
static const char OURS[] =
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
    const char *ours = strstr(old, OURS);
    if (has_slice == (ours != NULL))
        return;

    char *mounts = NULL;
    int length = ours ? asprintf(&mounts, "%.*s%s", (int)(ours - old), old, ours + strlen(OURS))
                      : asprintf(&mounts, "%s%s%s", old, *old ? "\n" : "", OURS);
    if (length < 0)
        return;
    if (length > 0)
        spank_setenv(spank, name, mounts, 1);
    else
        spank_unsetenv(spank, name);
    free(mounts);
}

void tell_apptainer(spank_t spank, bool has_slice)
{
    /* Apptainer's own variable hides Singularity's, so a user who has set just one keeps to it. */
    bool has_old = *inherited(spank, OLD_NAME) != '\0';
    bool has_new = *inherited(spank, NEW_NAME) != '\0';
    if (has_old || !has_new)
        edit_mounts(spank, OLD_NAME, has_slice);
    if (has_new || !has_old)
        edit_mounts(spank, NEW_NAME, has_slice);
}
