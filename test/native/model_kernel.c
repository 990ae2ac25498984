/* The clock, and the host-wide file with its one-byte OFD read locks and its futexes. */
#include "model_kernel.h"

#include "model.h"

#include <stdlib.h>

uint64_t model_now(void)
{
    return model.elapsed_ns + model.clock_offset;
}

/* The lock file is the only file that the throttle opens. A descriptor is the process's index. */
int gs_region_open(const struct gs_region *region, const char *name, int flags)
{
    (void)region;
    (void)name;
    (void)flags;
    return (int)(model.calling - model.processes);
}

void model_drop_fd(const int *fd)
{
    (void)fd;
}

static uint32_t page[1024];

void *model_map(size_t bytes, int protection, int flags, int fd)
{
    (void)flags;
    (void)fd;
    return bytes == sizeof page && protection == PROT_READ ? page : NULL;
}

bool model_fstat(int fd, struct stat *out)
{
    (void)fd;
    *out = (struct stat){.st_ino = 1, .st_size = sizeof page};
    return true;
}

bool model_lock_byte(int fd, short type, uint64_t at)
{
    for (int i = 0; i < model.lock_count; i++)
        if (model.locks[i].fd == fd && model.locks[i].at == at)
            model.locks[i] = model.locks[--model.lock_count];
    if (type != F_UNLCK)
        model.locks[model.lock_count++] = (struct model_lock){fd, at};
    return true;
}

int model_locks_at(uint64_t at)
{
    int count = 0;
    for (int i = 0; i < model.lock_count; i++)
        count += model.locks[i].at == at;
    return count;
}

/* Like F_OFD_GETLK, it finds any one lock in the range, and overlooks the caller's own. */
static const struct model_lock *find_lock(int fd, uint64_t at, uint64_t length)
{
    for (const struct model_lock *lock = model.locks; lock < model.locks + model.lock_count; lock++)
        if (lock->at - at < length && lock->fd != fd)
            return lock;
    return NULL;
}

int model_range_locked(int fd, int command, uint64_t at, uint64_t length)
{
    if (command != F_OFD_GETLK)
        abort();
    return find_lock(fd, at, length) != NULL;
}

static uint64_t ns_of(long timespec)
{
    const struct timespec *time = (const struct timespec *)timespec;
    return time ? (uint64_t)time->tv_sec * GS_SECOND + (uint64_t)time->tv_nsec : UINT64_MAX;
}

static long futex_wait(long word, uint32_t bits, uint64_t until)
{
    struct model_thread *self = model.running;
    self->futex = (const void *)word;
    self->futex_bits = bits;
    self->woken = false;
    model_thread_sleep_until(until);
    self->futex = NULL;
    return self->woken ? 0 : -ETIMEDOUT;
}

/* A process that is stopped has left the futex's queue. */
static long futex_wake(long word, uint32_t bits)
{
    for (int i = 0; i < model.process_count; i++) {
        struct model_thread *thread = &model.processes[i].priority_thread;
        if (thread->futex == (const void *)word && (thread->futex_bits & bits) &&
            model.elapsed_ns >= model.processes[i].stopped_until) {
            thread->woken = true;
            thread->wake_at = model.elapsed_ns;
        }
    }
    return 0;
}

/* CLOCK_MONOTONIC is the time that has elapsed. */
long model_futex(long number, long word, long operation, long value, long timeout, long other,
                 long value3)
{
    (void)value;
    (void)other;
    if (number != SYS_futex)
        abort();
    model.polls += operation == FUTEX_CMP_REQUEUE_PRIVATE || operation == FUTEX_WAKE_BITSET;
    switch (operation) {
    case FUTEX_CMP_REQUEUE_PRIVATE:
        return *(const uint32_t *)word == (uint32_t)value3 ? 0 : -EAGAIN;
    case FUTEX_WAIT_BITSET:
        return futex_wait(word, (uint32_t)value3, ns_of(timeout));
    case FUTEX_WAIT_PRIVATE:
        return futex_wait(word, UINT32_MAX, gs_sum(model.elapsed_ns, ns_of(timeout)));
    case FUTEX_WAKE_BITSET:
        return futex_wake(word, (uint32_t)value3);
    case FUTEX_WAKE_PRIVATE:
        return futex_wake(word, UINT32_MAX);
    default:
        abort();
    }
}

long model_syscall(long number, long a, long b, long c, long d)
{
    if (number == SYS_futex)
        return model_futex(number, a, b, c, d, 0, 0);
    if (number == SYS_clock_gettime && a == CLOCK_MONOTONIC) {
        *(struct timespec *)b = gs_timespec(model.elapsed_ns);
        return 0;
    }
    if (number != SYS_fcntl || b != F_OFD_GETLK)
        abort();
    struct flock *range = (struct flock *)c;
    const struct model_lock *lock =
        find_lock((int)a, (uint64_t)range->l_start, (uint64_t)range->l_len);
    if (lock)
        *range = (struct flock){.l_type = F_RDLCK, .l_start = (off_t)lock->at, .l_len = 1};
    else
        range->l_type = F_UNLCK;
    return 0;
}
