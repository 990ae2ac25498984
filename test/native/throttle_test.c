/* Properties of the throttle, on the model in model.h. These are simulated results. */
#include "check.h"
#include "model.h"

static struct model_slice *hogs(double cap, uint32_t weight, int count)
{
    struct model_slice *slice = model_slice(cap, weight);
    for (int i = 0; i < count; i++)
        model_process(slice, HOG_MS, 0);
    return slice;
}

static struct model_slice *one_process(double cap, double work_ms, double rest_ms)
{
    struct model_slice *slice = model_slice(cap, 100);
    model_process(slice, work_ms, rest_ms);
    return slice;
}

/* Runs five more seconds, and returns the slice's shown utilization less its real share. */
static double utilization_error(const struct model_slice *slice)
{
    int start = (int)(model.elapsed_ns / GS_SECOND);
    double shown = 0;
    for (int second = 0; second < 5; second++) {
        model_run(1);
        shown += model_utilization(slice) / 5;
    }
    return shown - model_share(slice, start, start + 5);
}

TEST(a_hog_gets_its_cap_from_the_start_and_in_every_steady_second)
{
    FOR_SEEDS (20) {
        model_reset();
        double cap = random_in(10, 95);
        struct model_slice *slice = hogs(cap, 100, 1);
        model.processes[0].short_kernels = random_in(0, 1) < 0.5;
        model_run(10);
        CHECK_WITHIN(model_share(slice, 0, 10), cap - 1.5, cap + 1.5);
        CHECK_WITHIN(model_share(slice, 5, 10), cap - 1, cap + 1);
        for (int second = 5; second < 10; second++)
            CHECK_WITHIN(model_share(slice, second, second + 1), cap - 2, cap + 2);
        CHECK_WITHIN(model_utilization(slice), cap - 2, cap + 2);
    }
}

TEST(no_load_of_any_shape_passes_its_cap)
{
    FOR_SEEDS (40) {
        model_reset();
        double cap = random_in(10, 80);
        struct model_slice *slice = model_slice(cap, 100);
        double scale = random_in(0, 1) < 0.5 ? 5 : 500;
        for (int count = (int)random_in(1, 5); count > 0; count--)
            model_process(slice, random_in(0.1, 1) * scale, random_in(0, 1) * scale)
                ->short_kernels = random_in(0, 1) < 0.5;
        if (random_in(0, 1) < 0.5)
            model_process(random_in(0, 1) < 0.5 ? model_slice(NO_CAP, 100) : NULL,
                          random_in(0.1, 20), random_in(0, 20));
        model_run(30);
        CHECK_WITHIN(model_share(slice, 0, 30), 1, cap + 2);
        CHECK_WITHIN(model_lock_percent(), 0, 10);
    }
}

TEST(a_light_slice_is_never_paused_whatever_its_neighbour_does)
{
    FOR_SEEDS (20) {
        model_reset();
        struct model_slice *light = one_process(30, 1, 11.5);
        double neighbour = random_in(0, 4);
        if (neighbour < 2)
            hogs(neighbour < 1 ? NO_CAP : random_in(20, 70), 100, 1);
        else if (neighbour < 3)
            one_process(NO_CAP, 60, 40);
        model_run(10);
        /* Until a bursty neighbour has measured its own use, some of it may be charged to us. */
        unsigned early_pauses = neighbour >= 2 && neighbour < 3 ? light->pauses : 0;
        CHECK_WITHIN(utilization_error(light), -6, 6);
        CHECK_EQUAL(light->pauses, early_pauses);
    }
}

TEST(idle_slices_are_never_paused_and_cost_a_hog_nothing)
{
    model_reset();
    for (int i = 0; i < 16; i++)
        one_process(3, 0, 0);
    struct model_slice *hog = hogs(NO_CAP, 100, 1);
    model_run(10);
    for (int i = 0; i < 16; i++)
        CHECK_EQUAL(model.slices[i].pauses + model_utilization(&model.slices[i]), 0);
    CHECK_WITHIN(model_share(hog, 0, 10), 99.9, 100);
}

TEST(idle_processes_without_a_cap_spare_the_drivers_lock_and_show_when_they_wake)
{
    FOR_SEEDS (5) {
        model_reset();
        struct model_slice *slice = model_slice(NO_CAP, 100);
        for (int i = 0; i < 32; i++)
            model_process(slice, 0, 0);
        model_run(20);
        CHECK_WITHIN(model_lock_percent(), 0, 1.5);
        model.processes[31].work_ns = HOG_MS * GS_MS;
        model_run(3);
        CHECK_WITHIN(model_utilization(slice), 90, 100);
    }
}

