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
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define ROUNDS 5000
#define ROUND_US 1000

/* In /proc/PID/stat, counted from the name. */
#define FIELDS_BEFORE_FLAGS 7
#define PF_EXITING 4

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

/* Visits the other processes of a namespace, again and again until no visit returns true. */
static void visit_until_done(const char *kind, ino_t namespace, bool (*visit)(pid_t pid))
{
    bool more = namespace != 0;
    for (int round = 0; more && round < ROUNDS; round++) {
        DIR *proc = opendir("/proc");
        if (!proc)
            die("/proc");
        more = false;
        for (struct dirent *entry; (entry = readdir(proc));) {
            pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
            if (pid > 1 && pid != getpid() && namespace_of(pid, kind) == namespace)
                more |= visit(pid);
        }
        closedir(proc);
        if (more)
            usleep(ROUND_US);
    }
}

static bool kill_process(pid_t pid)
{
    return kill(pid, SIGKILL) == 0;
}

/* Acts only on a namespace that the driver does not share with whoever started it. */
static void end_members(const char *kind, ino_t namespace, ino_t outside)
{
    if (outside && namespace != outside)
        visit_until_done(kind, namespace, kill_process);
}

void end_descendants(void)
{
    end_members("time", namespace_of(getpid(), "time_for_children"),
                namespace_of(getpid(), "time"));
    end_members("mnt", namespace_of(getpid(), "mnt"), namespace_of(getppid(), "mnt"));
}

static bool thread_is_exiting(pid_t pid, const char *thread)
{
    char text[512];
    snprintf(text, sizeof text, "/proc/%d/task/%s/stat", pid, thread);
    FILE *file = fopen(text, "re");
    if (!file)
        return false;
    char *field = fgets(text, sizeof text, file) ? strrchr(text, ')') : NULL;
    fclose(file);
    if (!field || field[2] == 'Z' || field[2] == 'X')
        return false;
    for (int i = 0; field && i < FIELDS_BEFORE_FLAGS; i++)
        field = strchr(field + 1, ' ');
    return field && (strtoul(field, NULL, 10) & PF_EXITING);
}

static bool is_exiting(pid_t pid)
{
    char path[64];
    bool exiting = false;
    snprintf(path, sizeof path, "/proc/%d/task", pid);
    DIR *threads = opendir(path);
    if (!threads)
        return false;
    for (struct dirent *entry; !exiting && (entry = readdir(threads));)
        exiting = thread_is_exiting(pid, entry->d_name);
    closedir(threads);
    return exiting;
}

/* Lets the kernel finish with the processes that are ending in the thread's PID namespace. */
void await_exits_beside(pid_t thread)
{
    visit_until_done("pid", namespace_of(thread, "pid"), is_exiting);
}
