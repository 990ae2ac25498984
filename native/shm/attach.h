/*
 * One process's handle on its slice's region: the mappings, and a slot once it needs one.
 * The functions here and in ledger.h and shares.h are safe between processes, and never wait for
 * another one. The threads of one process must take turns.
 */
#ifndef GPUSLICE_ATTACH_H
#define GPUSLICE_ATTACH_H

#include "nolibc/sys.h"
#include "shm/region.h"

/* The last sum over the slots. It is an upper bound for as long as the generation stays. */
struct gs_tally {
    uint64_t generation;
    uint64_t others_bytes; /* all but this process's own use, rivals' claims included */
    int gpu;
};

struct gs_region {
    const struct gs_limits *limits;
    struct gs_usage *usage;
    struct gs_slot *slot; /* NULL until claimed, and again in a forked child */
    uint64_t swept_ns;
    struct gs_tally tally; /* ledger.c's; claiming a slot changes the generation, and so ends it */
    struct gs_seen *seen;  /* scratch space of shares.c */
    const char *directory; /* not terminated */
    size_t directory_length;
};

/* Maps both files. Fails unless they have this build's format. Keeps the `directory` pointer. */
bool gs_region_attach(struct gs_region *region, const char *directory, size_t directory_length);

/* Opens a file of the region's directory. */
int gs_region_open(const struct gs_region *region, const char *name, int flags);

/* The index of a GPU in both files, or -1. */
int gs_region_find_gpu(const struct gs_region *region, const uint8_t uuid[GS_UUID_BYTES]);

static inline uint32_t gs_region_gpus(const struct gs_region *region)
{
    return (uint32_t)gs_min(region->limits->gpu_count, GS_MAX_GPUS);
}

static inline uint32_t gs_region_slots(const struct gs_region *region)
{
    return (uint32_t)gs_min(GS_LOAD(region->usage->slots_used), GS_MAX_SLOTS);
}

static inline uint32_t gs_region_own_index(const struct gs_region *region)
{
    return (uint32_t)(region->slot - region->usage->slots);
}

static inline void gs_region_fault(const struct gs_region *region, enum gs_fault fault)
{
    if (region->usage)
        GS_STORE(region->usage->fault, fault);
}

/* Whether the process's figures of GPU time are recent. Its clock reading may be newer than ours.
 */
static inline bool gs_slot_is_fresh(struct gs_slot_gpu *part, uint64_t now)
{
    return gs_excess(now, GS_LOAD(part->measured_ns)) < GS_STALE_NS;
}

/* Raises a shared counter to at least `value`. */
#define GS_RAISE(field, value)                                                                     \
    for (__typeof__(field) seen_ = GS_LOAD(field);                                                 \
         seen_ < (value) && !GS_CAS(field, seen_, (value)); seen_ = GS_LOAD(field))

#endif