TEST(throttling_stops_when_demand_falls_below_the_cap)
{
    FOR_SEEDS (10) {
        model_reset();
        struct model_slice *slice = one_process(30, 10, 0);
        model_run(4);
        model.processes[0].work_ns = random_in(0, 1) < 0.5 ? 0 : GS_MS;
        model.processes[0].rest_ns = 11.5 * GS_MS;
        model_run(6);
        unsigned pauses = slice->pauses;
        model_run(4);
        CHECK(pauses > 0);
        CHECK_EQUAL(slice->pauses, pauses);
    }
}

TEST(four_slices_of_25_each_get_24)
{
    FOR_SEEDS (10) {
        model_reset();
        for (int i = 0; i < 4; i++)
            hogs(25, 100, 1);
        model_run(10);
        for (int i = 0; i < 4; i++)
            CHECK_WITHIN(model_share(&model.slices[i], 5, 10), 24, 25.5);
    }
}

TEST(many_processes_share_one_cap_and_spare_the_drivers_lock)
{
    FOR_SEEDS (10) {
        model_reset();
        struct model_slice *slice = hogs(40, 100, (int)random_in(2, 33));
        bool short_kernels = random_in(0, 1) < 0.5;
        for (int i = 0; i < model.process_count; i++)
            model.processes[i].short_kernels = short_kernels;
        model_run(24);
        CHECK_WITHIN(model_share(slice, 5, 24) / AFTER_SWITCHING, 38, 42);
        CHECK_WITHIN(model_lock_percent(), 0, 10);
    }
}

/* Starts busy processes under a cap of 40. Returns their seconds of work beyond it after 8 s. */
static double excess_at_start(int processes, bool short_kernels)
{
    model_reset();
    struct model_slice *slice = hogs(40, 100, processes);
    for (int i = 0; i < processes; i++)
        model.processes[i].short_kernels = short_kernels;
    model_run(8);
    return (model_share(slice, 0, 8) / AFTER_SWITCHING - 40) / 100 * 8;
}

/*
 * These are the figures under "Many processes starting at once" in docs/compute.md. Short kernels
 * are never preempted, so the meter has only random samples of them, and fewer of each process the
 * more processes there are.
 */
TEST(processes_that_start_together_pass_their_cap_by_no_more_than_is_documented)
{
    static const struct {
        int fewest, most;
        double long_kernels, short_kernels_mean, short_kernels_worst;
    } limits[] = {
        {2, 4, 0.25, 0.1, 0.5},
        {5, 8, 0.25, 0.1, 0.8},
        {9, 16, 0.3, 0.2, 1.7},
        {17, 32, 0.4, 0.3, 2.3},
    };
    for (size_t row = 0; row < GS_COUNT(limits); row++) {
        double sum = 0;
        int runs = 0;
        FOR_SEEDS (1)
            for (int count = limits[row].fewest; count <= limits[row].most; count++)
                CHECK_WITHIN(excess_at_start(count, false), -0.25, limits[row].long_kernels);
        FOR_SEEDS (8) {
            for (int count = limits[row].fewest; count <= limits[row].most; count++, runs++) {
                double excess = excess_at_start(count, true);
                CHECK_WITHIN(excess, -0.25, limits[row].short_kernels_worst);
                sum += excess;
            }
        }
        CHECK_WITHIN(sum / runs, -0.1, limits[row].short_kernels_mean);
    }
}

TEST(a_cap_is_reached_beside_an_uncapped_hog)
{
    FOR_SEEDS (10) {
        model_reset();
        struct model_slice *capped = hogs(30, 100, 1);
        model_process(random_in(0, 1) < 0.5 ? model_slice(NO_CAP, 100) : NULL, HOG_MS, 0);
        model_run(12);
        CHECK_WITHIN(model_share(capped, 4, 12), 24, 30.5);
    }
}

