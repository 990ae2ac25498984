/* The limiter's range set and object table, each compared with a plain array. */
#include "check.h"
#include "limiter/memory/ranges.h"
#include "limiter/rm/objects.h"

#include <string.h>

#define ADDRESSES 2000
#define HANDLES 3000

TEST(ranges_are_a_set_of_addresses)
{
    FOR_SEEDS (5) {
        struct gs_ranges set = {0};
        bool plain[ADDRESSES] = {0};
        uint64_t total = 0;
        for (int step = 0; step < 5000; step++) {
            uint64_t start = (uint64_t)random_in(1, ADDRESSES - 50);
            uint64_t length = (uint64_t)random_in(1, step % 50 ? 4 : 50);
            bool add = random_in(0, 1) < 0.6;
            uint64_t overlap = 0;
            for (uint64_t at = start; at < start + length; at++)
                overlap += plain[at];
            CHECK_EQUAL(gs_ranges_overlap(&set, start, length), overlap);
            struct gs_range asked = {start, start + length};
            CHECK((gs_range_bytes(gs_ranges_first_inside(&set, asked)) > 0) == (overlap > 0));
            CHECK((gs_range_bytes(gs_ranges_first_outside(&set, asked)) > 0) == (overlap < length));
            if (add && gs_ranges_reserve(&set))
                gs_ranges_add(&set, start, length);
            else
                gs_ranges_remove(&set, start, length);
            memset(plain + start, add, length);
            total += add * length - overlap;
            CHECK_EQUAL(set.bytes, total);
        }
    }
}

static uint32_t parents[HANDLES]; /* 0: no such object */

static void note_removal(struct gs_object *object)
{
    CHECK(parents[parents[gs_handle_of(object)]] != 0);
    parents[gs_handle_of(object)] = 0;
}

TEST(freeing_an_object_frees_all_below_it_and_nothing_else)
{
    FOR_SEEDS (3) {
        parents[1] = 1;
        CHECK(gs_objects_add(1, 1, 1, 0));
        for (int step = 0; step < 40000; step++) {
            uint32_t handle = (uint32_t)random_in(2, HANDLES);
            uint32_t parent = step % 4 ? (uint32_t)random_in(1, HANDLES) : 1;
            struct gs_object *object = gs_objects_find(1, handle);
            CHECK_EQUAL(object != NULL, parents[handle] != 0);
            CHECK(!object || parents[parents[handle]] != 0);
            if (object && step % 7 == 0)
                gs_objects_remove(object, note_removal);
            else if (!object && gs_objects_add(1, parent, handle, 0))
                parents[handle] = parent;
        }
        gs_objects_remove(gs_objects_find(1, 1), note_removal);
        for (int handle = 0; handle < HANDLES; handle++)
            CHECK_EQUAL(parents[handle], 0);
    }
}
