#include "descriptors.h"

#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

union attachment {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
};

static struct sockaddr_un address_of(const char *name)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%s", name);
    return address;
}

int open_mailbox(const char *name)
{
    struct sockaddr_un address = address_of(name);
    int mailbox = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (mailbox < 0 || bind(mailbox, (struct sockaddr *)&address, sizeof address) == 0)
        return mailbox;
    close(mailbox);
    return -1;
}

int send_descriptor(const char *name, int fd)
{
    struct sockaddr_un address = address_of(name);
    union attachment attachment = {.header = {.cmsg_len = CMSG_LEN(sizeof fd),
                                              .cmsg_level = SOL_SOCKET,
                                              .cmsg_type = SCM_RIGHTS}};
    memcpy(CMSG_DATA(&attachment.header), &fd, sizeof fd);
    struct msghdr message = {.msg_name = &address,
                             .msg_namelen = sizeof address,
                             .msg_control = &attachment,
                             .msg_controllen = sizeof attachment};
    int sender = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (sender < 0)
        return -1;
    ssize_t sent = sendmsg(sender, &message, 0);
    close(sender);
    return sent < 0 ? -1 : 0;
}

int receive_descriptor(int mailbox)
{
    union attachment attachment;
    struct msghdr message = {.msg_control = &attachment, .msg_controllen = sizeof attachment};
    int fd = -1;
    if (recvmsg(mailbox, &message, MSG_CMSG_CLOEXEC) >= 0 && CMSG_FIRSTHDR(&message))
        memcpy(&fd, CMSG_DATA(&attachment.header), sizeof fd);
    return fd;
}
