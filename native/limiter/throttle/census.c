#include "limiter/throttle/census.h"

#include "limiter/rm/process.h"

#include <string.h>

#define SEATS 4096U
#define LOOKS_FOR_A_GAP 4

/* A mark's offset is a 1, then the GPU's key, 8 bits of level, and the slice's key. */
#define GPU_KEYS (1ULL << 20)
#define KEYS (1ULL << 24)
#define LEVELS_EACH 16 /* for the standings, and then for each opinion */

/* A claim's offset is the GPU's key, the slice's key, the slot, and then 7 bits of percent. */
#define CLAIMS (1ULL << 62)
#define PERCENTS 128ULL
#define SLICE_CLAIMS (GS_MAX_SLOTS * PERCENTS)
#define MOST_CLAIMS 100

static struct {
    bool opened;
    int fd;
    uint64_t inode, device;
    uint32_t cursor;
    uint16_t seats[GS_ROWS][GS_MAX_GPUS]; /* plus 1 */
    uint8_t standings[GS_MAX_GPUS];
    uint8_t opinions[GS_MAX_GPUS][GS_OPINIONS];
    uint8_t claims[GS_MAX_GPUS];
} census;

static bool is_open(void)
{
    struct stat status;
    return census.opened && gs_fstat(census.fd, &status) && status.st_ino == census.inode &&
           status.st_dev == census.device;
}

/* The program may close descriptors that are not its own, and reuse their numbers. */
static int descriptor(void)
{
    if (is_open())
        return census.fd;
    memset(&census, 0, sizeof census);
    struct stat status;
    census.fd = gs_region_open(&gs_slice, "census", O_RDONLY);
    census.opened = gs_fstat(census.fd, &status);
    census.inode = status.st_ino;
    census.device = status.st_dev;
    return census.fd;
}

static bool others_hold(uint64_t at, uint64_t length)
{
    return gs_range_locked(census.fd, F_OFD_GETLK, at, length) > 0;
}

static uint64_t seat_at(enum gs_row row, uint32_t seat)
{
    return (uint64_t)row * SEATS + seat;
}

static void stand_up(enum gs_row row, int gpu)
{
    uint16_t *own = &census.seats[row][gpu];
    if (*own)
        gs_lock_byte(census.fd, F_UNLCK, seat_at(row, *own - 1U));
    *own = 0;
}

static bool try_seat(enum gs_row row, int gpu, uint32_t seat)
{
    for (int other = 0; other < GS_MAX_GPUS; other++)
        if (census.seats[row][other] == seat + 1)
            return false;
    uint64_t at = seat_at(row, seat);
    if (others_hold(at, 1) || !gs_lock_byte(census.fd, F_RDLCK, at))
        return false;
    /* Read locks do not exclude each other, so look again. If both give way, a gap is left. */
    if (others_hold(at, 1)) {
        gs_lock_byte(census.fd, F_UNLCK, at);
        return false;
    }
    stand_up(row, gpu);
    census.seats[row][gpu] = (uint16_t)(seat + 1);
    return true;
}

void gs_census_sit(enum gs_row row, int gpu, bool seated)
{
    if ((!seated && !census.seats[row][gpu]) || descriptor() < 0)
        return;
    const uint16_t *own = &census.seats[row][gpu];
    if (!seated) {
        stand_up(row, gpu);
    } else if (!*own) {
        for (uint32_t seat = 0; seat < SEATS && !try_seat(row, gpu, seat);)
            seat++;
    } else {
        for (int look = 0; look<LOOKS_FOR_A_GAP && * own> 1; look++)
            try_seat(row, gpu, census.cursor++ % (*own - 1U));
    }
}

bool gs_census_more_than(enum gs_row row, uint32_t count)
{
    if (count >= SEATS || descriptor() < 0)
        return false;
    for (int gpu = 0; gpu < GS_MAX_GPUS; gpu++)
        if (census.seats[row][gpu] > count)
            return true;
    return others_hold(seat_at(row, count), SEATS - count);
}

uint32_t gs_census_at_most(enum gs_row row)
{
    uint32_t count = 1;
    while (gs_census_more_than(row, count))
        count *= 2;
    return count;
}

