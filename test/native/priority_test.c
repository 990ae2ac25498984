/* Properties of priority, on the model in model.h. These are simulated results. */
#include "check.h"
#include "model.h"

static struct model_process *add(enum gs_priority priority, double work_ms, double rest_ms)
{
    struct model_slice *slice = model_slice(NO_CAP, 100);
    if (priority != GS_PRIORITY_NORMAL)
        model_set_priority(slice, priority);
    return model_process(slice, work_ms, rest_ms);
}

/* The model's work comes in ticks of 0.05 ms. */
static double whole_ticks(double ms)
{
    return (int)(ms * 20) / 20.0 - 1e-6;
}

static struct model_process *add_service(double token_ms)
{
    struct model_process *service = add(GS_PRIORITY_HIGH, whole_ticks(token_ms - 0.05), 0.05);
    service->makes_replies = service->even_rests = true;
    service->next_work_at = GS_SECOND; /* until the others are seen to be busy */
    return service;
}

/* A stream of tokens that never ends. */
static struct model_process *add_stream(enum gs_priority priority)
{
    return add(priority, 1, 0.05);
}

static void add_hogs(enum gs_priority priority, int count)
{
    for (int i = 0; i < count; i++)
        add(priority, HOG_MS, 0);
}

static double share_of_slices(int first, int from_second, int to_second)
{
    double share = 0;
    for (int i = first; i < model.slice_count; i++)
        share += model_share(&model.slices[i], from_second, to_second);
    return share;
}

TEST(replies_keep_their_speed_and_training_gets_the_time_between_them)
{
    FOR_SEEDS (12) {
        model_reset();
        struct model_process *service = add_service(random_in(1, 2.05));
        int jobs = random_in(0, 1) < 0.5 ? 1 : 4;
        add_hogs(GS_PRIORITY_NORMAL, jobs);
        model_run(16);
        CHECK_WITHIN(model_latency(service, 0.5), 0.99, 1.05);
        CHECK_WITHIN(model_latency(service, 0.99), 0.99, jobs == 1 ? 1.10 : 1.15);
        double left =
            (100 - model_share(service->slice, 1, 16)) * (jobs == 1 ? 1 : AFTER_SWITCHING);
        CHECK_WITHIN(share_of_slices(1, 1, 16) / left, 0.85, 1.01);
        CHECK_WITHIN(model_lock_percent(), 0, 10);
    }
}

/* Runs until the service has made one reply, and gives its time as a ratio to the time alone. */
static double time_reply(struct model_process *service, int tokens)
{
    service->makes_replies = service->even_rests = true;
    service->batches_left = tokens;
    service->next_work_at = service->reply_began_at = model.elapsed_ns;
    service->reply_alone_ns = tokens * (service->work_ns + service->rest_ns);
    service->latencies.count = 0;
    while (service->latencies.count == 0)
        model_run(0.001);
    service->next_work_at = UINT64_MAX;
    return service->latencies.ratios[0];
}

TEST(a_reply_is_protected_half_a_second_after_training_starts_or_the_class_changes)
{
    FOR_SEEDS (40) {
        model_reset();
        struct model_process *service = add(GS_PRIORITY_NORMAL, whole_ticks(1.5), 0.05);
        struct model_process *batch = add(GS_PRIORITY_NORMAL, HOG_MS, 0);
        service->next_work_at = batch->next_work_at = UINT64_MAX;
        bool class_first = random_in(0, 1) < 0.75;
        for (int change = 0; change < 2; change++) {
            model_run(random_in(0, 2));
            if (class_first == (change == 0))
                model_set_priority(service->slice, GS_PRIORITY_HIGH);
            else
                batch->next_work_at = 0;
            model_run(0.5);
        }
        model_run(random_in(0, 0.5));
        CHECK_WITHIN(time_reply(service, 50), 0.99, 1.10);
    }
}

TEST(a_job_that_had_the_gpu_to_itself_stays_paused_through_a_long_reply)
{
    FOR_SEEDS (20) {
        model_reset();
        struct model_process *service = add_stream(GS_PRIORITY_HIGH);
        service->next_work_at = 4 * GS_SECOND;
        struct model_process *batch = add(GS_PRIORITY_NORMAL, HOG_MS, 0);
        model_run(5.85);
        CHECK(batch->paused);
        CHECK_WITHIN(model_share(batch->slice, 5, 6), 0, 0);
    }
}

