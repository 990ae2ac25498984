#include "limiter/swap/step.h"

#include "limiter/rm/lifetime.h"
#include "limiter/rm/process.h"
#include "limiter/swap/channels.h"
#include "limiter/swap/choose.h"
#include "limiter/swap/cleanup.h"
#include "limiter/swap/demand.h"
#include "limiter/swap/gate.h"
#include "limiter/swap/move.h"
#include "limiter/swap/report.h"
#include "limiter/swap/self_test.h"
#include "shm/swap_ledger.h"

/* Neither a submission nor a new allowance wakes the thread, so it looks this often. */
#define POLL_NS (4 * GS_MS)
#define WAITING_POLL_NS GS_MS

#define SWEEP_NS (100 * GS_MS)
#define FIRST_BACKOFF_NS (10 * GS_MS)
#define LONGEST_BACKOFF_NS GS_SECOND

/* How the slice's memory stands against its allowances. */
struct placement {
    bool fits;       /* all of it, on every GPU */
    bool is_over;    /* more is resident than allowed, on some GPU */
    bool own_is_out; /* this process has memory in host RAM */
    bool must_pause;
};

/*
 * What has failed in this step. The next object on the same GPU would most likely fail too, and a
 * failed copy can keep the gate closed for seconds. So only the other GPUs go on.
 */
struct failures {
    enum gs_swap_problem problem; /* the one to report */
    bool on_gpu[GS_MAX_GPUS];
};

static void note_result(struct failures *failures, int gpu, enum gs_swap_problem problem)
{
    failures->on_gpu[gpu] |= problem != GS_SWAP_NO_PROBLEM;
    if (!failures->problem || problem == GS_SWAP_TEST_FAILED) /* that one shows only once */
        failures->problem = problem;
}

static uint64_t excess_on(int gpu)
{
    return gs_excess(gs_swap_ledger_sum(&gs_slice, gpu).resident_bytes,
                     gs_swap_memory_allowance(gpu));
}

static struct placement read_placement(void)
{
    GS_HOLD(gs_process_lock);
    struct placement now = {.fits = !gs_swap_ledger_is_suspended(&gs_slice)};
    for (int gpu = 0; gpu < (int)gs_region_gpus(&gs_slice); gpu++) {
        struct gs_swap_sum sum = gs_swap_ledger_sum(&gs_slice, gpu);
        uint64_t allowance = gs_swap_memory_allowance(gpu);
        now.fits &= gs_sum(sum.resident_bytes, sum.swapped_bytes) <= allowance;
        now.is_over |= sum.resident_bytes > allowance;
        now.own_is_out |= GS_LOAD(gs_swap_ledger_own(&gs_slice)->gpus[gpu].swapped_bytes) > 0;
    }
    now.must_pause = !now.fits || now.own_is_out;
    return now;
}

/* A move takes long, so this is also called between its objects. */
static struct placement look(void)
{
    struct placement now = read_placement();
    gs_demand_update(now.must_pause);
    return now;
}

/* Closes the gate, unless it turns out that a context is being set up or torn down. */
static bool close_gate(void)
{
    if (gs_swap_channels_are_left_alone())
        return false;
    gs_gate_close();
    if (!gs_swap_channels_are_left_alone())
        return true;
    gs_gate_open();
    return false;
}

static enum gs_swap_problem pause_channels(void)
{
    bool was_paused = gs_swap_channels_are_paused();
    if (!gs_swap_channels_pause())
        return GS_SWAP_DRIVER_FAILED;
    if (!was_paused)
        gs_demand_on_pause();
    return GS_SWAP_NO_PROBLEM;
}

/* With no context, nothing tells us when the address space that we would copy in goes away. */
static enum gs_swap_problem prepare_to_copy(const struct gs_swap_memory *memory)
{
    gs_mutex_lock(&gs_process_lock);
    bool has_context = gs_swap_channels_exist_on(memory->device);
    gs_mutex_unlock(&gs_process_lock);
    return has_context ? gs_self_test(memory) : GS_SWAP_NO_COPY_CHANNEL;
}

