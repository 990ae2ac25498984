/* The ledger under contention. Threads act as processes, so that TSan can check them. */
#include "check.h"
#include "fixture.h"
#include "shm/ledger.h"
#include "shm/shares.h"

#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define THREADS 4
#define ROUNDS 3000

static struct fixture slice;
static pthread_barrier_t barrier;
static uint64_t granted, really_held, most_held;

/* TSan tells memory apart by address, so all use one mapping. */
static struct gs_region attach(void)
{
    struct gs_region region = fixture_attach(&slice);
    region.usage = slice.usage;
    return region;
}

static void in_threads(void *(*work)(void *))
{
    pthread_t threads[THREADS];
    granted = really_held = most_held = 0;
    pthread_barrier_init(&barrier, NULL, THREADS);
    for (uintptr_t i = 0; i < THREADS; i++)
        pthread_create(&threads[i], NULL, work, (void *)i);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    pthread_barrier_destroy(&barrier);
}

static uint64_t used_after_sweep(void)
{
    struct gs_region region = attach();
    gs_slots_sweep(&region);
    return gs_ledger_used(&region, 0);
}

static void *race_for_60_percent(void *unused)
{
    struct gs_region region = attach();
    for (int round = 0; round < ROUNDS; round++) {
        pthread_barrier_wait(&barrier);
        bool won = gs_ledger_charge(&region, 0, 600 * MIB);
        GS_ADD(granted, won);
        pthread_barrier_wait(&barrier);
        gs_ledger_release(&region, 0, won * (600 * MIB));
    }
    return unused;
}

TEST(exactly_one_of_competing_charges_wins)
{
    fixture_create(&slice, 1000 * MIB);
    in_threads(race_for_60_percent);
    CHECK_EQUAL(granted, ROUNDS);
    CHECK_EQUAL(used_after_sweep(), 0);
    fixture_remove(&slice);
}

static void *churn_and_share(void *number)
{
    struct gs_region region = attach();
    uint32_t client = 1 + (uint32_t)(uintptr_t)number;
    for (uint64_t round = 0; round < 10ULL * ROUNDS; round++) {
        uint64_t bytes = (1 + round * client % 7) * 100 * MIB;
        if (!gs_ledger_charge(&region, 0, bytes))
            continue;
        uint64_t held = GS_ADD(really_held, bytes);
        GS_RAISE(most_held, held);
        gs_ledger_note_peak(&region, 0);

        uint64_t name = (uint64_t)client << 32 | round;
        struct gs_share *row =
            gs_shares_add(&region, GS_SHARE_HELD, name + 1, name, gs_region_own_index(&region));
        gs_shares_disown(&region, name, 0, bytes);
        gs_ledger_release(&region, 0, bytes);
        GS_ADD(really_held, -bytes);
        gs_shares_remove(row);
    }
    return NULL;
}

TEST(the_limit_holds_while_shared_memory_passes_to_importers)
{
    fixture_create(&slice, 1000 * MIB);
    in_threads(churn_and_share);
    CHECK_WITHIN(most_held, 700 * MIB, 1000 * MIB);
    CHECK_WITHIN(slice.usage->gpus[0].peak_bytes, 700 * MIB, 1000 * MIB);
    CHECK_EQUAL(used_after_sweep(), 0);
    fixture_remove(&slice);
}

TEST(a_process_killed_at_any_moment_leaves_nothing)
{
    fixture_create(&slice, 1000 * MIB);
    FOR_SEEDS (100) {
        pid_t child = fork();
        if (child == 0)
            _exit(churn_and_share(NULL) != NULL);
        usleep((unsigned)random_in(0, 5000));
        kill(child, SIGKILL);
        waitpid(child, NULL, 0);
        /* A reader of its /proc files can keep its mappings, and so its slot, a little longer. */
        for (int naps = 0; naps < 5000 && used_after_sweep() + slice.usage->slots[0].taken; naps++)
            usleep(1000);
        CHECK_EQUAL(used_after_sweep(), 0);
    }
    struct gs_region region = attach();
    CHECK(gs_ledger_charge(&region, 0, 1000 * MIB));
    CHECK_WITHIN(slice.usage->slots_used, 1, 2);
    CHECK_WITHIN(slice.usage->shares_used, 0, 2);
    fixture_remove(&slice);
}

TEST(a_stopped_process_with_a_pending_charge_blocks_nobody)
{
    fixture_create(&slice, 1000 * MIB);
    struct gs_region stopped = attach();
    struct gs_region other = attach();
    CHECK(gs_slots_acquire(&stopped));
    stopped.slot->gpus[0].pending_bytes = 600 * MIB;
    CHECK(!gs_ledger_charge(&other, 0, 600 * MIB));
    CHECK(gs_ledger_charge(&other, 0, 400 * MIB));
    CHECK(gs_ledger_charge(&other, 1, 1000 * MIB));
    fixture_remove(&slice);
}

TEST(a_process_that_allocates_alone_still_sees_every_change)
{
    fixture_create(&slice, 1000 * MIB);
    struct gs_region busy = attach();
    struct gs_region other = attach();
    CHECK(gs_slots_acquire(&other));
    CHECK(gs_ledger_charge(&busy, 0, 100 * MIB));
    CHECK(gs_ledger_charge(&other, 0, 500 * MIB));
    CHECK(!gs_ledger_charge(&busy, 0, 401 * MIB));
    gs_ledger_release(&other, 0, 500 * MIB);
    CHECK(gs_ledger_charge(&busy, 0, 401 * MIB));

    /* An import of memory whose owner is gone learns its size only after it has its row. */
    struct gs_share *row = gs_shares_add(&other, GS_SHARE_HELD, 1, 1ULL << 32, 7);
    CHECK(gs_ledger_charge(&busy, 0, 99 * MIB));
    gs_shares_set_size(&other, row, 0, 300 * MIB);
    CHECK(!gs_ledger_charge(&busy, 0, 101 * MIB));

    CHECK(gs_ledger_charge(&other, 1, 900 * MIB));
    CHECK(gs_ledger_charge(&busy, 0, 50 * MIB));
    gs_ledger_note_peak(&busy, 0);
    CHECK_EQUAL(slice.usage->gpus[0].peak_bytes, 950 * MIB);
    CHECK(!gs_ledger_charge(&busy, 1, 101 * MIB));
    slice.limits->gpus[1].memory_bytes = 900 * MIB;
    CHECK(!gs_ledger_charge(&busy, 1, MIB));
    fixture_remove(&slice);
}

TEST(one_process_too_many_is_refused_with_the_reason)
{
    fixture_create(&slice, GS_UNLIMITED);
    struct gs_region region = attach();
    int claimed = 0;
    for (; gs_slots_acquire(&region); region.slot = NULL)
        claimed++;
    CHECK_EQUAL(claimed, GS_MAX_SLOTS);
    CHECK_EQUAL(slice.usage->fault, GS_FAULT_NO_SLOT);
    fixture_remove(&slice);
}
