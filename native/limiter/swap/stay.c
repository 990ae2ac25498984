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

/* Inside the gate no move is under way, and a later one sees the mark. */
bool gs_stay_and_enter_gate(struct gs_handles handles)
{
    gs_gate_enter();
    if (mark(handles))
        return true;
    gs_gate_leave();

    gs_demand_begin_wait();
    while (!mark(handles) && gs_demand_keep_waiting())
        continue;
    gs_demand_end_wait();
    if (!mark(handles))
        return false;
    gs_gate_enter();
    return true;
}
