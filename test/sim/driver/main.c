/*
 * The simulated driver's two commands:
 *
 *   gpu-sim serve                 Act as the driver for the current namespaces, until stdin ends.
 *   gpu-sim enter PID COMMAND...  Exec COMMAND on the simulated host that the driver PID serves.
 *
 * A process cannot join an existing seccomp filter. So each `enter` installs its own, and sends the
 * listener descriptor to the driver.
 */
#include "../user/descriptors.h"
#include "driver.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define MAILBOX "gpu-sim"
#define MAX_LISTENERS 2048

_Noreturn void die(const char *what)
{
    fprintf(stderr, "gpu-sim: %s: %s\n", what, strerror(errno));
    exit(125);
}

void *zeroed(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory)
        die("calloc");
    return memory;
}

/* Returns false at the end of input. */
static bool read_console(void)
{
    static char text[4096];
    static size_t length;
    ssize_t got = read(STDIN_FILENO, text + length, sizeof text - length);
    if (got <= 0)
        return false;
    length += (size_t)got;
    for (char *end; (end = memchr(text, '\n', length));) {
        *end = '\0';
        run_console_command(text);
        length -= (size_t)(end + 1 - text);
        memmove(text, end + 1, length);
    }
    return true;
}

static int serve(void)
{
    enum {
        CONSOLE,
        ARRIVALS,
        FIRST_LISTENER,
    };
    static struct pollfd watched[MAX_LISTENERS];
    nfds_t count = FIRST_LISTENER;

    /* Only the end of stdin stops the driver, so that an interrupted test still tidies up. */
    signal(SIGINT, SIG_IGN);
    signal(SIGTERM, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    struct rlimit descriptors; /* each pinned object takes one */
    if (getrlimit(RLIMIT_NOFILE, &descriptors) == 0)
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){descriptors.rlim_max, descriptors.rlim_max});
    open_devices();
    mark_descendants();
    watched[CONSOLE] = (struct pollfd){.fd = STDIN_FILENO, .events = POLLIN};
    watched[ARRIVALS] = (struct pollfd){.fd = open_mailbox(MAILBOX), .events = POLLIN};
    if (watched[ARRIVALS].fd < 0)
        die("cannot listen for commands that enter");

    for (;;) {
        if (poll(watched, count, run_rings()) < 0)
            continue;
        if (watched[CONSOLE].revents && !read_console())
            break;
        for (nfds_t i = count; i-- > FIRST_LISTENER;) {
            if (watched[i].revents & POLLIN) {
                answer_next_call(watched[i].fd);
            } else if (watched[i].revents & POLLHUP) {
                close(watched[i].fd);
                watched[i] = watched[--count];
            }
        }
        if (watched[ARRIVALS].revents && count < MAX_LISTENERS) {
            int listener = receive_descriptor(watched[ARRIVALS].fd);
            if (listener >= 0)
                watched[count++] = (struct pollfd){.fd = listener, .events = POLLIN};
        }
    }
    end_descendants();
    return 0;
}

static int enter(pid_t driver, char **command)
{
    join_host(driver);
    if (send_descriptor(MAILBOX, listen_to_own_ioctls()) < 0)
        die("cannot reach the simulated driver");
    execvp(command[0], command);
    die(command[0]);
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "serve") == 0)
        return serve();
    if (argc > 3 && strcmp(argv[1], "enter") == 0)
        return enter((pid_t)strtol(argv[2], NULL, 10), argv + 3);
    fputs("usage: gpu-sim serve | gpu-sim enter PID COMMAND...\n", stderr);
    return 2;
}
