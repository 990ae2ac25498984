/*
 * Who belongs to the simulated host. Engines move their children to other cgroups, sessions and
 * mount namespaces, but leave the time namespace alone, so one with no offset serves as the mark.
 * (A PID namespace would do too, but a test's PIDs would then differ from its host's.)
 */
#include "driver.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#define ROUNDS 500
#define ROUND_US 10000

void mark_descendants(void)
{
    /* A kernel without time namespaces leaves the mount namespace as the only mark. */
    if (unshare(CLONE_NEWTIME) < 0 && errno != EINVAL)
        die("cannot make a time namespace");
}

static void join(pid_t driver, const char *name, bool required)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/ns/%s", driver, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0 ? required : setns(fd, 0) < 0)
        die(path);
}

void join_host(pid_t driver)
{
    char *directory = getcwd(NULL, 0);
    join(driver, "time_for_children", false);
    join(driver, "net", true);
    join(driver, "mnt", true);
    if (!directory || chdir(directory) < 0)
        die("cannot keep the working directory");
    free(directory);
}

static ino_t namespace_of(pid_t pid, const char *name)
{
    char path[64];
    struct stat found;
    snprintf(path, sizeof path, "/proc/%d/ns/%s", pid, name);
    return stat(path, &found) == 0 ? found.st_ino : 0;
}

static unsigned kill_members(const char *kind, ino_t namespace)
{
    unsigned killed = 0;
    DIR *proc = opendir("/proc");
    if (!proc)
        die("/proc");
    for (struct dirent *entry; (entry = readdir(proc));) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        if (pid > 1 && pid != getpid() && namespace_of(pid, kind) == namespace)
            killed += kill(pid, SIGKILL) == 0;
    }
    closedir(proc);
    return killed;
}

/* Acts only on a namespace that the driver does not share with whoever started it. */
static void end_members(const char *kind, ino_t namespace, ino_t outside)
{
    if (!namespace || !outside || namespace == outside)
        return;
    for (int round = 0; round < ROUNDS && kill_members(kind, namespace); round++)
        usleep(ROUND_US);
}

void end_descendants(void)
{
    end_members("time", namespace_of(getpid(), "time_for_children"),
                namespace_of(getpid(), "time"));
    end_members("mnt", namespace_of(getpid(), "mnt"), namespace_of(getppid(), "mnt"));
}
