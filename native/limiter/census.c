#include "limiter/census.h"

#include "limiter/process.h"

#include <string.h>

#define SEATS 4096U
#define LOOKS_FOR_A_GAP 4

/* A mark's offset: 1, 24 bits of the GPU's UUID, 8 of level, 24 of the slice's key. */
#define KEYS (1ULL << 24)
#define PRESENT (GS_MOST_STRETCH + 1) /* the level that only says "busy" */

static struct {
    bool opened;
    int fd;
    uint64_t inode, device;
    uint32_t cursor;
    uint16_t seats[GS_ROWS][GS_MAX_GPUS]; /* plus 1 */
    uint8_t levels[GS_MAX_GPUS];          /* plus 1 */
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

static uint64_t level_at(int gpu, uint32_t level)
{
    uint32_t mixed = 0;
    for (int i = 0; i < GS_UUID_BYTES; i++)
        mixed = mixed * 16777619U + gs_slice.limits->gpus[gpu].uuid[i];
    return ((KEYS + mixed % KEYS) << 8 | level) * KEYS;
}

void gs_census_contest(int gpu, bool busy, struct gs_contest *contest)
{
    contest->stretch = gs_turns_stretch(contest->turn_us, contest->contexts);
    if (descriptor() < 0)
        return;

    uint64_t key = gs_slice.limits->slice_key % KEYS;
    uint8_t *marked = &census.levels[gpu];
    uint8_t wanted = busy ? (uint8_t)(contest->stretch + 1) : 0;
    if (wanted != *marked) {
        gs_lock_byte(census.fd, wanted ? F_RDLCK : F_UNLCK, level_at(gpu, PRESENT) + key);
        if (wanted)
            gs_lock_byte(census.fd, F_RDLCK, level_at(gpu, wanted - 1U) + key);
        if (*marked)
            gs_lock_byte(census.fd, F_UNLCK, level_at(gpu, *marked - 1U) + key);
        *marked = wanted;
    }

    uint64_t present = level_at(gpu, PRESENT);
    contest->rivals = others_hold(present, key) || others_hold(present + key + 1, KEYS - key - 1);
    for (uint32_t level = contest->stretch + 1; level <= GS_MOST_STRETCH; level++) {
        if (!others_hold(level_at(gpu, level), present - level_at(gpu, level)))
            break;
        contest->stretch = level;
    }
}

void gs_census_forget(void)
{
    if (is_open())
        gs_drop_fd(&census.fd);
    memset(&census, 0, sizeof census);
}
