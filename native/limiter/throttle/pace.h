/*
 * The compute policy of one process on one GPU, as a state machine with no clock and no driver.
 * gs_pace_next says what to do; the caller does it and reports the outcome.
 *
 * A process runs free and is only metered until its slice overdraws its budget. Then it is paced:
 * it runs in the slice's window and is paused for the rest of each frame, with shorter windows
 * while there is a debt. It runs free again once the debt is paid and the slice asks for less than
 * its cap.
 */
#ifndef GPUSLICE_PACE_H
#define GPUSLICE_PACE_H

#include "limiter/throttle/budget.h"
#include "limiter/throttle/meter.h"

/* How long the calls hold the driver's lock over all GPUs, measured on an H200. */
#define GS_PAUSE_NS 550000
#define GS_RESUME_NS 380000
#define GS_COUNT_NS 270000
#define GS_ASK_CHANNEL_NS 180000
#define GS_SET_TIME_SLICE_NS 225000
#define GS_READ_CARD_NS 1400000

/* Of that lock's time, host-wide. The readings of the card's busy time take 1% more. */
#define GS_LOCK_FOR_PACING 0.065
#define GS_LOCK_FOR_WEIGHTS 0.005
#define GS_LOCK_FOR_COUNTING 0.02
#define GS_LOCK_FOR_THE_IDLE 0.01

/* A slice that occupies less of the GPU than this, while it wants more, has company. */
#define GS_ALONE 0.85

/* The other processes, in the slice and on the host. */
struct gs_company {
    uint32_t host_meters;    /* at least the number of metered processes on the host */
    uint32_t host_readers;   /* at least the number of those that read a card's busy time */
    bool host_is_pacing;     /* some process on it is paced */
    bool free_rivals;        /* another slice is busy on this GPU, and is not paced */
    bool paced_rivals;       /* another is, and is paced */
    double rivals_busy;      /* gs_pace.surely_busy, summed over the other slices' processes */
    double others_occupancy; /* gs_pace.occupancy, summed over the slice's other processes */
    double others_share;     /* the same, of gs_meter_share */
    double others_demand;    /* the same, of gs_pace.demand */
};

/* The world at one moment. */
struct gs_scene {
    uint64_t now;
    struct gs_budget *budget;
    double cap;          /* 1 is none */
    double window_start; /* as a fraction of the frame */
    uint64_t frame_ns;
    double time_slice_ns;
    uint32_t groups; /* of this process */
    struct gs_company company;
};

enum gs_action {
    GS_WAIT,         /* until gs_pace.wake_at, or less */
    GS_PAUSE,        /* then gs_pace_paused */
    GS_RESUME,       /* then gs_pace_resumed */
    GS_READ_COUNTS,  /* then gs_pace_counted */
    GS_ASK_CHANNELS, /* whether paused work is waiting; then gs_pace_asked */
    GS_READ_CARD,    /* its busy time over gs_pace_card_span; then gs_pace_read_card */
};

enum gs_phase {
    GS_FREE,
    GS_OPEN,
    GS_JUST_CLOSED, /* paused, and the counters are to be read */
    GS_IN_DOUBT,    /* paused, and the counters did not show whether work was cut off */
    GS_CLOSED,
};

/* All zero is the start: free, with nothing known. */
struct gs_pace {
    enum gs_phase phase;
    uint64_t wake_at;

    /* Results. */
    struct gs_meter meter;
    double utilization;
    double surely_busy; /* the part of that which neighbours need not suspect of being theirs */
    double occupancy;
    double demand;    /* while paced: the share of the card that it would take if free */
    uint64_t busy_ns; /* the caller takes these two and sets them to 0 */
    uint64_t throttled_ns;

    uint64_t last_step;
    uint64_t random;
    uint64_t polls_paid_at; /* no optional reading before this, to spare the driver's lock */

    struct gs_free_run {
        uint64_t counted_at;
        uint64_t count_at;
        uint64_t since;           /* start of the time that is not charged yet */
        double resident_ns;       /* within that time */
        double slice_resident_ns; /* the same, of the whole slice */
        double rivals_busy_ns;
        double card_busy;
        uint64_t card_seen; /* gs_budget.card_read_at, when last applied */
        bool card_known;
        bool card_settled;
        bool is_reader; /* that reading was its own */
    } free;

    struct gs_paced_run {
        uint64_t opened_at;
        uint64_t close_at;
        uint64_t closed_at;
        uint64_t reviewed_at;
        uint64_t retry_at;
        uint64_t sample_at; /* 0: no sample in this window */
        struct gs_observation window;
        uint32_t hungry; /* a bit a frame, newest lowest: work was waiting at the close */
        uint32_t idle_frames;
        uint32_t late; /* the same: it closed late */
        bool failed;   /* the last pause did */
        bool release;  /* at the next resume */
    } paced;
};

enum gs_action gs_pace_next(struct gs_pace *pace, const struct gs_scene *scene);

/* In these, scene->now is the moment at which the call returned. */
void gs_pace_paused(struct gs_pace *pace, const struct gs_scene *scene, bool succeeded);
void gs_pace_resumed(struct gs_pace *pace, const struct gs_scene *scene, bool succeeded);

/* `counts` is NULL if the driver would not say: the process is then taken to be busy. */
void gs_pace_counted(struct gs_pace *pace, const struct gs_scene *scene,
                     const struct gs_counts *counts);
void gs_pace_asked(struct gs_pace *pace, const struct gs_scene *scene, bool waiting,
                   uint32_t channels_asked);
uint64_t gs_pace_card_span(const struct gs_pace *pace, const struct gs_scene *scene);

/* The card's busy fraction over that span, and of late. Both are 1 if the driver would not say. */
void gs_pace_read_card(struct gs_pace *pace, const struct gs_scene *scene, double over_span,
                       double lately);

/* The process's last context is gone: charges what it has not paid for. */
void gs_pace_leave(struct gs_pace *pace, const struct gs_scene *scene);

/* Whether it wants the GPU, as far as its neighbours are concerned. */
bool gs_pace_is_busy(const struct gs_pace *pace);

/* Whether it runs free, and is resident enough for the card's busy time to matter to it. */
bool gs_pace_is_resident(const struct gs_pace *pace);

/* Whether it is also the one that reads that for its slice. */
bool gs_pace_reads_card(const struct gs_pace *pace);

/* How many processes can be paced with a frame of this length. */
uint32_t gs_pace_capacity(uint64_t frame_ns);

#endif
