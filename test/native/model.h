/*
 * A GPU and its driver on a virtual clock, with the compute policy running in each process.
 * Contexts with work take turns; a switch and each driver call cost what they did on an H200.
 */
#ifndef MODEL_H
#define MODEL_H

#include "limiter/throttle/policy/policy.h"
#include "limiter/throttle/policy/timeslice.h"

#define MODEL_MOST 40
#define MODEL_SECONDS 64

struct model_slice {
    double cap;
    double window_start;
    uint32_t turn_us;
    struct gs_budget budget;
    double work_by_second[MODEL_SECONDS];
    unsigned pauses;
};

struct model_process {
    struct model_slice *slice; /* NULL: it has no limiter */

    /* The load: this much work, then a rest. Without work it is idle. */
    double work_ns;
    double rest_ns;
    bool short_kernels; /* which are never cut off */

    uint64_t thread_runs_for_ns; /* of every 100 ms, as under a CPU quota; 0: always */
    uint64_t stopped_until;
    uint64_t longest_pause_ns; /* while its thread could run */

    /* The model's own. */
    double backlog_ns;
    uint64_t next_work_at, paused_at, wake_at, looked_at;
    bool paused, had_work;
    uint32_t time_slice_us;
    struct gs_quantum contest;
    struct gs_timeslice_boost turns;
    struct gs_switch_counts counts;
    enum gs_action call;
    struct gs_throttle_input scene;
    struct gs_policy pace;
};

struct model {
    uint64_t elapsed_ns;
    uint64_t clock_offset; /* of the clock that the policy reads */
    double call_failures;  /* the chance for each */
    bool blind;            /* the driver has neither counters nor busy samples */
    uint64_t lock_held_ns;

    struct model_slice slices[MODEL_MOST];
    struct model_process processes[MODEL_MOST];
    int slice_count, process_count;

    struct model_process *resident;
    uint64_t switched_at, lock_free_at;
    double busy_by_sample[MODEL_SECONDS * 5];
};

void model_start(struct model *model);

/* Its window follows the previous slice's. */
struct model_slice *model_slice(struct model *model, double cap_percent, uint32_t weight);

struct model_process *model_process(struct model *model, struct model_slice *slice, double work_ms,
                                    double rest_ms);

void model_run(struct model *model, double seconds);

/* The work of a slice over whole seconds, in percent of the card. */
double model_share(const struct model_slice *slice, int from_second, int to_second);

/* As shown to the user, in percent. */
double model_utilization(const struct model *model, const struct model_slice *slice);

/* The part of the limiter that lives outside the policy: model_limiter.c. */
void model_step_thread(struct model *model, struct model_process *process);

/* The part of the driver that it calls: model.c. */
void model_set_paused(struct model *model, struct model_process *process, bool paused);
double model_card_busy(const struct model *model, uint64_t span_ns);

#endif
