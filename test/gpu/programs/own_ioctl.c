/* Linked into a program, this takes the driver's libraries round the limiter by a system call. */
#include <sys/syscall.h>
#include <unistd.h>

int ioctl(int fd, unsigned long request, void *argument)
{
    return (int)syscall(SYS_ioctl, fd, request, argument);
}
