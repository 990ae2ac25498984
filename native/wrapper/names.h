/* String comparisons. Lists of strings end with NULL. */
#ifndef GPUSLICE_WRAPPER_NAMES_H
#define GPUSLICE_WRAPPER_NAMES_H

#include <stdbool.h>
#include <string.h>

static inline bool starts_with(const char *name, const char *prefix)
{
    return strncmp(name, prefix, strlen(prefix)) == 0;
}

/* What follows the first of `prefixes` with which `name` starts, or NULL. */
static inline const char *after_one_of(const char *name, const char *const *prefixes)
{
    while (*prefixes != NULL && !starts_with(name, *prefixes))
        prefixes++;
    return *prefixes != NULL ? name + strlen(*prefixes) : NULL;
}

static inline bool is_one_of(const char *name, const char *const *names)
{
    while (*names != NULL && strcmp(name, *names) != 0)
        names++;
    return *names != NULL;
}

#endif
