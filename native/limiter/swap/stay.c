#include "limiter/swap/stay.h"

#include "limiter/rm/process.h"
#include "limiter/swap/demand.h"
#include "limiter/swap/gate.h"
#include "limiter/swap/memory.h"

/* Returns whether all are on the card. */
static bool mark(struct gs_handles handles)
{
    GS_HOLD(gs_process_lock);
    bool on_card = true;
    for (size_t i = 0; i < handles.count; i++) {
        struct gs_swap_memory *memory = gs_swap_memory_find(handles.client, handles.words[i]);
        if (!memory)
            continue;
        memory->must_stay = true;
        gs_swap_memory_recount(memory);
        on_card &= !memory->on_host;
    }
    return on_card;
}

/*
 * Returns whether all of those in host RAM are to take the place of the slice's other memory. The
 * caller holds gs_process_lock, for this and the next.
 */
static bool displace_others(struct gs_handles handles)
{
    bool all_do = true;
    for (size_t i = 0; i < handles.count; i++) {
        struct gs_swap_memory *memory = gs_swap_memory_find(handles.client, handles.words[i]);
        if (memory && memory->on_host)
            all_do &= gs_swap_memory_displace_others(memory);
    }
    return all_do;
}

static void release_room(struct gs_handles handles)
{
    for (size_t i = 0; i < handles.count; i++) {
        struct gs_swap_memory *memory = gs_swap_memory_find(handles.client, handles.words[i]);
        if (memory && memory->on_host)
            gs_swap_memory_release_room(memory);
    }
}

/* The swap thread does the moving, so the gate is left during each sleep. */
static bool wait_until_on_card(struct gs_handles handles)
{
    bool displacing = false;
    for (uint64_t timed_out_ns = 0;;) {
        gs_gate_leave();
        enum gs_wait wait = gs_demand_wait(&timed_out_ns, displacing);
        gs_gate_enter();
        if (mark(handles))
            return true;
        GS_HOLD(gs_process_lock);
        displacing = wait == GS_TIMED_OUT && displace_others(handles);
        if (!displacing)
            release_room(handles);
        if (wait == GS_GIVE_UP)
            return false;
    }
}

/* Inside the gate no move is under way, and a later one sees the mark. */
bool gs_stay_and_enter_gate(struct gs_handles handles)
{
    gs_gate_enter();
    if (mark(handles))
        return true;
    gs_demand_begin_wait();
    bool on_card = wait_until_on_card(handles);
    gs_demand_end_wait();
    if (!on_card)
        gs_gate_leave();
    return on_card;
}
