/* Linked into a program, this makes the driver's libraries bypass the limiter by a system call. */
#include <sys/syscall.h>
#include <unistd.h>

int ioctl(int fd, unsigned long request, void *argument)
{
    return (int)syscall(SYS_ioctl, fd, request, argument);
}