TEST(a_reply_soon_after_isolated_requests_is_protected)
{
    FOR_SEEDS (10) {
        model_reset();
        struct model_process *service = add(GS_PRIORITY_HIGH, whole_ticks(1), random_in(2, 20));
        add_hogs(GS_PRIORITY_NORMAL, 1);
        model_run(random_in(2, 4));
        while (service->backlog_ns > 0)
            model_run(0.0001);
        service->next_work_at = UINT64_MAX;
        model_run(random_in(0.06, 0.5));
        service->rest_ns = 0.05 * GS_MS;
        CHECK_WITHIN(time_reply(service, 50), 0.99, 1.10);
    }
}

TEST(replies_keep_their_speed_when_threads_are_sometimes_late)
{
    FOR_SEEDS (8) {
        model_reset();
        model.late_limiters = model.late_workloads = (struct model_lateness){0.01, 5};
        struct model_process *service = add_service(1.5);
        if (random_in(0, 1) < 0.5) { /* an eager decoder: little work, and long gaps on the CPU */
            service->work_ns = whole_ticks(0.1) * GS_MS;
            service->rest_ns = 0.9 * GS_MS;
        }
        add_hogs(GS_PRIORITY_NORMAL, 1);
        model_run(12);
        CHECK_WITHIN(model_latency(service, 0.5), 0.95, 1.05);
        CHECK_WITHIN(model_latency(service, 0.99), 0.95, 1.20); /* the slowest of about ten */
    }
}

TEST(a_late_poll_does_not_end_a_burst)
{
    FOR_SEEDS (10) {
        model_reset();
        struct model_process *service = add(GS_PRIORITY_HIGH, whole_ticks(1), 3);
        service->even_rests = true;
        struct model_process *batch = add(GS_PRIORITY_NORMAL, HOG_MS, 0);
        model_run(random_in(3, 5)); /* isolated requests, after which holds are put off */
        service->work_ns = whole_ticks(0.1) * GS_MS;
        service->rest_ns = 0.3 * GS_MS;
        model.late_limiters = (struct model_lateness){0.5, 4};
        unsigned pauses = batch->slice->pauses;
        model_run(0.04);
        CHECK(batch->paused || batch->slice->pauses > pauses);
    }
}

/* The doctor's proof relies on this: see hook/doctor/steady-time.ts. */
TEST(a_burst_of_25_ms_pauses_the_lower_class_whatever_came_before)
{
    FOR_SEEDS (20) {
        model_reset();
        struct model_process *stream = add(GS_PRIORITY_NORMAL, whole_ticks(0.05), 0.85);
        stream->even_rests = true;
        struct model_process *low = add(GS_PRIORITY_LOW, HOG_MS, 0);
        model.late_workloads = (struct model_lateness){random_in(0.05, 0.5), random_in(3, 20)};
        model_run(random_in(1, 1.8)); /* before the longest pause, of 1.9 s, ends */
        model.late_workloads.chance = 0;
        model_run((double)gs_excess(stream->next_work_at, model.elapsed_ns) / GS_SECOND + 0.025);
        CHECK(low->paused);
    }
}

TEST(the_time_yielded_is_the_time_of_the_replies)
{
    model_reset();
    struct model_process *service = add_service(1.5);
    struct model_slice *batch = add(GS_PRIORITY_NORMAL, HOG_MS, 0)->slice;
    model_process(batch, HOG_MS, 0);
    model_run(10);
    double yielded = 100 * (double)batch->usage->gpus[0].yielded_ns / (double)model.elapsed_ns;
    CHECK_WITHIN(yielded - model_share(service->slice, 0, 10), -1, 3);
    CHECK_EQUAL(batch->usage->gpus[0].throttled_ns, 0);
    CHECK_EQUAL(service->slice->usage->gpus[0].yielded_ns, 0);
}

TEST(isolated_requests_wait_for_one_context_switch_and_starve_nobody)
{
    FOR_SEEDS (10) {
        model_reset();
        struct model_process *service =
            add(GS_PRIORITY_HIGH, 1, random_in(0, 1) < 0.5 ? 2 : random_in(2, 40));
        service->even_rests = random_in(0, 1) < 0.5;
        struct model_process *batch = add(GS_PRIORITY_NORMAL, HOG_MS, 0);
        model_run(10);
        CHECK_WITHIN(model_latency(service, 0.5), 1, 1.35);
        CHECK_WITHIN(model_share(batch->slice, 1, 10), 40, 100);
    }
}

