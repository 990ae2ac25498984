#include "query/library.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

struct nvml nvml;

#define FIND_FUNCTION(name, ...) nvml.name = dlsym(library, #name);

const char *load_nvml(char *const *paths)
{
    static char first_error[512];
    void *library = NULL;
    for (; *paths && !library; paths++) {
        library = dlopen(*paths, RTLD_NOW);
        if (!library && !first_error[0])
            snprintf(first_error, sizeof first_error, "%s", dlerror());
    }
    if (!library)
        return first_error;

    NVML_FUNCTIONS(FIND_FUNCTION)
    FIND_FUNCTION(nvmlErrorString)
    struct link_map *map;
    if (dlinfo(library, RTLD_DI_LINKMAP, &map) == 0)
        nvml.path = realpath(map->l_name, NULL);
    return NULL;
}
