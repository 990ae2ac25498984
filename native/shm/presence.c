/*
 * The offsets of the locks, as fields from the high bits to the low, with their widths in bits:
 *
 *   a counter's member   counter | position:12
 *   an activity          1 | GPU key:20 | activity:8 | slice key:24
 *   a vote               1 | GPU key:20 | kind of vote + 1:4 | value:4 | 0:24
 *   a priority is set    1 | GPU key:20 | 64:8 | 0:24
 *   a busy class         1 | GPU key:20 | 65 + class:8 | slice key:24
 *   min_busy             bit 62 | GPU key:20 | slice key:24 | slot:10 | percent:7
 *
 * The GPU key is a hash of its UUID. The slice key is a random number from the limits file.
 */
#include "shm/presence.h"

#define POSITIONS 4096U
#define SLICE_KEYS (1ULL << 24)
#define VOTE_VALUES 16
#define PRIORITY_SET_FIELD 64
#define BUSY_CLASS_FIELD 65
#define MIN_BUSY_BASE (1ULL << 62)
#define PERCENT_VALUES 128ULL

/* How many lower positions a member of a counter tries in one call. */
#define GAP_PROBES 4

/* Each lock stands for at least 1%, so there is no need to find more of them than this. */
#define MAX_MIN_BUSY_LOCKS 100

static bool is_open(const struct gs_presence *self)
{
    struct stat status;
    return self->inode && gs_fstat(self->fd, &status) && status.st_ino == self->inode &&
           status.st_dev == self->device;
}

void gs_presence_open(struct gs_presence *self, const struct gs_region *region)
{
    if (is_open(self))
        return;
    struct stat status;
    *self =
        (struct gs_presence){.region = region, .fd = gs_region_open(region, "census", O_RDONLY)};
    gs_fstat(self->fd, &status); /* all zero on failure */
    self->inode = status.st_ino;
    self->device = status.st_dev;
}

void gs_presence_close(struct gs_presence *self)
{
    if (is_open(self))
        gs_drop_fd(&self->fd);
}

static bool others_hold(const struct gs_presence *self, uint64_t at, uint64_t length)
{
    return gs_range_locked(self->fd, F_OFD_GETLK, at, length) > 0;
}

/*
 * Moves one of this process's locks to first + (wanted - 1) * stride, or drops it if `wanted` is 0.
 * It takes the new lock before it drops the old one, so that a reader never finds neither.
 */
static void move_lock(int fd, uint16_t *held, uint32_t wanted, uint64_t first, uint64_t stride)
{
    if (wanted == *held)
        return;
    if (wanted)
        gs_lock_byte(fd, F_RDLCK, first + (wanted - 1) * stride);
    if (*held)
        gs_lock_byte(fd, F_UNLCK, first + (*held - 1U) * stride);
    *held = (uint16_t)wanted;
}

static uint64_t position_at(enum gs_counter counter, uint32_t position)
{
    return (uint64_t)counter * POSITIONS + position;
}

static bool try_position(struct gs_presence *self, enum gs_counter counter, int gpu,
                         uint32_t position)
{
    /* The kernel does not report our own locks, such as those for our other GPUs. */
    uint16_t *own = self->registered[counter];
    for (int other = 0; other < GS_MAX_GPUS; other++)
        if (own[other] == position + 1)
            return false;
    uint64_t at = position_at(counter, position);
    if (others_hold(self, at, 1) || !gs_lock_byte(self->fd, F_RDLCK, at))
        return false;
    /* Read locks do not exclude each other, so check again. If both give way, a gap is left. */
    if (others_hold(self, at, 1)) {
        gs_lock_byte(self->fd, F_UNLCK, at);
        return false;
    }
    move_lock(self->fd, &own[gpu], 0, position_at(counter, 0), 1);
    own[gpu] = (uint16_t)(position + 1);
    return true;
}

void gs_presence_register(struct gs_presence *self, enum gs_counter counter, int gpu, bool member)
{
    uint16_t *own = &self->registered[counter][gpu];
    if (!member || self->fd < 0) {
        move_lock(self->fd, own, 0, position_at(counter, 0), 1);
    } else if (!*own) {
        for (uint32_t next = 0; next < POSITIONS && !try_position(self, counter, gpu, next);)
            next++;
    } else {
        for (int probes = GAP_PROBES; probes > 0 && *own > 1; probes--)
            try_position(self, counter, gpu, self->gap_cursor++ % (*own - 1U));
    }
}

bool gs_presence_exceeds(const struct gs_presence *self, enum gs_counter counter, uint32_t count)
{
    for (int gpu = 0; gpu < GS_MAX_GPUS; gpu++)
        if (self->registered[counter][gpu] > count)
            return true;
    return others_hold(self, position_at(counter, count), gs_excess(POSITIONS, count));
}

uint32_t gs_presence_count(const struct gs_presence *self, enum gs_counter counter)
{
    uint32_t count = 1;
    while (gs_presence_exceeds(self, counter, count))
        count *= 2;
    return count;
}

