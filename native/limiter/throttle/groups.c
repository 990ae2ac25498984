#include "limiter/throttle/groups.h"

#include "limiter/rm/lifetime.h"
#include "limiter/rm/process.h"

struct gs_group_table gs_groups;
struct gs_mutex gs_groups_lock;

struct gs_group *gs_groups_next(int gpu, struct gs_group *previous)
{
    uint32_t first = previous ? (uint32_t)(previous - gs_groups.items) + 1 : 0;
    for (uint32_t i = first; i < gs_groups.count; i++) {
        struct gs_group *group = &gs_groups.items[i];
        if (group->gpu != gpu)
            continue;
        /* The difference wraps once the time has passed, and is large if the clock went back. */
        if (group->ready_at > GS_GROUP_READY && group->ready_at - gs_now() > GS_GROUP_SET_UP_NS)
            group->ready_at = GS_GROUP_READY;
        if (group->ready_at == GS_GROUP_READY || group->pauses > 0)
            return group;
    }
    return NULL;
}

struct gs_group *gs_groups_append(void)
{
    struct gs_group *items =
        gs_grow_array(gs_groups.items, &gs_groups.capacity, gs_groups.count + 1, sizeof *items);
    if (!items)
        return NULL;
    gs_groups.items = items;
    return &gs_groups.items[gs_groups.count++];
}

void gs_groups_prune(void)
{
    GS_HOLD(gs_process_lock);
    gs_lifetime_reap(0);
    for (uint32_t i = gs_groups.count; i-- > 0;)
        if (!gs_objects_find(gs_groups.items[i].client, gs_groups.items[i].handle))
            gs_groups.items[i] = gs_groups.items[--gs_groups.count];
}
