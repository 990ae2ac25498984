#include "limiter/throttle/failing.h"

#include "limiter/throttle/groups.h"

void gs_failing_report(int gpu, uint16_t what, bool ok)
{
    /* It is no fault if the call failed because the program has closed the device. */
    if (!ok)
        gs_groups_prune();
    bool failing = !ok && gs_groups_next(gpu, NULL);
    uint16_t marks = failing ? gs_failing(gpu) | what : gs_failing(gpu) & ~what;
    GS_STORE(gs_slice.slot->gpus[gpu].failing, marks);
}