static uint64_t gpu_key(const struct gs_presence *self, int gpu)
{
    return gs_region_gpu_key(self->region, gpu);
}

static uint64_t slice_key(const struct gs_presence *self)
{
    return self->region->limits->slice_key % SLICE_KEYS;
}

/* `field` is the 8 bits that hold an activity, a class, or a vote's kind and value. */
static uint64_t field_at(const struct gs_presence *self, int gpu, uint32_t field)
{
    return ((GS_GPU_KEYS + gpu_key(self, gpu)) << 8 | field) * SLICE_KEYS;
}

void gs_presence_vote(struct gs_presence *self, int gpu, enum gs_activity activity,
                      uint32_t votes[GS_VOTES])
{
    bool busy = activity != GS_IDLE;
    move_lock(self->fd, &self->activity[gpu], busy ? activity + 1 : 0,
              field_at(self, gpu, 0) + slice_key(self), SLICE_KEYS);
    for (uint32_t kind = 0; kind < GS_VOTES; kind++) {
        uint64_t first = field_at(self, gpu, (kind + 1) * VOTE_VALUES);
        uint32_t published = busy && votes[kind] ? votes[kind] + 1 : 0;
        move_lock(self->fd, &self->votes[gpu][kind], published, first, SLICE_KEYS);
        while (others_hold(self, first + (votes[kind] + 1) * SLICE_KEYS,
                           (GS_MAX_SHIFT - votes[kind]) * SLICE_KEYS))
            votes[kind]++;
    }
}

static bool other_slices_hold(const struct gs_presence *self, int gpu, uint32_t field)
{
    uint64_t own = slice_key(self);
    uint64_t first = field_at(self, gpu, field);
    return others_hold(self, first, own) ||
           others_hold(self, first + own + 1, SLICE_KEYS - own - 1);
}

bool gs_presence_others_are(const struct gs_presence *self, int gpu, enum gs_activity activity)
{
    return other_slices_hold(self, gpu, activity);
}

bool gs_presence_priority_is_set(struct gs_presence *self, int gpu, bool by_us)
{
    uint64_t at = field_at(self, gpu, PRIORITY_SET_FIELD);
    move_lock(self->fd, &self->priority_set[gpu], by_us, at, 1);
    return by_us || others_hold(self, at, 1);
}

void gs_presence_set_class(struct gs_presence *self, int gpu, enum gs_priority class, bool busy)
{
    move_lock(self->fd, &self->busy_class[gpu], busy ? class + 1 : 0,
              field_at(self, gpu, BUSY_CLASS_FIELD) + slice_key(self), SLICE_KEYS);
}

bool gs_presence_class_is_busy(const struct gs_presence *self, int gpu, enum gs_priority class)
{
    return other_slices_hold(self, gpu, BUSY_CLASS_FIELD + class);
}

static uint64_t min_busy_at(const struct gs_presence *self, int gpu, uint64_t slice)
{
    uint64_t key = gpu_key(self, gpu) * SLICE_KEYS + slice;
    return MIN_BUSY_BASE + key * GS_MAX_SLOTS * PERCENT_VALUES;
}

void gs_presence_set_min_busy(struct gs_presence *self, int gpu, double fraction)
{
    uint64_t slot = gs_region_own_index(self->region);
    uint64_t first = min_busy_at(self, gpu, slice_key(self)) + slot * PERCENT_VALUES;
    move_lock(self->fd, &self->min_busy[gpu], (uint32_t)(fraction * 100 + 0.5), first + 1, 1);
}

/*
 * F_OFD_GETLK returns just one lock of a range, and not necessarily the first. So each lock that is
 * found splits its range in two, and both parts go on a stack of ranges to search.
 */
double gs_presence_others_min_busy(const struct gs_presence *self, int gpu)
{
    struct {
        uint64_t from, to;
    } stack[MAX_MIN_BUSY_LOCKS + 2] = {
        {min_busy_at(self, gpu, 0), min_busy_at(self, gpu, slice_key(self))},
        {min_busy_at(self, gpu, slice_key(self) + 1), min_busy_at(self, gpu, SLICE_KEYS)},
    };
    uint64_t percent = 0;
    for (int depth = 2, found = 0; depth > 0 && found < MAX_MIN_BUSY_LOCKS;) {
        uint64_t from = stack[depth - 1].from;
        uint64_t to = stack[--depth].to;
        struct flock lock = {
            .l_type = F_WRLCK, .l_start = (off_t)from, .l_len = (off_t)(to - from)};
        if (from >= to || gs_syscall(SYS_fcntl, self->fd, F_OFD_GETLK, (long)&lock, 0) != 0 ||
            lock.l_type == F_UNLCK)
            continue;
        uint64_t slot_start = (uint64_t)lock.l_start / PERCENT_VALUES * PERCENT_VALUES;
        percent += (uint64_t)lock.l_start - slot_start;
        found++;
        stack[depth++].to = slot_start;
        stack[depth].from = slot_start + PERCENT_VALUES;
        stack[depth++].to = to;
    }
    return (double)gs_min(percent, 100) / 100;
}
