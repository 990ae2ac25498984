#include "limiter/rm/engines.h"

#include "limiter/rm/nvidia.h"
#include "limiter/rm/process.h"

#include <string.h>

static int counts[GS_MAX_GPUS][GS_KIND_GRAPHICS + 1];

uint32_t gs_engines_kind(uint32_t class_id)
{
    if (gs_in_family(class_id, GS_FAMILY_COMPUTE))
        return GS_KIND_COMPUTE;
    return gs_in_family(class_id, GS_FAMILY_GRAPHICS) ? GS_KIND_GRAPHICS : 0;
}

void gs_engines_count(int gpu, uint32_t kind, int change)
{
    counts[gpu][kind] += change;
    uint32_t kinds = (counts[gpu][GS_KIND_COMPUTE] ? GS_KIND_COMPUTE : 0) |
                     (counts[gpu][GS_KIND_GRAPHICS] ? GS_KIND_GRAPHICS : 0);
    GS_STORE(gs_slice.slot->gpus[gpu].kinds, kinds);
}

void gs_engines_after_fork(void)
{
    memset(counts, 0, sizeof counts);
}