/* A model server works for too short a time to be noticed, and so to be paused. */
TEST(a_lower_process_that_starts_to_work_has_a_short_time_slice_from_the_first_moment)
{
    FOR_SEEDS (16) {
        model_reset();
        struct model_process *service = add(GS_PRIORITY_HIGH, 1, 4);
        struct model_process *server =
            add(GS_PRIORITY_NORMAL, whole_ticks(random_in(50, 400)), random_in(2000, 6000));
        server->next_work_at = (uint64_t)random_in(2e9, 5e9);
        add_hogs(GS_PRIORITY_LOW, random_in(0, 1) < 0.5);
        model_run(2);
        service->latencies.count = 0;
        model_run(14);
        CHECK(model_share(server->slice, 2, 16) > 0);
        /* A request waits one time slice for each other process. It waits two for the server if the
         * hog is paused during its own. */
        CHECK_WITHIN(model_latency(service, 0.999), 1, 2.4);
        CHECK_WITHIN(model_latency(service, 0.9999), 1, 3.1);
    }
}

TEST(a_frozen_service_shortens_the_time_slice_of_a_job_that_starts_for_3_s_only)
{
    model_reset();
    struct model_process *service = add_stream(GS_PRIORITY_HIGH);
    struct model_process *batch = add(GS_PRIORITY_NORMAL, HOG_MS, 0);
    batch->next_work_at = 4 * GS_SECOND;
    model_run(2);
    service->stopped_until = UINT64_MAX;
    model_run(2);
    CHECK_EQUAL(batch->timeslice_us, 512);
    model_run(4);
    CHECK_WITHIN(batch->timeslice_us, GS_DEFAULT_TIMESLICE_US, 2 * GS_DEFAULT_TIMESLICE_US);
    CHECK_WITHIN(model_share(batch->slice, 4, 8), 99, 100.1);
}

TEST(the_hold_time_grows_to_cover_long_tokens_but_not_long_rests)
{
    FOR_SEEDS (10) {
        double work_ms = whole_ticks(random_in(3, 12));
        model_reset();
        struct model_process *service = add_service(work_ms);
        add_hogs(GS_PRIORITY_NORMAL, 4);
        model_run(30);
        CHECK_WITHIN(model_latency(service, 0.5), 0.99, 1.15);

        model_reset();
        service = add(GS_PRIORITY_HIGH, work_ms, 2 * work_ms);
        add_hogs(GS_PRIORITY_NORMAL, 1);
        model_run(15);
        CHECK_WITHIN(share_of_slices(1, 1, 15) / (100 - model_share(service->slice, 1, 15)), 0.8,
                     1);
    }
}

TEST(a_learned_hold_time_is_dropped_when_the_load_changes)
{
    FOR_SEEDS (5) {
        model_reset();
        struct model_process *service = add(GS_PRIORITY_HIGH, 8, 0.05);
        struct model_process *batch = add(GS_PRIORITY_NORMAL, HOG_MS, 0);
        model_run(3);
        CHECK_WITHIN(model_share(batch->slice, 2, 3), 0, 1);
        service->work_ns = GS_MS;
        service->rest_ns = 2 * GS_MS;
        service->even_rests = true;
        model_run(1);
        CHECK_WITHIN(model_share(batch->slice, 3, 4), 40, 100);
    }
}

TEST(a_busy_job_keeps_97_percent_beside_a_lower_one_which_is_not_starved)
{
    FOR_SEEDS (16) {
        model_reset();
        double batch_ms =
            whole_ticks(random_in(0, 1) < 0.5 ? random_in(1, 20) : random_in(20, 4000));
        struct model_process *job = add(GS_PRIORITY_NORMAL, batch_ms, 0.05);
        job->even_rests = true;
        struct model_process *low = add(GS_PRIORITY_LOW, HOG_MS, 0);
        model_run(14);
        CHECK_WITHIN(model_share(job->slice, 2, 14) * (batch_ms + 0.05) / batch_ms, 97, 100.1);
        CHECK_WITHIN(low->longest_pause_ns, 0, 2 * GS_SECOND);
        for (int second = 2; second + 3 <= 14; second++)
            CHECK(model_share(low->slice, second, second + 3) > 0);
    }
}

