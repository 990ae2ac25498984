#include "limiter/swap/thread.h"

#include "limiter/rm/lifetime.h"
#include "limiter/rm/process.h"
#include "limiter/swap/channels.h"
#include "limiter/swap/demand.h"
#include "limiter/swap/gate.h"
#include "limiter/swap/mappings.h"
#include "limiter/swap/step.h"
#include "nolibc/thread.h"

#include <sys/prctl.h>

static struct gs_mutex start_lock;
static bool running;

static void *run(void *unused)
{
    gs_syscall(SYS_prctl, PR_SET_NAME, (long)"gpuslice-swap", 0, 0);
    for (struct gs_swap_steps steps = {0};;)
        gs_demand_sleep(gs_swap_step(&steps));
    return unused;
}

static void on_removal(struct gs_object *object)
{
    struct gs_swap_device *device = gs_swap_devices_find(object);
    if (object->charge.swap)
        gs_swap_memory_mark_freed(object->charge.swap);
    if (gs_in_family(object->class_id, GS_FAMILY_CHANNEL))
        gs_swap_channels_remove(gs_client_of(object), gs_handle_of(object));
    if (device && object->class_id == NV01_DEVICE_0)
        GS_STORE(device->freed, true);
    else if (device && device->doorbell.hMemory == gs_handle_of(object))
        device->doorbell.hMemory = 0;
}

static bool take_slot(void)
{
    GS_HOLD(gs_process_lock);
    gs_lifetime_on_removal = on_removal;
    return gs_slots_acquire(&gs_slice);
}

bool gs_swap_thread_start(void)
{
    if (GS_LOAD(running))
        return true;
    GS_HOLD(start_lock);
    if (!running)
        GS_STORE(running, take_slot() && gs_create_thread(run, NULL));
    return running;
}

void gs_swap_after_fork(void)
{
    if (!gs_process_swaps())
        return;
    start_lock = (struct gs_mutex){0};
    running = false;
    gs_gate_after_fork();
    gs_demand_after_fork();
    gs_swap_channels_after_fork();
    gs_swap_mappings_after_fork();
    gs_swap_memory_after_fork();
    gs_swap_devices_after_fork();
}
