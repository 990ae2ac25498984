/* The processes that call the driver: their memory, descriptors and identity. */
#include "driver.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#define PIDFD_OF_THREAD O_EXCL /* Linux 6.9 */

struct process_list processes;

static struct iovec remote_range(uint64_t address, size_t bytes)
{
    return (struct iovec){(void *)address, bytes};
}

bool copy_in(const struct call *call, void *to, uint64_t from, size_t bytes)
{
    struct iovec local = {to, bytes}, remote = remote_range(from, bytes);
    return process_vm_readv(call->thread, &local, 1, &remote, 1, 0) == (ssize_t)bytes;
}

bool copy_out(const struct call *call, uint64_t to, const void *from, size_t bytes)
{
    struct iovec local = {(void *)from, bytes}, remote = remote_range(to, bytes);
    return process_vm_writev(call->thread, &local, 1, &remote, 1, 0) == (ssize_t)bytes;
}

/* The PID of the thread's process, on the host and in its own PID namespace. */
static bool read_pids(pid_t thread, pid_t *outer, pid_t *inner)
{
    char text[512];
    snprintf(text, sizeof text, "/proc/%d/status", thread);
    FILE *status = fopen(text, "re");
    if (!status)
        return false;
    bool found = false;
    while (!found && fgets(text, sizeof text, status))
        found = strncmp(text, "NStgid:", strlen("NStgid:")) == 0;
    fclose(status);
    if (found) {
        *outer = (pid_t)strtol(strchr(text, '\t'), NULL, 10);
        *inner = (pid_t)strtol(strrchr(text, '\t'), NULL, 10);
    }
    return found;
}

/* NULL if the thread has just been killed. */
struct process *process_of(pid_t thread)
{
    char path[64];
    struct stat pid_ns;
    pid_t outer, inner;
    snprintf(path, sizeof path, "/proc/%d/ns/pid", thread);
    if (!read_pids(thread, &outer, &inner) || stat(path, &pid_ns) < 0)
        return NULL;

    struct process *process;
    LIST_FOREACH(process, &processes, link)
    if (process->pid == outer && process->inner_pid == inner && process->pid_ns == pid_ns.st_ino)
        return process;
    process = zeroed(sizeof *process);
    process->pid = outer;
    process->inner_pid = inner;
    process->pid_ns = pid_ns.st_ino;
    LIST_INSERT_HEAD(&processes, process, link);
    return process;
}

/* 0 if the viewer cannot see it. Only the host's namespace is assumed to contain others. */
pid_t pid_seen_by(const struct process *viewer, const struct process *process)
{
    if (settings.host_pids || viewer->pid == viewer->inner_pid)
        return process->pid;
    return viewer->pid_ns == process->pid_ns ? process->inner_pid : 0;
}

/* A descriptor of ours for the same open file description, or -1. */
int borrow_descriptor(pid_t thread, int fd)
{
    pid_t outer, inner;
    int pidfd = (int)syscall(SYS_pidfd_open, thread, PIDFD_OF_THREAD);
    if (pidfd < 0 && read_pids(thread, &outer, &inner))
        pidfd = (int)syscall(SYS_pidfd_open, outer, 0);
    if (pidfd < 0)
        return -1;
    int borrowed = (int)syscall(SYS_pidfd_getfd, pidfd, fd, 0);
    close(pidfd);
    return borrowed;
}