static bool should_move_out(struct gs_swap_memory *memory)
{
    GS_HOLD(gs_process_lock);
    return memory->chosen && !memory->on_host && gs_swap_memory_is_movable(memory) &&
           excess_on(memory->device->gpu) > 0;
}

static bool is_ready_to_move_out(struct gs_swap_memory *memory)
{
    return memory->chosen && memory->pages.at && should_move_out(memory);
}

static bool is_ready_to_move_in(struct gs_swap_memory *memory)
{
    GS_HOLD(gs_process_lock);
    return memory->allocated && memory->on_host && !memory->freed &&
           gs_swap_memory_has_room(memory);
}

static bool claim_room(struct gs_swap_memory *memory)
{
    GS_HOLD(gs_process_lock);
    return gs_swap_memory_claim_room(memory);
}

static enum gs_swap_problem move_one(struct gs_swap_memory *memory, uint32_t direction)
{
    uint64_t started_ns = gs_now();
    enum gs_swap_problem problem = prepare_to_copy(memory);
    if (problem || (direction == GS_SWAP_MOVING_IN && !claim_room(memory)))
        return problem;
    if (!(direction == GS_SWAP_MOVING_IN ? gs_move_in(memory) : gs_move_out(memory)))
        return GS_SWAP_DRIVER_FAILED;
    gs_report_problem(GS_SWAP_NO_PROBLEM);
    gs_report_moved(direction, memory->bytes, started_ns);
    return GS_SWAP_NO_PROBLEM;
}

/* Each object is judged again just before it moves, since the allowance may have changed. */
static void move_all(uint32_t direction, bool (*is_ready)(struct gs_swap_memory *),
                     struct failures *failures)
{
    struct gs_swap_memory *memory = gs_swap_memory_first();
    while (memory && (failures->on_gpu[memory->device->gpu] || !is_ready(memory)))
        memory = memory->next;
    if (!memory || !close_gate())
        return;

    gs_report_state(direction, true);
    enum gs_swap_problem not_paused = pause_channels();
    for (int gpu = 0; gpu < GS_MAX_GPUS; gpu++)
        note_result(failures, gpu, not_paused);
    for (; memory; memory = memory->next) {
        if (failures->on_gpu[memory->device->gpu] || !is_ready(memory))
            continue;
        look();
        note_result(failures, memory->device->gpu, move_one(memory, direction));
    }
    gs_gate_open();
}

static bool choose(const struct failures *failures)
{
    GS_HOLD(gs_process_lock);
    bool any = false;
    for (int gpu = 0; gpu < (int)gs_region_gpus(&gs_slice); gpu++) {
        const struct gs_swap_slot_gpu *own = &gs_swap_ledger_own(&gs_slice)->gpus[gpu];
        if (!failures->on_gpu[gpu] && GS_LOAD(own->resident_bytes) > GS_LOAD(own->unmovable_bytes))
            any |= gs_choose_to_move_out(gpu, excess_on(gpu));
    }
    return any;
}

/* The program still runs while pages are allocated. An object that gets none stays. */
static void move_out(struct failures *failures)
{
    bool has_chosen = choose(failures);
    gs_cleanup_for_siblings();
    if (!has_chosen)
        return;
    gs_report_state(GS_SWAP_MOVING_OUT, true);
    enum gs_swap_problem no_pages = GS_SWAP_NO_PROBLEM;
    GS_EACH_MEMORY (memory) {
        if (memory->pages.at || !should_move_out(memory))
            continue;
        enum gs_swap_problem problem = gs_swap_memory_get_pages(memory);
        if (problem == GS_SWAP_NO_HOST_MEMORY && gs_cleanup_kept_pages(memory->bytes))
            problem = gs_swap_memory_get_pages(memory);
        no_pages = problem ? problem : no_pages;
        gs_swap_ledger_announce(&gs_slice);
    }
    move_all(GS_SWAP_MOVING_OUT, is_ready_to_move_out, failures);
    GS_EACH_MEMORY (memory)
        memory->chosen = false;
    failures->problem = failures->problem ? failures->problem : no_pages;
}

