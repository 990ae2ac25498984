/*
 * What a swapping slice reports about its memory: a stored format with a version of its own. It
 * follows struct gs_usage in the usage file, and only in a slice with GS_SWAPS. The host creates it
 * all zero except the first two fields, and trusts none of it.
 *
 * The host steers with the allowances in the limits file, and the limiter follows:
 *
 *   - While the slice's resident bytes exceed the allowance on a GPU, it moves memory out.
 *   - While its resident and swapped bytes together exceed an allowance, its processes are paused.
 *     One that has work then sets GS_SWAP_WAITING.
 *   - It moves memory in when everything fits. While a process is waiting, it also moves in as
 *     much as fits so far, so that one slice can come in while another is still going out.
 *   - An allocation that would exceed the allowance waits, and shows in wanted_bytes.
 *   - Memory that must be on the GPU, and has waited too long, counts as resident before it is. So
 *     the slice moves other memory out, and it takes that place.
 */
#ifndef GPUSLICE_SHM_SWAP_H
#define GPUSLICE_SHM_SWAP_H

#include "shm/region.h"

#define GS_SWAP_MAGIC 0x53555047U /* "GPUS" */
#define GS_SWAP_VERSION 1U

/* gs_swap_slot.state */
#define GS_SWAP_PAUSED 1U  /* none of its channels can run, or it has none */
#define GS_SWAP_WAITING 2U /* it has work or an allocation, and needs room for it */
#define GS_SWAP_MOVING_OUT 4U
#define GS_SWAP_MOVING_IN 8U
#define GS_SWAP_FROM_HOST 16U /* it is still waiting, but runs from host RAM meanwhile */

/* gs_swap_slot.problem: why the move that the process is trying to make does not work. */
enum gs_swap_problem {
    GS_SWAP_NO_PROBLEM,
    GS_SWAP_NO_COPY_CHANNEL, /* the limiter could not make a channel to copy with */
    GS_SWAP_TEST_FAILED,     /* a test pattern came back changed, so nothing will ever move */
    GS_SWAP_NO_HOST_MEMORY,  /* the host allowance is used up, or the kernel gave no pages */
    GS_SWAP_DRIVER_FAILED,   /* a driver call failed; the move, or undoing it, is tried again */
};

/*
 * Memory that its owner has freed and an importer keeps (see struct gs_share) is in no slot. It is
 * resident and unmovable.
 */
struct gs_swap_slot_gpu {
    uint64_t resident_bytes;  /* on the GPU. It rises before memory arrives, and falls after */
    uint64_t unmovable_bytes; /* the part of resident_bytes that must stay there */
    uint64_t swapped_bytes;   /* in host RAM */
    uint64_t wanted_bytes;    /* allocations that wait for room */
};

/* One process. It has the index of its gs_slot, and counts only while that is alive. */
struct gs_swap_slot {
    uint32_t state;
    uint32_t problem;
    uint64_t waiting_since_ns; /* with GS_SWAP_WAITING */
    uint64_t host_bytes;       /* host RAM held: swapped memory, and pages kept for the next move */
    uint64_t reserved[13];
    struct gs_swap_slot_gpu gpus[GS_MAX_GPUS];
};

/* Totals over the slice's processes, dead ones included. They only grow. */
struct gs_swap_totals {
    uint64_t moves; /* one move takes any number of objects */
    uint64_t bytes; /* grows during a move, after each object */
    uint64_t ns;
};

struct gs_swap_usage {
    uint32_t magic;
    uint32_t version;
    /*
     * Advances when a slot's state or problem changes, when an allocation starts to wait, and after
     * each object moved. So the host can poll this one field.
     */
    uint64_t changes;
    /*
     * The agent writes this. It is the last time at which it saw a good reason for this slice to
     * wait. A process runs from host RAM once both this and its waiting_since_ns are older than
     * gs_limits.swap_timeout_ms.
     */
    uint64_t keep_waiting_ns;
    uint64_t waited_ns;       /* time during which a process was waiting for room; only grows */
    uint64_t waited_until_ns; /* waited_ns is counted up to here; the host ignores it */
    struct gs_swap_totals out, in;
    /* The agent writes this whenever it sees the slice wait, so any user can tell that it runs. */
    uint64_t agent_seen_ns;
    uint64_t reserved[500];
    struct gs_swap_slot slots[GS_MAX_SLOTS];
};

_Static_assert(sizeof(struct gs_swap_slot) == 640, "stored format");
_Static_assert(offsetof(struct gs_swap_slot, gpus) == 128, "stored format");
_Static_assert(offsetof(struct gs_swap_usage, slots) == 4096, "stored format");

#endif