TEST(a_service_that_stops_releases_the_others_at_once)
{
    FOR_SEEDS (10) {
        model_reset();
        struct model_process *service = add_stream(GS_PRIORITY_HIGH);
        struct model_process *batch = add(GS_PRIORITY_NORMAL, HOG_MS, 0);
        model_run(random_in(1, 5));
        for (int tries = 0; !batch->paused && tries < 100; tries++)
            model_run(0.01);
        CHECK(batch->paused);
        service->stopped_until = UINT64_MAX;
        model_run(0.012);
        CHECK(!batch->paused);
        unsigned pauses = batch->slice->pauses;
        model_run(4);
        CHECK_EQUAL(batch->slice->pauses, pauses);
        CHECK_WITHIN(batch->timeslice_us, GS_DEFAULT_TIMESLICE_US, 2 * GS_DEFAULT_TIMESLICE_US);
    }
}

TEST(each_class_yields_to_all_above_it_and_to_none_beside_it)
{
    FOR_SEEDS (5) {
        model_reset();
        struct model_process *first = add_service(1.5);
        struct model_process *second = add_service(1.2);
        struct model_process *normal = add_stream(GS_PRIORITY_NORMAL);
        struct model_process *low = add(GS_PRIORITY_LOW, HOG_MS, 0);
        model_run(12);
        CHECK_EQUAL(first->slice->pauses + second->slice->pauses, 0);
        CHECK_WITHIN(model_share(first->slice, 1, 12), 22, 45);
        CHECK_WITHIN(model_share(normal->slice, 1, 12), 20, 65);
        CHECK_WITHIN(model_share(low->slice, 1, 12), 0, 3);
    }
}

TEST(weights_divide_the_time_within_a_class)
{
    FOR_SEEDS (8) {
        bool among_lower = random_in(0, 1) < 0.5;
        model_reset();
        struct model_slice *light = model_slice(NO_CAP, 100);
        struct model_slice *heavy = model_slice(NO_CAP, 300);
        model_process(light, HOG_MS, 0);
        model_process(heavy, HOG_MS, 0);
        if (!among_lower)
            add_hogs(GS_PRIORITY_LOW, 1);
        else if (random_in(0, 1) < 0.5)
            add_service(1.5);
        else
            add(GS_PRIORITY_HIGH, 1, 6);
        model_run(12);
        double light_share = model_share(light, 2, 12);
        CHECK_WITHIN(100 * light_share / (light_share + model_share(heavy, 2, 12)), 21, 29);
    }
}

TEST(caps_hold_in_every_class)
{
    FOR_SEEDS (24) {
        model_reset();
        double cap = random_in(10, 60);
        double kind = random_in(0, 3);
        struct model_process *higher = kind < 1   ? add_service(random_in(1, 4))
                                       : kind < 2 ? add_stream(GS_PRIORITY_HIGH)
                                                  : add(GS_PRIORITY_HIGH, 1, random_in(2, 20));
        struct model_process *lower = add(GS_PRIORITY_NORMAL, HOG_MS, 0);
        lower->short_kernels = random_in(0, 1) < 0.5;
        struct model_slice *capped = (random_in(0, 1) < 0.5 ? higher : lower)->slice;
        model_set_cap(capped, cap);
        model_run(20);
        CHECK_WITHIN(model_share(capped, 0, 20), 0.1, cap + 2);
        CHECK_WITHIN(model_lock_percent(), 0, 10);
        if (capped == higher->slice) /* it sends no wakes while its cap has it paused */
            CHECK_WITHIN(model_share(lower->slice, 2, 20), 0.6 * (100 - cap), 100);
    }
}

TEST(many_lower_processes_spare_the_drivers_lock_whatever_the_bursts)
{
    FOR_SEEDS (8) {
        model_reset();
        add_service(random_in(0.3, 1));
        add_hogs(GS_PRIORITY_LOW, (int)random_in(8, 33));
        if (random_in(0, 1) < 0.5)
            model_set_cap(&model.slices[1], 2);
        model_run(16);
        CHECK_WITHIN(model_lock_percent(), 0, 10);
    }
}