static uint64_t gpu_key(int gpu)
{
    uint32_t mixed = 0;
    for (int i = 0; i < GS_UUID_BYTES; i++)
        mixed = mixed * 16777619U + gs_slice.limits->gpus[gpu].uuid[i];
    return mixed % GPU_KEYS;
}

static uint64_t level_at(int gpu, uint32_t level)
{
    return ((GPU_KEYS + gpu_key(gpu)) << 8 | level) * KEYS;
}

/* Moves one of this process's locks to `first` + (wanted - 1) * `step`. 0 is no lock. */
static void move_mark(uint8_t *marked, uint32_t wanted, uint64_t first, uint64_t step)
{
    if (wanted == *marked)
        return;
    if (wanted)
        gs_lock_byte(census.fd, F_RDLCK, first + (wanted - 1) * step);
    if (*marked)
        gs_lock_byte(census.fd, F_UNLCK, first + (*marked - 1U) * step);
    *marked = (uint8_t)wanted;
}

static uint64_t slice_key(void)
{
    return gs_slice.limits->slice_key % KEYS;
}

void gs_census_mark(int gpu, enum gs_standing standing, uint32_t stretch[GS_OPINIONS])
{
    if (descriptor() < 0)
        return;
    bool busy = standing != GS_IDLE;
    move_mark(&census.standings[gpu], busy ? standing + 1 : 0, level_at(gpu, 0) + slice_key(),
              KEYS);
    for (uint32_t opinion = 0; opinion < GS_OPINIONS; opinion++) {
        uint32_t *value = &stretch[opinion];
        uint64_t first = level_at(gpu, (opinion + 1) * LEVELS_EACH);
        move_mark(&census.opinions[gpu][opinion], busy && *value ? *value + 1 : 0, first, KEYS);
        while (others_hold(first + (*value + 1) * KEYS, (GS_MOST_STRETCH - *value) * KEYS))
            ++*value;
    }
}

bool gs_census_has_rival(int gpu, enum gs_standing standing)
{
    uint64_t key = slice_key();
    uint64_t first = level_at(gpu, standing);
    return descriptor() >= 0 &&
           (others_hold(first, key) || others_hold(first + key + 1, KEYS - key - 1));
}

static uint64_t claims_at(int gpu, uint64_t key)
{
    return CLAIMS + (gpu_key(gpu) * KEYS + key) * SLICE_CLAIMS;
}

void gs_census_claim(int gpu, double busy)
{
    uint64_t own = claims_at(gpu, slice_key()) + gs_region_own_index(&gs_slice) * PERCENTS;
    if (descriptor() >= 0)
        move_mark(&census.claims[gpu], (uint32_t)(busy * 100 + 0.5), own + 1, 1);
}

/* The kernel names any one lock of a range, so the rest are looked for on both sides of it. */
double gs_census_rival_claims(int gpu)
{
    struct {
        uint64_t from, to;
    } unsearched[MOST_CLAIMS + 2] = {
        {claims_at(gpu, 0), claims_at(gpu, slice_key())},
        {claims_at(gpu, slice_key() + 1), claims_at(gpu, KEYS)},
    };
    uint64_t percent = 0;
    for (int count = descriptor() < 0 ? 0 : 2, found = 0; count > 0 && found < MOST_CLAIMS;) {
        uint64_t from = unsearched[count - 1].from;
        uint64_t to = unsearched[--count].to;
        struct flock lock = {
            .l_type = F_WRLCK, .l_start = (off_t)from, .l_len = (off_t)(to - from)};
        if (from >= to || gs_syscall(SYS_fcntl, census.fd, F_OFD_GETLK, (long)&lock, 0) != 0 ||
            lock.l_type == F_UNLCK)
            continue;
        uint64_t claim = (uint64_t)lock.l_start / PERCENTS * PERCENTS;
        percent += (uint64_t)lock.l_start - claim;
        found++;
        unsearched[count++].to = claim;
        unsearched[count].from = claim + PERCENTS;
        unsearched[count++].to = to;
    }
    return (double)gs_min(percent, 100) / 100;
}

void gs_census_forget(void)
{
    if (is_open())
        gs_drop_fd(&census.fd);
    memset(&census, 0, sizeof census);
}