TEST(weights_divide_the_gpu_however_many_processes_there_are)
{
    FOR_SEEDS (15) {
        model_reset();
        uint32_t weight = (uint32_t)random_in(100, 400);
        struct model_slice *light = hogs(NO_CAP, 100, (int)random_in(1, 9));
        struct model_slice *heavy = hogs(NO_CAP, weight, (int)random_in(1, 5));
        model_run(12);
        double light_share = model_share(light, 4, 12);
        double heavy_share = model_share(heavy, 4, 12);
        CHECK_WITHIN(100 * light_share / (light_share + heavy_share) - 1e4 / (100 + weight), -3, 3);
        CHECK_WITHIN(utilization_error(light), -5, 5);
        CHECK_WITHIN(utilization_error(heavy), -5, 5);
        CHECK_EQUAL(light->pauses + heavy->pauses, 0);
        CHECK_WITHIN(model_lock_percent(), 0, 10);
    }
}

TEST(weights_hold_for_programs_that_keep_waiting_for_their_work)
{
    FOR_SEEDS (20) {
        model_reset();
        double batch_ms = random_in(7, 30);
        struct model_slice *light = one_process(NO_CAP, batch_ms, 0.15);
        for (int more = random_in(0, 1) < 0.5 ? 2 : 0; more > 0; more--)
            model_process(light, batch_ms, 0.15);
        struct model_slice *heavy = model_slice(NO_CAP, 300);
        model_process(heavy, batch_ms, 0.15);
        model_run(12);
        double light_share = model_share(light, 2, 12);
        CHECK_WITHIN(100 * light_share / (light_share + model_share(heavy, 2, 12)), 22, 28);
        CHECK_WITHIN(utilization_error(light), -6, 6);
        CHECK_WITHIN(utilization_error(heavy), -6, 6);
    }
}

TEST(processes_alone_on_the_gpu_keep_the_default_time_slice)
{
    FOR_SEEDS (10) {
        model_reset();
        struct model_slice *slice = hogs(NO_CAP, 100, (int)random_in(2, 12));
        model_run(10);
        CHECK_WITHIN(model_share(slice, 3, 10) / AFTER_SWITCHING, 99, 101);
    }
}

TEST(nothing_leaves_a_process_paused)
{
    FOR_SEEDS (30) {
        model_reset();
        double cap = random_in(10, 60);
        struct model_slice *slice = one_process(cap, random_in(1, 300), 0);
        struct model_process *process = &model.processes[0];
        model.failure_chance = random_in(0, 0.3);
        model.no_measurements = random_in(0, 1) < 0.3;
        process->cpu_quota_ns = random_in(0, 1) < 0.5 ? (uint64_t)random_in(5e6, 5e7) : 0;
        for (int event = 0; event < 5; event++) {
            model_run(1);
            double what = random_in(0, 3);
            if (what < 1)
                process->stopped_until = model.elapsed_ns + (uint64_t)random_in(0, 9e8);
            else if (what < 2)
                model.clock_offset += (uint64_t)(int64_t)random_in(-1e13, 1e13);
            else
                for (size_t at = 0; at < sizeof(struct gs_budget); at++)
                    ((uint8_t *)slice->usage->gpus[0].throttle)[at] = (uint8_t)random_in(0, 256);
        }
        model.failure_chance = 0;
        model_run(25);
        CHECK_WITHIN(process->longest_pause_ns, 0, 1300 * GS_MS);
        CHECK_WITHIN(model_share(slice, 10, 30), process->cpu_quota_ns ? 0.5 : cap - 5, cap + 3);
    }
}

TEST(a_changed_cap_applies_and_removing_it_stops_throttling)
{
    model_reset();
    struct model_slice *slice = hogs(30, 100, 1);
    model_run(3);
    model_set_cap(slice, 70);
    model_run(2);
    model_set_cap(slice, NO_CAP);
    model_run(1);
    CHECK_WITHIN(model_share(slice, 3, 5), 68, 71);
    CHECK_WITHIN(model_share(slice, 5, 6), 94, 100);
}

/* A running container keeps its limiter over an upgrade, so these offsets must never change. */
TEST(presence_locks_have_the_offsets_of_format_1)
{
    model_reset();
    hogs(30, 10, 1);
    model_run(5);
    CHECK_EQUAL(model.lock_count, 6);
    CHECK(model_locks_at(0));                       /* the first throttled process */
    CHECK(model_locks_at(4096));                    /* the first metered process */
    CHECK(model_locks_at(0x11b4f602000001));        /* slice 1 is busy and throttled */
    CHECK(model_locks_at(0x11b4f611000000));        /* it requires a shift of 1 */
    CHECK(model_locks_at(0x11b4f635000000));        /* and allows one of 10 - 5 */
    CHECK(model_locks_at(0x4369ec0000020000 + 30)); /* its slot 0 is at least 30% busy */
}
