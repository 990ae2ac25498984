/* Swap's tables and its gate, with no driver. test/swap runs whole moves on the simulated one. */
#include "check.h"
#include "fixture.h"
#include "limiter/rm/process.h"
#include "limiter/swap/choose.h"
#include "limiter/swap/gate.h"
#include "limiter/swap/mappings.h"
#include "shm/swap_ledger.h"

#include <pthread.h>
#include <sched.h>
#include <string.h>

#define PAGES 400
#define OBJECTS 12
#define RANGE_PAGES 50

static struct fixture slice;
static struct gs_swap_device device;

static void set_up(uint64_t allowance_bytes)
{
    fixture_create(&slice, 1024 * MIB);
    fixture_add_swap(&slice, allowance_bytes);
    gs_slice = fixture_attach(&slice);
    CHECK(gs_slots_acquire(&gs_slice));
    gs_swap_memory_after_fork();
    gs_swap_mappings_after_fork();
}

/* What is mapped at one address. */
struct page {
    struct gs_swap_memory *memory;
    uint64_t offset;
};

static void expect_mappings(struct gs_swap_memory **objects, const struct page *plain)
{
    struct page found[PAGES] = {0};
    for (int i = 0; i < OBJECTS; i++)
        for (struct gs_uvm_mapping at = {0};
             gs_swap_mappings_next(objects[i], at.base + at.length, &at);)
            for (uint64_t k = 0; k < at.length; k++) {
                CHECK(!found[at.base + k].memory);
                found[at.base + k] = (struct page){objects[i], at.offset + k};
            }
    CHECK(memcmp(found, plain, sizeof found) == 0);
}

TEST(mappings_equal_a_page_table)
{
    FOR_SEEDS (5) {
        set_up(0);
        struct gs_swap_memory *objects[OBJECTS];
        struct page plain[PAGES] = {0};
        for (int i = 0; i < OBJECTS; i++)
            objects[i] = gs_swap_memory_add(&device, MIB);
        for (int step = 0; step < 2000; step++) {
            struct gs_swap_memory *memory = objects[(int)random_in(0, OBJECTS)];
            struct gs_uvm_mapping new = {.base = (uint64_t)random_in(0, PAGES - 40),
                                         .length = (uint64_t)random_in(1, 40),
                                         .offset = (uint64_t)random_in(0, 1000)};
            double action = random_in(0, 1);
            CHECK(gs_swap_mappings_reserve(0) && gs_swap_mappings_reserve_range());
            if (action < 0.03) {
                gs_swap_mappings_forget(memory);
                for (int at = 0; at < PAGES; at++)
                    plain[at] = plain[at].memory == memory ? (struct page){0} : plain[at];
            } else if (action < 0.06) {
                uint64_t base = new.base / RANGE_PAGES *RANGE_PAGES;
                gs_swap_mappings_add_range(base, RANGE_PAGES);
                gs_swap_mappings_free_range(base + 1); /* no range starts there */
                expect_mappings(objects, plain);
                gs_swap_mappings_free_range(base);
                memset(&plain[base], 0, RANGE_PAGES * sizeof *plain);
            } else {
                gs_swap_mappings_erase(0, new.base, new.length);
                gs_swap_mappings_erase(1, 0, PAGES); /* another GPU */
                if (action < 0.8)
                    gs_swap_mappings_add(memory, &new);
                for (uint64_t k = 0; k < new.length; k++)
                    plain[new.base + k] =
                        action < 0.8 ? (struct page){memory, new.offset + k} : (struct page){0};
            }
            expect_mappings(objects, plain);
        }
        fixture_remove(&slice);
    }
}

TEST(a_move_takes_enough_and_nothing_that_it_could_do_without)
{
    FOR_SEEDS (300) {
        set_up(0);
        uint64_t movable = 0;
        for (int i = 0; i < OBJECTS; i++) {
            struct gs_swap_memory *memory =
                gs_swap_memory_add(&device, (uint64_t)random_in(1, i % 3 ? 10 : 500));
            memory->eligible = memory->mapped = true;
            memory->must_stay = random_in(0, 1) < 0.2;
            memory->pages.at = random_in(0, 1) < 0.5 ? memory : NULL;
            movable += memory->must_stay ? 0 : memory->bytes;
        }
        uint64_t needed = (uint64_t)random_in(0, 1000);
        gs_choose_to_move_out(0, needed);
        uint64_t chosen = 0;
        GS_EACH_MEMORY (memory)
            chosen += memory->chosen ? memory->bytes : 0;
        CHECK(chosen >= gs_min(needed, movable));
        GS_EACH_MEMORY (memory)
            CHECK(!memory->chosen || (!memory->must_stay && chosen - memory->bytes < needed));
        fixture_remove(&slice);
    }
}

TEST(processes_share_the_allowance_and_a_suspended_slice_has_none)
{
    set_up(100 * MIB);
    struct gs_region sibling = fixture_attach(&slice);
    CHECK(gs_slots_acquire(&sibling));
    gs_swap_ledger_own(&sibling)->gpus[0].resident_bytes = 60 * MIB;

    struct gs_swap_memory *fits = gs_swap_memory_add(&device, 40 * MIB);
    struct gs_swap_memory *too_much = gs_swap_memory_add(&device, MIB);
    CHECK(gs_swap_memory_claim_room(fits));
    CHECK(!gs_swap_memory_claim_room(too_much));
    CHECK_EQUAL(gs_swap_ledger_sum(&gs_slice, 0).resident_bytes, 100 * MIB);

    gs_swap_memory_mark_freed(fits);
    slice.limits->flags |= GS_SUSPENDED;
    CHECK(!gs_swap_memory_claim_room(too_much));
    slice.limits->flags &= ~GS_SUSPENDED;
    CHECK(gs_swap_memory_claim_room(too_much));
    CHECK_EQUAL(gs_swap_ledger_sum(&gs_slice, 0).resident_bytes, 61 * MIB);
    fixture_remove(&slice);
}

static int threads_inside;
static bool finished;

static void *make_calls(void *count)
{
    while (!GS_LOAD(finished)) {
        gs_gate_enter();
        GS_ADD(threads_inside, 1);
        gs_gate_enter(); /* as a hook would, even if the gate has begun to close */
        gs_gate_leave();
        GS_ADD(threads_inside, -1);
        gs_gate_leave();
        GS_ADD(*(int *)count, 1);
        sched_yield();
    }
    return NULL;
}

TEST(no_call_is_in_progress_while_the_gate_is_closed)
{
    pthread_t threads[3];
    int calls = 0;
    for (size_t i = 0; i < GS_COUNT(threads); i++)
        pthread_create(&threads[i], NULL, make_calls, &calls);
    for (int round = 0; round < 500; round++) {
        for (int before = GS_LOAD(calls); GS_LOAD(calls) == before;)
            sched_yield();
        gs_gate_close();
        sched_yield();
        CHECK_EQUAL(GS_LOAD(threads_inside), 0);
        gs_gate_open();
    }
    GS_STORE(finished, true);
    for (size_t i = 0; i < GS_COUNT(threads); i++)
        pthread_join(threads[i], NULL);
}
