/*
 * Raw system calls and small helpers, for code that runs inside other people's programs. The calls
 * return a negative errno and leave `errno` alone. They bypass libc, so no interposer sees them:
 * not a sanitizer, not libfaketime, and not our own ioctl.
 */
#ifndef GPUSLICE_SYS_H
#define GPUSLICE_SYS_H

#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>

#define GS_MS 1000000ULL
#define GS_SECOND 1000000000ULL

#define GS_LOAD(field) __atomic_load_n(&(field), __ATOMIC_SEQ_CST)
#define GS_STORE(field, value) __atomic_store_n(&(field), (value), __ATOMIC_SEQ_CST)
#define GS_ADD(field, value) __atomic_add_fetch(&(field), (value), __ATOMIC_SEQ_CST)
#define GS_CAS(field, old, new) __sync_bool_compare_and_swap(&(field), (old), (new))

#define GS_COUNT(array) (sizeof(array) / sizeof((array)[0]))

static inline uint64_t gs_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t gs_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* Saturating addition. A sum over the usage file must not wrap, whatever the file holds. */
static inline uint64_t gs_sum(uint64_t a, uint64_t b)
{
    return a + b < a ? UINT64_MAX : a + b;
}

/* Saturating subtraction: a - b, or 0 if b is larger. */
static inline uint64_t gs_excess(uint64_t a, uint64_t b)
{
    return a > b ? a - b : 0;
}

/* `page` is a power of two. */
static inline uint64_t gs_round_up(uint64_t bytes, uint64_t page)
{
    return gs_sum(bytes, page - 1) & ~(page - 1);
}

static inline long gs_syscall6(long number, long a, long b, long c, long d, long e, long f)
{
#if defined(__x86_64__)
    register long r10 __asm__("r10") = d;
    register long r8 __asm__("r8") = e;
    register long r9 __asm__("r9") = f;
    __asm__ volatile("syscall"
                     : "+a"(number)
                     : "D"(a), "S"(b), "d"(c), "r"(r10), "r"(r8), "r"(r9)
                     : "rcx", "r11", "memory");
    return number;
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number;
    register long x0 __asm__("x0") = a;
    register long x1 __asm__("x1") = b;
    register long x2 __asm__("x2") = c;
    register long x3 __asm__("x3") = d;
    register long x4 __asm__("x4") = e;
    register long x5 __asm__("x5") = f;
    __asm__ volatile("svc 0"
                     : "+r"(x0)
                     : "r"(x8), "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5)
                     : "memory");
    return x0;
#else
#error "gpuslice runs on x86-64 and arm64"
#endif
}

static inline long gs_syscall(long number, long a, long b, long c, long d)
{
    return gs_syscall6(number, a, b, c, d, 0, 0);
}

/* Whether a system call's result is a negative errno. */
static inline bool gs_failed(long result)
{
    return (unsigned long)result > -4096UL;
}

static inline int gs_open(const char *path, int flags)
{
    return (int)gs_syscall(SYS_openat, AT_FDCWD, (long)path, flags | O_CLOEXEC, 0);
}

static inline void gs_drop_fd(const int *fd)
{
    if (*fd >= 0)
        gs_syscall(SYS_close, *fd, 0, 0, 0);
}
#define GS_SCOPED_FD __attribute__((cleanup(gs_drop_fd)))

static inline bool gs_fstat(int fd, struct stat *out)
{
    *out = (struct stat){0};
    return gs_syscall(SYS_fstat, fd, (long)out, 0, 0) == 0;
}

static inline bool gs_stat(const char *path, struct stat *out)
{
    *out = (struct stat){0};
    return gs_syscall(SYS_newfstatat, AT_FDCWD, (long)path, (long)out, 0) == 0;
}

/* Returns NULL on failure. */
static inline void *gs_map(size_t bytes, int protection, int flags, int fd)
{
    long at = gs_syscall6(SYS_mmap, 0, (long)bytes, protection, flags, fd, 0);
    return gs_failed(at) ? NULL : (void *)at;
}

static inline void gs_unmap(const void *at, size_t bytes)
{
    if (at)
        gs_syscall(SYS_munmap, (long)at, (long)bytes, 0, 0);
}

/*
 * Allocates or enlarges zeroed memory, or returns NULL and leaves `old` alone. The limiter cannot
 * use malloc, since an allocator's locks may be held by a thread that is waiting for ours.
 */
static inline void *gs_grow(void *old, size_t old_bytes, size_t new_bytes)
{
    if (!old)
        return gs_map(new_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    long at = gs_syscall(SYS_mremap, (long)old, (long)old_bytes, (long)new_bytes, MREMAP_MAYMOVE);
    return gs_failed(at) ? NULL : (void *)at;
}

/*
 * Makes room for `count` items in an array, and returns its address, which may have changed. On
 * failure it returns NULL, and leaves the array and its capacity alone.
 */
static inline void *gs_grow_array(void *items, size_t *capacity, size_t count, size_t item_bytes)
{
    if (count <= *capacity)
        return items;
    size_t larger = 2 * count;
    void *moved = gs_grow(items, *capacity * item_bytes, larger * item_bytes);
    if (moved)
        *capacity = larger;
    return moved;
}

/* Nanoseconds of CLOCK_REALTIME, the one clock that a time namespace does not shift. */
static inline uint64_t gs_now(void)
{
    struct timespec now = {0};
    gs_syscall(SYS_clock_gettime, CLOCK_REALTIME, (long)&now, 0, 0);
    return (uint64_t)now.tv_sec * GS_SECOND + (uint64_t)now.tv_nsec;
}

static inline struct timespec gs_timespec(uint64_t ns)
{
    return (struct timespec){.tv_sec = (time_t)(ns / GS_SECOND), .tv_nsec = (long)(ns % GS_SECOND)};
}

/* A signal's handler runs as usual, and only cuts the sleep short. */
static inline void gs_sleep(uint64_t ns)
{
    struct timespec pause = gs_timespec(ns);
    gs_syscall(SYS_nanosleep, (long)&pause, 0, 0, 0);
}

/* Takes or drops (F_UNLCK) a lock that belongs to the open file description. Never waits. */
static inline bool gs_lock_byte(int fd, short type, uint64_t at)
{
    struct flock range = {.l_type = type, .l_start = (off_t)at, .l_len = 1};
    return gs_syscall(SYS_fcntl, fd, F_OFD_SETLK, (long)&range, 0) == 0;
}

/*
 * Returns 1 if any part of the range is locked, 0 if not, or a negative errno. With F_OFD_GETLK,
 * locks held through `fd`'s own open file description do not count; with F_GETLK they do.
 */
static inline int gs_range_locked(int fd, int command, uint64_t at, uint64_t length)
{
    if (length == 0)
        return 0;
    struct flock range = {.l_type = F_WRLCK, .l_start = (off_t)at, .l_len = (off_t)length};
    long result = gs_syscall(SYS_fcntl, fd, command, (long)&range, 0);
    return result < 0 ? (int)result : range.l_type != F_UNLCK;
}

#endif
