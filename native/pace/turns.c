#include "pace/turns.h"

#include "pace/meter.h"

/* On an H200, a context with 256 us got its share, and one with 64 us made no progress. */
#define SHORTEST_US 400U
#define LONGEST_US 100000U

/* Each switch costs about 230 us, which many short time slices would multiply. */
#define SHORTEST_OF_SEVERAL_US 1024U

uint32_t gs_turns_contexts(double turns_per_s, double top_turns_per_s)
{
    return top_turns_per_s > 0 ? (uint32_t)gs_clamp(turns_per_s / top_turns_per_s + 0.5, 1, 1e6)
                               : 1;
}

uint32_t gs_turns_stretch(uint32_t turn_us, uint32_t contexts)
{
    uint64_t needed = contexts > 1 ? (uint64_t)contexts * SHORTEST_OF_SEVERAL_US : SHORTEST_US;
    uint32_t stretch = 0;
    while (stretch < GS_MOST_STRETCH && (uint64_t)turn_us << stretch < needed)
        stretch++;
    return stretch;
}

uint32_t gs_turns_time_slice_us(const struct gs_contest *contest)
{
    uint64_t turn_us = (uint64_t)contest->turn_us << (contest->rivals ? contest->stretch : 0);
    /* Among themselves, the slice's contexts gain nothing by switching more often. */
    bool to_itself = contest->contexts > 1 && !contest->rivals && !contest->strangers;
    uint64_t least = to_itself ? GS_NATIVE_TIME_SLICE_US : SHORTEST_US;
    return (uint32_t)gs_min(gs_max(turn_us / contest->contexts, least), LONGEST_US);
}
