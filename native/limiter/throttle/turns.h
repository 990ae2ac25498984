/*
 * Weights. The GPU gives each busy context one time slice a round, so a slice's turn is divided
 * among its busy contexts, and starting more of them wins nothing.
 */
#ifndef GPUSLICE_TURNS_H
#define GPUSLICE_TURNS_H

#include "limiter/throttle/pace.h"

#define GS_NATIVE_TIME_SLICE_US 2048U
#define GS_MOST_STRETCH 10U

/*
 * The slices on a GPU double their turns together, which keeps the ratios. Each says what it thinks
 * of that, in doublings, and the highest of each figure counts.
 */
enum gs_opinion {
    GS_NEEDED, /* for its time slices to be long enough to work */
    GS_WISHED, /* for them to be as long as without gpuslice */
    GS_BARRED, /* how many short of GS_MOST_STRETCH they would get too long to be used up */
    GS_OPINIONS,
};

struct gs_contest {
    uint32_t turn_us;
    uint32_t contexts; /* of this slice, that take a turn in each round */
    uint32_t stretch[GS_OPINIONS];
};

/* All zero at first. */
struct gs_turns {
    double bonus; /* by how much of itself the time slice is lengthened */
    uint64_t adjusted_at;
};

/* The slice's own opinions. A context that runs in one round of ten counts for a tenth. */
struct gs_contest gs_turns_enter(uint32_t turn_us, double turns_per_s, double top_turns_per_s);

/* The time slice for this process's groups, once `contest` holds the whole GPU's opinions. */
uint32_t gs_turns_time_slice_us(struct gs_turns *turns, const struct gs_contest *contest,
                                const struct gs_pace *pace, const struct gs_scene *scene);

#endif
