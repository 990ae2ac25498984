#include "limiter/memory/reclaim.h"

#include "limiter/memory/residency.h"
#include "limiter/rm/process.h"
#include "nolibc/thread.h"

#include <limits.h>
#include <sys/prctl.h>

#define SEARCH_PERIOD_NS (100 * GS_MS)

/* Another process may be stopped, so the wait for it has a deadline. */
#define ANSWER_DEADLINE_NS (50 * GS_MS)
#define POLL_NS 100000

static bool has_thread;

static void answer(uint32_t request)
{
    GS_HOLD(gs_process_lock);
    gs_residency_release_freed();
    GS_STORE(gs_slice.slot->reclaim_answered, request);
}

static void *run(void *unused)
{
    gs_syscall(SYS_prctl, PR_SET_NAME, (long)"gpuslice-uvm", 0, 0);
    uint32_t *requests = &gs_slice.usage->reclaim_requests;
    for (uint32_t answered = 0;;) {
        struct timespec period = gs_timespec(SEARCH_PERIOD_NS);
        gs_syscall(SYS_futex, (long)requests, FUTEX_WAIT, answered, (long)&period);
        if (GS_LOAD(*requests) != answered) {
            answered = GS_LOAD(*requests);
            answer(answered);
        } else {
            GS_HOLD(gs_process_lock);
            gs_residency_release_freed_if_cheap();
        }
    }
    return unused;
}

void gs_reclaim_start_thread(void)
{
    if (GS_LOAD(gs_slice.slot) && GS_CAS(has_thread, false, true) && !gs_create_thread(run, NULL))
        GS_STORE(has_thread, false);
}

void gs_reclaim_after_fork(void)
{
    has_thread = false;
}

/* Whether another process has managed memory, and has not answered this request yet. */
static bool is_awaited(uint32_t request)
{
    for (uint32_t index = 0; index < gs_region_slots(&gs_slice); index++) {
        struct gs_slot *slot = &gs_slice.usage->slots[index];
        if (slot == GS_LOAD(gs_slice.slot) ||
            (int32_t)(GS_LOAD(slot->reclaim_answered) - request) >= 0)
            continue;
        for (uint32_t gpu = 0; gpu < gs_region_gpus(&gs_slice); gpu++)
            if (GS_LOAD(slot->gpus[gpu].managed_bytes))
                return true;
    }
    return false;
}

static void ask_other_processes(void)
{
    uint32_t *requests = &gs_slice.usage->reclaim_requests;
    if (!is_awaited(GS_LOAD(*requests) + 1))
        return;
    uint32_t request = GS_ADD(*requests, 1);
    gs_syscall(SYS_futex, (long)requests, FUTEX_WAKE, INT_MAX, 0);
    for (uint64_t start = gs_now(); is_awaited(request) && gs_now() - start < ANSWER_DEADLINE_NS;) {
        gs_sleep(POLL_NS);
    }
}

void gs_reclaim_freed(void)
{
    if (!gs_process_attached())
        return;
    ask_other_processes();
    GS_HOLD(gs_process_lock);
    gs_residency_release_freed();
}
