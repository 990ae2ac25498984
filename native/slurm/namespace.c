#include "namespace.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <unistd.h>

/*
 * Tasks send descriptors to this socket. Nobody receives them, so they stay open until slurmstepd
 * exits.
 */
static int fd_store[2] = {-1, -1};

void prepare_namespaces(void)
{
    socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, fd_store);
}

/* Errors are ignored: few programs need the namespace kept, so a failure must not stop the task. */
static void keep_open(int fd)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {0};
    struct iovec byte = {.iov_base = "", .iov_len = 1};
    struct msghdr message = {.msg_iov = &byte,
                             .msg_iovlen = 1,
                             .msg_control = control,
                             .msg_controllen = sizeof control};
    struct cmsghdr *header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(sizeof fd);
    memcpy(CMSG_DATA(header), &fd, sizeof fd);
    sendmsg(fd_store[1], &message, MSG_NOSIGNAL);
}

int enter_own_namespace(void)
{
    if (unshare(CLONE_NEWNS) < 0 || mount(NULL, "/", NULL, MS_REC | MS_SLAVE, NULL) < 0)
        return errno;
    int own = open("/proc/self/ns/mnt", O_RDONLY | O_CLOEXEC);
    if (own >= 0) {
        keep_open(own);
        close(own);
    }
    return 0;
}
