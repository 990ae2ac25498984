#include "limiter/swap/choose.h"

static bool is_candidate(const struct gs_swap_memory *memory, int gpu)
{
    return memory->device->gpu == gpu && !memory->chosen && !memory->on_host &&
           gs_swap_memory_is_movable(memory);
}

/* Takes objects that are no larger than what is still needed. Returns how much that is then. */
static uint64_t choose_within(int gpu, uint64_t needed, bool only_with_pages)
{
    GS_EACH_MEMORY (memory) {
        if (is_candidate(memory, gpu) && memory->bytes <= needed &&
            (memory->pages.at || !only_with_pages)) {
            memory->chosen = true;
            needed -= memory->bytes;
        }
    }
    return needed;
}

/* Every candidate that is left is larger than `needed`. Takes the smallest. */
static void choose_last(int gpu, uint64_t needed)
{
    struct gs_swap_memory *last = NULL;
    GS_EACH_MEMORY (memory)
        if (is_candidate(memory, gpu) && (!last || memory->bytes < last->bytes))
            last = memory;
    if (!last)
        return;
    uint64_t surplus = last->bytes - needed;
    GS_EACH_MEMORY (memory) {
        if (memory->device->gpu == gpu && memory->chosen && memory->bytes <= surplus) {
            memory->chosen = false;
            surplus -= memory->bytes;
        }
    }
    last->chosen = true;
}

bool gs_choose_to_move_out(int gpu, uint64_t bytes)
{
    GS_EACH_MEMORY (memory)
        memory->chosen &= memory->device->gpu != gpu;
    /* Those that kept their host pages come first: allocating pages is most of a move's cost. */
    uint64_t needed = choose_within(gpu, choose_within(gpu, bytes, true), false);
    if (needed > 0)
        choose_last(gpu, needed);
    GS_EACH_MEMORY (memory)
        if (memory->chosen && memory->device->gpu == gpu)
            return true;
    return false;
}
