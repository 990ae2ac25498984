/*
 * The accounting region of one slice: the stored format that the host and the limiter share.
 *
 * A slice's processes see one directory (/etc/.gpuslice in a container):
 *
 *   limits     struct gs_limits. Read-only inside. The host rewrites it in place, and running
 *              processes see the change.
 *   usage      struct gs_usage. Writable by every user inside, so the host trusts none of it.
 *              The host creates it at full size, all zero except the first four fields. In a
 *              swapping slice, struct gs_swap_usage (swap.h) follows.
 *   census     A read-only page of zeros, the same file for every slice of the host. Processes hold
 *              locks on it (presence.h), and wake each other through futexes in it (wakes.h).
 *   lib/NAME/  The limiter, which finds this directory two levels above its own.
 *
 * Fields are little-endian. Times are nanoseconds of CLOCK_REALTIME, the one clock that a time
 * namespace does not shift.
 */
#ifndef GPUSLICE_REGION_H
#define GPUSLICE_REGION_H

#include <stddef.h>
#include <stdint.h>

#define GS_LIMITS_MAGIC 0x4c555047U /* "GPUL" */
#define GS_USAGE_MAGIC 0x55555047U  /* "GPUU" */
#define GS_REGION_VERSION 1U

#define GS_MAX_GPUS 16
#define GS_MAX_SLOTS 1024
#define GS_MAX_SHARES 32768
#define GS_SLOT_CLIENTS 26

#define GS_UUID_BYTES 16
#define GS_UNLIMITED UINT64_MAX
#define GS_WHOLE_PPM 1000000U

/* gs_limits.flags */
#define GS_MANAGED_IS_FREE 1U /* managed memory is not charged (chargeManagedMemory: false) */
#define GS_WAITING 2U      /* the slice is in the queue, and no process may call the driver yet */
#define GS_HAS_PRIORITY 4U /* gs_limits.priority is set; without this flag it is normal */
#define GS_SWAPS 8U        /* the slice swaps, and the fields marked "with GS_SWAPS" are set */
#define GS_SUSPENDED 16U   /* with GS_SWAPS: no process may run on a GPU, however long it waits */

enum gs_priority {
    GS_PRIORITY_LOW,
    GS_PRIORITY_NORMAL,
    GS_PRIORITY_HIGH,
};

/*
 * Time is divided into frames, which repeat. A throttled slice runs only during its window, a part
 * of each frame. The ppm fields are millionths of a frame.
 */
struct gs_gpu_limits {
    uint8_t uuid[GS_UUID_BYTES]; /* the 32 hex digits after "GPU-", in order */
    uint64_t memory_bytes;       /* or GS_UNLIMITED */
    uint32_t cap_ppm;            /* the window's length; GS_WHOLE_PPM means no cap */
    uint32_t window_start_ppm;   /* where the window opens; it may wrap around the frame's end */
    uint32_t quantum_us;         /* the slice's GPU time per scheduling round, from its weight */
    uint32_t reserved0;
    uint64_t allowance_bytes; /* with GS_SWAPS: how much of the slice's memory may be on the GPU */
    uint32_t reserved[4];
};

struct gs_limits {
    uint32_t magic;
    uint32_t version;
    uint32_t gpu_count;
    uint32_t flags;
    uint32_t frame_us;        /* the shortest frame; it doubles as more processes are throttled */
    uint32_t slice_key;       /* random; tells this slice's presence locks from other slices' */
    uint32_t priority;        /* enum gs_priority */
    uint32_t swap_timeout_ms; /* with GS_SWAPS: see gs_swap_usage.keep_waiting_ns */
    uint64_t host_allowance_bytes; /* with GS_SWAPS: how much host RAM its moves may hold */
    uint32_t reserved[4];
    uint64_t wait_until_ns; /* with GS_WAITING: when to give up, or 0 for never */
    /* In the order nvidia-smi gives them inside. The usage file uses the same indexes. */
    struct gs_gpu_limits gpus[GS_MAX_GPUS];
};

/* gs_usage.fault: the latest reason, other than a full slice, for which a call was refused. */
enum gs_fault {
    GS_FAULT_NONE,
    GS_FAULT_NO_SLOT,        /* more than GS_MAX_SLOTS processes use the GPU */
    GS_FAULT_NO_SHARE,       /* more than GS_MAX_SHARES imports and exports */
    GS_FAULT_UNKNOWN_LAYOUT, /* an allocation in a layout that the limiter does not know */
    GS_FAULT_UNKNOWN_GPU,    /* an allocation on a GPU that is not in the limits */
    GS_FAULT_CANNOT_PAUSE,   /* the slice has a cap, and the driver will not pause its channels */
};

#define GS_FAULT_IS_OVER 1U /* a value of gs_usage.fault_ns: such a call has since succeeded */

struct gs_gpu_usage {
    uint64_t peak_bytes;
    uint64_t refusals;
    uint64_t last_refused_bytes;
    uint64_t busy_ns;      /* GPU time used, as estimated; only grows */
    uint64_t throttled_ns; /* time paused by the cap; only grows */
    uint64_t throttle[10]; /* the throttle's struct gs_budget; the host ignores it */
    uint64_t yielded_ns;   /* time paused for a higher priority class; only grows */
};

