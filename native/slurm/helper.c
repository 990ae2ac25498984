#include "helper.h"

#include <errno.h>
#include <fcntl.h>
#include <grp.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEADLINE_SECONDS 120
#define MAX_ARGS 24
#define FIXED_ARGS 3 /* PROGRAM slurm CALL */
#define EXIT_CANNOT_EXEC 127

static const char *value_of(const char *word, const char *name)
{
    size_t length = strlen(name);
    return strncmp(word, name, length) == 0 && word[length] == '=' ? word + length + 1 : NULL;
}

struct helper read_helper(int count, char **argv)
{
    struct helper helper = {.program = "/usr/bin/gpuslice"};
    for (int i = 0; i < count; i++) {
        helper.program = value_of(argv[i], "hook") ?: helper.program;
        helper.config = value_of(argv[i], "config") ?: helper.config;
    }
    return helper;
}

/* slurmstepd may have the job's groups and umask, which gpuslice's state files must not inherit. */
static bool drop_job_credentials(void)
{
    umask(022);
    return geteuid() != 0 || (setgroups(0, NULL) == 0 && setresgid(0, 0, 0) == 0);
}

/* Runs in the forked child. slurmstepd has threads, so nothing here may allocate or lock. */
static _Noreturn void exec_helper(char **argv, int mount_ns_fd, int output)
{
    static char *const ENVIRONMENT[] = {"PATH=/usr/sbin:/usr/bin:/sbin:/bin", NULL};
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
    signal(SIGALRM, SIG_DFL);
    alarm(DEADLINE_SECONDS);
    if ((mount_ns_fd < 0 || setns(mount_ns_fd, CLONE_NEWNS) == 0) && chdir("/") == 0 &&
        drop_job_credentials() && dup2(output, STDOUT_FILENO) >= 0 &&
        dup2(output, STDERR_FILENO) >= 0)
        execve(argv[0], argv, ENVIRONMENT);
    _exit(EXIT_CANNOT_EXEC);
}

/* Output that does not fit is read and discarded, so that the child never blocks. */
static void read_reply(int input, struct reply *reply)
{
    size_t length = 0;
    char chunk[1024];
    for (ssize_t got; (got = TEMP_FAILURE_RETRY(read(input, chunk, sizeof chunk))) > 0;) {
        size_t room = sizeof reply->text - 1 - length;
        size_t kept = (size_t)got < room ? (size_t)got : room;
        memcpy(reply->text + length, chunk, kept);
        length += kept;
    }
    reply->text[length] = '\0';
}

static int run(char **argv, int mount_ns_fd, struct reply *reply)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    pid_t child = fork();
    if (child == 0)
        exec_helper(argv, mount_ns_fd, ends[1]);
    close(ends[1]);
    read_reply(ends[0], reply);
    close(ends[0]);

    int status = 0;
    if (child < 0 || TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) < 0 || !WIFEXITED(status))
        return -1;
    return WEXITSTATUS(status);
}

static bool add_option(char **argv, int *count, struct argument argument)
{
    if (!argument.value)
        return true;
    if (*count == MAX_ARGS || asprintf(&argv[*count], "--%s=%s", argument.name, argument.value) < 0)
        return false;
    ++*count;
    return true;
}

int call_helper(const struct helper *helper, const char *call, const struct argument *arguments,
                int mount_ns_fd, struct reply *reply)
{
    char *argv[MAX_ARGS + 1] = {(char *)helper->program, "slurm", (char *)call};
    int count = FIXED_ARGS;
    bool built = add_option(argv, &count, (struct argument){"config", helper->config});
    for (; built && arguments->name; arguments++)
        built = add_option(argv, &count, *arguments);

    reply->text[0] = '\0';
    int status = built ? run(argv, mount_ns_fd, reply) : -1;
    while (count > FIXED_ARGS)
        free(argv[--count]);
    if (status != 0 && reply->text[0] == '\0')
        snprintf(reply->text, sizeof reply->text,
                 "gpuslice: %s %s; ask the administrator to run `gpuslice doctor` on this node\n",
                 helper->program, status == EXIT_CANNOT_EXEC ? "cannot be run" : "gave no answer");
    return status;
}

char *take_field(struct reply *reply, const char *name)
{
    for (char *line = reply->text, *end; (end = strchr(line, '\n')); line = end + 1) {
        const char *value = value_of(line, name);
        if (!value)
            continue;
        char *copy = strndup(value, (size_t)(end - value));
        memmove(line, end + 1, strlen(end + 1) + 1);
        return copy;
    }
    return NULL;
}
