/* The clock, and the host-wide lock file with its one-byte OFD read locks. */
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

bool model_fstat(int fd, struct stat *out)
{
    (void)fd;
    *out = (struct stat){.st_ino = 1};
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

long model_syscall(long number, long a, long b, long c, long d)
{
    (void)d;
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
