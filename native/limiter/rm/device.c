#include "limiter/rm/device.h"

#include "nolibc/sys.h"

static const char *const paths[] = {
    [GS_DEVICE_CONTROL] = "/dev/nvidiactl",
    [GS_DEVICE_UVM] = "/dev/nvidia-uvm",
};

/* A nonzero number that identifies a file. All nodes of one character device get the same one. */
static uint64_t identity(const struct stat *status)
{
    if (S_ISCHR(status->st_mode))
        return status->st_rdev << 1 | 1;
    return ((status->st_dev << 40 ^ status->st_ino) << 2) | 2;
}

bool gs_device_is(int fd, enum gs_device device)
{
    static uint64_t known[GS_COUNT(paths)];
    struct stat opened;
    struct stat named;
    if (!gs_fstat(fd, &opened))
        return false;
    if (identity(&opened) == GS_LOAD(known[device]))
        return true;
    if (!gs_stat(paths[device], &named))
        return false;
    GS_STORE(known[device], identity(&named));
    return identity(&opened) == identity(&named);
}

int gs_device_open(enum gs_device device)
{
    return gs_open(paths[device], O_RDONLY);
}

int gs_device_open_card(unsigned minor)
{
    char path[sizeof "/dev/nvidia255"] = "/dev/nvidia";
    char *digit = path + sizeof "/dev/nvidia" - 1;
    for (unsigned place = 100; place > 0; place /= 10)
        if (minor >= place || place == 1)
            *digit++ = (char)('0' + minor / place % 10);
    return gs_open(path, O_RDWR | O_NOCTTY | O_NOFOLLOW);
}

long gs_device_ioctl(int fd, unsigned long request, void *argument)
{
    return gs_syscall(SYS_ioctl, fd, (long)request, (long)argument, 0);
}
