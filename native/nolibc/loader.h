/*
 * Symbol lookup without dlsym, which needs libdl before glibc 2.34, calls malloc, and overwrites
 * the program's dlerror. It reads the ELF symbol tables of the loaded libraries instead.
 */
#ifndef GPUSLICE_LOADER_H
#define GPUSLICE_LOADER_H

#include <stdbool.h>

/* The path that this library was loaded from. */
const char *gs_loader_own_path(void);

/* Like dlsym(RTLD_NEXT, name): the first definition in a library loaded after ours, or NULL. */
void *gs_loader_next(const char *name);

/*
 * Makes libc's own symbol of this name resolve to `function` from now on. The address of libc's
 * function is stored in `original` before that takes effect.
 */
bool gs_loader_patch_libc(const char *name, void *function, void **original);

#endif