/* gs_slot_gpu.kinds */
#define GS_KIND_COMPUTE 1U
#define GS_KIND_GRAPHICS 2U

/* gs_slot_gpu.failing: what the driver will not do for the process at present. */
#define GS_FAILING_PAUSE 1U
#define GS_FAILING_TIMESLICE 2U
#define GS_FAILING_COUNTERS 4U
#define GS_FAILING_GPU_BUSY 8U
#define GS_FAILING_PENDING 16U
#define GS_FAILING_YIELD 32U        /* to pause for a higher priority class */
#define GS_FAILING_PUT_POINTERS 64U /* to show its submissions, which a lower class yields to */
#define GS_FAILING_WATCH 128U       /* not the driver: the priority thread or its page is missing */

struct gs_slot_gpu {
    uint64_t used_bytes;    /* everything charged to the process, managed memory included */
    uint64_t managed_bytes; /* the part of used_bytes that the driver does not report */
    uint64_t pending_bytes; /* a charge in progress (ledger.c); not part of the use */
    uint64_t measured_ns;   /* when utilization_ppm was written; it counts as 0 after GS_STALE_NS */
    uint32_t utilization_ppm;
    uint32_t kinds;
    uint16_t throttle[7]; /* for the slice's other throttle threads; the host ignores it */
    uint16_t failing;     /* GS_FAILING_* */
};

#define GS_STALE_NS 3000000000ULL

/*
 * One process. Slot i is alive while `taken` is set and an OFD write lock covers byte i of the
 * usage file. A slot that is taken but not locked is dead, and counts for nothing.
 */
struct gs_slot {
    uint32_t taken;
    uint32_t pid;              /* in the process's own PID namespace */
    uint64_t pid_ns;           /* inode of that namespace; 0 if it has no /proc */
    uint32_t reclaim_answered; /* the last of gs_usage.reclaim_requests that it has dealt with */
    uint32_t reserved;
    uint32_t clients[GS_SLOT_CLIENTS]; /* its RM client handles, so importers can find the owner */
    struct gs_slot_gpu gpus[GS_MAX_GPUS];
};

/* gs_share.state holds one of these in its low byte, and the holder's slot index above it. */
enum gs_share_state {
    GS_SHARE_FREE,
    GS_SHARE_FILLING,
    GS_SHARE_HELD,     /* the holder imported the memory */
    GS_SHARE_EXPORTED, /* an export record (memory/sharing.c); it has no holder */
};
#define GS_SHARE_HOLDER_SHIFT 8

/*
 * One row of the shares table: a process's reference to memory that another one allocated. The
 * allocating process (the owner) is charged for as long as it keeps the memory; after that the rows
 * count. So a GPU's use is the sum of used_bytes over live slots, plus `bytes` once for each
 * distinct `identity` among HELD rows whose holder is alive and whose owner is 0 or dead.
 */
struct gs_share {
    uint32_t state;
    uint16_t owner; /* the owner's slot index plus 1; 0 once it has freed the memory */
    uint16_t gpu;
    uint64_t identity;
    uint64_t bytes;
    uint64_t name; /* the holder's own handles for the memory, or an export record's name */
};

struct gs_usage {
    uint32_t magic;
    uint32_t version;
    uint32_t slot_count;  /* GS_MAX_SLOTS */
    uint32_t share_count; /* GS_MAX_SHARES */
    uint32_t slots_used;  /* no slot at or past this index was ever taken */
    uint32_t shares_used; /* the same, for shares */
    uint32_t fault;
    uint32_t reclaim_requests; /* a futex (memory/reclaim.c); the host ignores it */
    uint64_t generation; /* advances whenever the use may rise, or a charge moves (ledger.c) */
    uint64_t fault_ns;   /* when `fault` last happened; 0 if unknown, or GS_FAULT_IS_OVER */
    uint64_t active_ns;  /* when a process was last seen to have GPU work; 0 if never */
    uint64_t reserved1[249];
    struct gs_gpu_usage gpus[GS_MAX_GPUS];
    struct gs_slot slots[GS_MAX_SLOTS];
    struct gs_share shares[GS_MAX_SHARES];
};

_Static_assert(sizeof(struct gs_gpu_limits) == 64, "stored format");
_Static_assert(offsetof(struct gs_limits, gpus) == 64, "stored format");
_Static_assert(sizeof(struct gs_gpu_usage) == 128, "stored format");
_Static_assert(sizeof(struct gs_slot_gpu) == 56, "stored format");
_Static_assert(offsetof(struct gs_slot, gpus) == 128, "stored format");
_Static_assert(sizeof(struct gs_slot) == 1024, "stored format");
_Static_assert(sizeof(struct gs_share) == 32, "stored format");
_Static_assert(offsetof(struct gs_usage, gpus) == 2048, "stored format");
_Static_assert(offsetof(struct gs_usage, slots) == 4096, "stored format");
_Static_assert(sizeof(struct gs_usage) == 4096 + (2 << 20), "stored format");

#endif