/*
 * The test needs a little video memory, which a full card may not have. So it runs as soon as there
 * is something that could move.
 */
static void test_early(struct failures *failures)
{
    const struct gs_swap_memory *like = NULL;
    gs_mutex_lock(&gs_process_lock);
    for (struct gs_swap_device *device = gs_swap_devices_first(); device; device = device->next) {
        const struct gs_swap_slot_gpu *own = &gs_swap_ledger_own(&gs_slice)->gpus[device->gpu];
        if (device->test_passed || own->resident_bytes == own->unmovable_bytes ||
            !gs_swap_channels_exist_on(device))
            continue;
        GS_EACH_MEMORY (memory)
            if (memory->device == device && gs_swap_memory_is_movable(memory))
                like = memory;
    }
    gs_mutex_unlock(&gs_process_lock);
    if (!like || !close_gate())
        return;
    note_result(failures, like->device->gpu, prepare_to_copy(like));
    gs_gate_open();
}

static enum gs_swap_problem move(struct placement now)
{
    struct failures failures = {0};
    test_early(&failures);
    if (now.is_over)
        move_out(&failures);
    /* An object that displaces others counts as resident already, so own_is_out misses it. */
    bool may_be_out = now.own_is_out || gs_demand_has_timed_out();
    if (may_be_out && (now.fits || gs_swap_ledger_anyone_waits(&gs_slice)))
        move_all(GS_SWAP_MOVING_IN, is_ready_to_move_in, &failures);
    return failures.problem;
}

static enum gs_swap_problem pause_or_resume(bool must_pause)
{
    if (!must_pause || gs_demand_has_timed_out()) {
        gs_swap_channels_resume();
        return GS_SWAP_NO_PROBLEM;
    }
    if (gs_swap_channels_are_paused() || !close_gate())
        return GS_SWAP_NO_PROBLEM;
    enum gs_swap_problem problem = pause_channels();
    gs_gate_open();
    return problem;
}

static void check_idle(void)
{
    if (!gs_demand_idle_check_is_due() || !close_gate())
        return;
    gs_demand_check_idle();
    gs_gate_open();
}

/* Dead processes and closed clients hold no memory, but still count until someone looks. */
static void sweep(struct gs_swap_steps *steps)
{
    if (gs_now() - steps->swept_ns < SWEEP_NS)
        return;
    steps->swept_ns = gs_now();
    GS_HOLD(gs_process_lock);
    gs_lifetime_reap(0);
    gs_slots_sweep(&gs_slice);
}

uint64_t gs_swap_step(struct gs_swap_steps *steps)
{
    gs_cleanup();
    struct placement now = look();
    bool waiting = GS_LOAD(gs_swap_ledger_own(&gs_slice)->state) & GS_SWAP_WAITING;
    if (now.must_pause || waiting || steps->backoff_ns)
        sweep(steps);
    if (!now.must_pause)
        check_idle();

    bool may_try = gs_now() - steps->failed_ns >= steps->backoff_ns;
    enum gs_swap_problem problem = may_try ? move(now) : GS_SWAP_NO_PROBLEM;
    bool must_pause = read_placement().must_pause;
    if (may_try || !must_pause || gs_demand_has_timed_out()) {
        enum gs_swap_problem not_paused = pause_or_resume(must_pause);
        problem = problem ? problem : not_paused;
    }
    if (may_try) {
        gs_report_problem(problem);
        steps->failed_ns = gs_now();
        steps->backoff_ns =
            problem ? gs_min(steps->backoff_ns * 2 + FIRST_BACKOFF_NS, LONGEST_BACKOFF_NS) : 0;
    }
    if (must_pause || now.must_pause || waiting) /* otherwise the first look still holds */
        gs_demand_update(must_pause);
    gs_report_state(GS_SWAP_MOVING_OUT | GS_SWAP_MOVING_IN, false);
    return waiting && !steps->backoff_ns && now.own_is_out ? WAITING_POLL_NS : POLL_NS;
}
