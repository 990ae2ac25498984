/* Adds gpuslice's hooks to the text of an OCI config. */
#ifndef GPUSLICE_WRAPPER_HOOKS_H
#define GPUSLICE_WRAPPER_HOOKS_H

#include "wrapper/settings.h"

/*
 * Returns a new text with whichever hooks were missing, which the caller frees; or NULL if memory
 * ran out. `text` must hold a JSON object.
 */
char *add_hooks(const char *text, const struct settings *settings);

#endif
