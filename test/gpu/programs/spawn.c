/* For each line of input, starts /bin/true 100 times and prints the mean in microseconds. */
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define STARTS 100

static double now_us(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3;
}

int main(void)
{
    for (char line[64]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        double began = now_us();
        for (int i = 0; i < STARTS; i++) {
            pid_t child = 0;
            if (posix_spawn(&child, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, environ))
                return 1;
            waitpid(child, NULL, 0);
        }
        printf("{\"us\":%.2f}\n", (now_us() - began) / STARTS);
    }
    return 0;
}
