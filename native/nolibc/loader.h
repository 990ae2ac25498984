/*
 * What the limiter needs from the dynamic loader. It reads symbol tables itself, because dlsym
 * would need libdl on older glibc, allocates, and overwrites the program's dlerror.
 */
#ifndef GPUSLICE_LOADER_H
#define GPUSLICE_LOADER_H

#include <stdbool.h>

/* The path that this library was loaded from. */
const char *gs_loader_own_path(void);

/* The first function of this name in the libraries loaded after this one, or NULL. */
void *gs_loader_next(const char *name);

/* Makes libc's own symbol of this name resolve to `function` from now on. */
bool gs_loader_repoint_libc(const char *name, void *function);

#endif
