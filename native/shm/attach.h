/*
 * Maps a slice's region (region.h) into a process.
 *
 * The functions on a gs_region, here and in slots.h, ledger.h and shares.h, are safe to call from
 * several processes at once, and none blocks on another process. They are not thread-safe: within a
 * process, the caller holds a lock.
 */
#ifndef GPUSLICE_ATTACH_H
#define GPUSLICE_ATTACH_H

#include "nolibc/sys.h"
#include "shm/swap.h"

/* The ledger's last sum over all slots. It is an upper bound until the generation changes. */
struct gs_cached_sum {
    uint64_t generation;
    uint64_t others_bytes; /* other processes' use and pending charges */
    int gpu;
};

struct gs_region {
    const struct gs_limits *limits;
    struct gs_usage *usage;
    struct gs_swap_usage *swap; /* NULL unless the slice swaps */
    struct gs_slot *slot;       /* NULL until claimed, and again in a forked child */
    uint64_t swept_ns;
    struct gs_cached_sum sum; /* taking a slot changes the generation, and so voids it */
    struct gs_seen *seen;     /* scratch space of shares.c */
    const char *directory;    /* not terminated */
    size_t directory_length;
};

/* Maps both files. Fails unless they have this build's format. Keeps the `directory` pointer. */
bool gs_region_attach(struct gs_region *region, const char *directory, size_t directory_length);

/* Opens a file of the region's directory. */
int gs_region_open(const struct gs_region *region, const char *name, int flags);

/* The index of a GPU in both files, or -1. */
int gs_region_find_gpu(const struct gs_region *region, const uint8_t uuid[GS_UUID_BYTES]);

/* The counts are clamped to the arrays, whatever the files hold. */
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

static inline enum gs_priority gs_region_priority(const struct gs_region *region)
{
    if (!(GS_LOAD(region->limits->flags) & GS_HAS_PRIORITY))
        return GS_PRIORITY_NORMAL;
    return (enum gs_priority)gs_min(GS_LOAD(region->limits->priority), GS_PRIORITY_HIGH);
}

/* Names a GPU between slices, whose indexes for it differ. It is a hash of the UUID. */
#define GS_GPU_KEYS (1ULL << 20)
static inline uint32_t gs_region_gpu_key(const struct gs_region *region, int gpu)
{
    uint32_t hash = 0;
    for (int i = 0; i < GS_UUID_BYTES; i++)
        hash = hash * 16777619U + region->limits->gpus[gpu].uuid[i];
    return hash % GS_GPU_KEYS;
}

/* Records why a call was refused, for `gpuslice ps` to show. */
static inline void gs_region_fault(const struct gs_region *region, enum gs_fault fault)
{
    if (!region->usage)
        return;
    GS_STORE(region->usage->fault_ns, gs_now());
    GS_STORE(region->usage->fault, fault);
}

/* Records that a call which was refused for this reason would now succeed. */
static inline void gs_region_end_fault(const struct gs_region *region, enum gs_fault fault)
{
    if (GS_LOAD(region->usage->fault) == fault)
        GS_STORE(region->usage->fault_ns, GS_FAULT_IS_OVER);
}

/* Whether a slot's utilization is recent. Its timestamp may be slightly later than `now`. */
static inline bool gs_slot_is_fresh(struct gs_slot_gpu *part, uint64_t now)
{
    return gs_excess(now, GS_LOAD(part->measured_ns)) < GS_STALE_NS;
}

/* Atomically raises a shared counter to at least `value`. */
#define GS_RAISE(field, value)                                                                     \
    for (__typeof__(field) seen_ = GS_LOAD(field);                                                 \
         seen_ < (value) && !GS_CAS(field, seen_, (value)); seen_ = GS_LOAD(field))                \
    continue

#endif