TEST(nobody_polls_or_pauses_without_a_busy_lower_class)
{
    FOR_SEEDS (4) {
        model_reset();
        add_stream(GS_PRIORITY_HIGH);
        add_stream(GS_PRIORITY_HIGH);
        struct model_process *idle = add(GS_PRIORITY_LOW, 0, 0);
        model_run(5);
        CHECK_EQUAL(model.polls + idle->slice->pauses, 0);
    }
    model_reset();
    add_stream(GS_PRIORITY_NORMAL);
    add_hogs(GS_PRIORITY_NORMAL, 1);
    model_run(5);
    for (int i = 0; i < 2; i++)
        CHECK(!model.processes[i].throttle.watches[0].started);
}

TEST(an_idle_service_costs_training_nothing)
{
    model_reset();
    add(GS_PRIORITY_HIGH, 0, 0);
    struct model_process *batch = add(GS_PRIORITY_NORMAL, HOG_MS, 0);
    model_run(10);
    CHECK_EQUAL(batch->slice->pauses, 0);
    CHECK_EQUAL(batch->timeslice_us, GS_DEFAULT_TIMESLICE_US);
    CHECK_WITHIN(model.polls / 10.0 / MODEL_CHANNELS, 1, 500);
}

TEST(a_changed_priority_applies_to_running_processes)
{
    model_reset();
    struct model_slice *first = add_stream(GS_PRIORITY_HIGH)->slice;
    struct model_slice *second = add_stream(GS_PRIORITY_NORMAL)->slice;
    model_run(3);
    model_set_priority(first, GS_PRIORITY_LOW);
    model_run(4);
    model_set_priority(first, GS_PRIORITY_NORMAL);
    model_run(3);
    CHECK_WITHIN(model_share(first, 1, 3), 90, 100);
    CHECK_WITHIN(model_share(second, 4, 7), 90, 100);
    CHECK_WITHIN(model_share(first, 8, 10) - model_share(second, 8, 10), -3, 3);
}

TEST(nothing_keeps_a_process_paused_for_more_than_2_s_or_leaves_it_paused)
{
    FOR_SEEDS (30) {
        model_reset();
        struct model_process *first = add_stream(GS_PRIORITY_HIGH);
        struct model_process *second = add_service(random_in(0.5, 3));
        struct model_process *batch = add(GS_PRIORITY_LOW, random_in(1, 300), 0);
        model.failure_chance = random_in(0, 1) < 0.5 ? random_in(0, 0.3) : 0;
        model.no_measurements = random_in(0, 1) < 0.3;
        first->cpu_quota_ns = random_in(0, 1) < 0.3 ? (uint64_t)random_in(5e6, 5e7) : 0;
        for (int event = 0; event < 6; event++) {
            model_run(random_in(0.2, 2.5));
            double what = random_in(0, 3);
            if (what < 1)
                model.processes[(int)random_in(0, 3)].stopped_until =
                    model.elapsed_ns + (uint64_t)random_in(0, 2e9);
            else if (what < 2)
                model.clock_offset += (uint64_t)(int64_t)random_in(-1e13, 1e13);
            else
                model.clock_offset += (uint64_t)(int64_t)random_in(-1e9, 1e9);
        }
        model.failure_chance = 0;
        first->stopped_until = second->stopped_until = UINT64_MAX;
        model_run(2.1);
        CHECK(!batch->paused);
        CHECK_WITHIN(batch->longest_pause_ns, 0, 2 * GS_SECOND);
    }
}

/* A running container keeps its limiter over an upgrade, so these must never change. */
TEST(the_locks_and_the_futex_are_those_of_format_1)
{
    model_reset();
    add_hogs(GS_PRIORITY_LOW, 1);
    model_run(1);
    CHECK_EQUAL(model_locks_at(0x11b4f640000000), 1); /* a priority is set */
    CHECK_EQUAL(model_locks_at(0x11b4f641000001), 1); /* slice 1 is low, and busy */
    const struct model_process *process = &model.processes[0];
    CHECK(process->priority_thread.futex == process->throttle.watches[0].task.page + 0xf6);
    CHECK_EQUAL(process->priority_thread.futex_bits, 1 << 26);
}
