#include "check.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_TESTS 64

static struct {
    const char *name;
    void (*run)(void);
} tests[MAX_TESTS];
static int test_count;
static bool failing;
static unsigned current_seed;
static uint64_t state;

void check_register(const char *name, void (*test)(void))
{
    if (test_count == MAX_TESTS)
        abort();
    tests[test_count].name = name;
    tests[test_count++].run = test;
}

void check_within(double value, double low, double high, const char *what, const char *file,
                  int line)
{
    if (value >= low && value <= high)
        return;
    printf("%s:%d: seed %u: %s is %.12g, not from %.12g to %.12g\n", file, line, current_seed, what,
           value, low, high);
    failing = true;
}

bool check_seed(unsigned seed, unsigned count)
{
    const char *more = getenv("GPUSLICE_SEEDS");
    current_seed = seed;
    state = seed * 0x9e3779b97f4a7c15ULL;
    return seed <= (more ? strtoul(more, NULL, 10) : count);
}

double random_in(double low, double high)
{
    state = state * 6364136223846793005ULL + 1442695040888963407ULL;
    return low + (high - low) * (double)(state >> 11) / (double)(1ULL << 53);
}

/* An argument picks the tests whose names contain it. Running none is a failure. */
int main(int count, char **arguments)
{
    int passed = 0;
    int failed = 0;
    for (int i = 0; i < test_count; i++) {
        if (count > 1 && !strstr(tests[i].name, arguments[1]))
            continue;
        failing = false;
        check_seed(0, 0);
        tests[i].run();
        printf("%s %s\n", failing ? "FAILED" : "ok", tests[i].name);
        *(failing ? &failed : &passed) += 1;
    }
    printf("%d passed, %d failed\n", passed, failed);
    return failed != 0 || passed == 0;
}
