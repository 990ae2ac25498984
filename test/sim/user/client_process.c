/* gpu-client's commands that concern the process itself. A failure's status is its errno. */
#include "client.h"
#include "descriptors.h"

#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

static int mailbox = -1;

static int status_of(long result)
{
    return result < 0 ? errno : 0;
}

static int own_pid(char **rest)
{
    (void)rest;
    tell(",\"pid\":%d", getpid());
    return 0;
}

static int deepbind(char **rest)
{
    (void)rest;
    library_flags |= RTLD_DEEPBIND;
    return 0;
}

static int sleep_ms(char **rest)
{
    return status_of(usleep((useconds_t)number(rest) * 1000));
}

/* Sleeps until a moment of the wall clock, in milliseconds, so that processes can act at once. */
static int wait_until(char **rest)
{
    uint64_t ms = number(rest);
    struct timespec moment = {(time_t)(ms / 1000), (long)(ms % 1000) * 1000000};
    return clock_nanosleep(CLOCK_REALTIME, TIMER_ABSTIME, &moment, NULL);
}

/* Runs commands that are separated by semicolons, as far as the first failure. */
static int run_all(char **rest)
{
    int status = 0;
    for (char *commands = *rest; !status && commands && *commands;)
        status = run_command(strsep(&commands, ";"));
    return status;
}

static _Noreturn int hold(char **rest)
{
    (void)rest;
    signal(SIGCHLD, SIG_IGN); /* as the init of a container, it reaps orphans */
    for (;;)
        pause();
}

/* The child runs the commands, reports through a pipe, and stays until it is killed. */
static int fork_child(char **rest)
{
    int report[2], status = ECHILD;
    if (pipe(report) < 0)
        return errno;
    signal(SIGCHLD, SIG_IGN);
    pid_t child = fork();
    if (child == 0) {
        for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
            dup2(report[0], fd); /* lets whoever reads the parent's output see its end */
        status = run_all(rest);
        if (write(report[1], &status, sizeof status) < 0)
            _exit(1);
        hold(rest);
    }
    close(report[1]);
    if (child < 0 || read(report[0], &status, sizeof status) < 0)
        status = errno;
    close(report[0]);
    tell(",\"pid\":%d", child);
    return status;
}

/* Starts afresh, under the same PID. */
static int exec_self(char **rest)
{
    (void)rest;
    answer(0);
    execl("/proc/self/exe", "gpu-client", NULL);
    exit(126);
}

static int exit_now(char **rest)
{
    answer(0);
    exit((int)number(rest));
}

static int listen_for_descriptors(char **rest)
{
    return status_of(mailbox = open_mailbox(word(rest, "")));
}

static int send_to(char **rest)
{
    const char *name = word(rest, "");
    return status_of(send_descriptor(name, (int)number(rest)));
}

static int receive(char **rest)
{
    (void)rest;
    int fd = receive_descriptor(mailbox), status = status_of(fd);
    tell(",\"fd\":%d", fd);
    return status;
}

static int close_descriptor(char **rest)
{
    return status_of(close((int)number(rest)));
}

const struct command process_commands[] = {
    {"pid", own_pid},
    {"deepbind", deepbind},
    {"sleep", sleep_ms},
    {"until", wait_until},
    {"all", run_all},
    {"hold", hold},
    {"fork", fork_child},
    {"exec", exec_self},
    {"exit", exit_now},
    {"listen", listen_for_descriptors},
    {"send", send_to},
    {"receive", receive},
    {"close", close_descriptor},
    {NULL, NULL},
};
