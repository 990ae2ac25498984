/* A test is a function that makes CHECKs. A failed one reports, and the test goes on. */
#ifndef CHECK_H
#define CHECK_H

#include <stdbool.h>
#include <stdint.h>

void check_register(const char *name, void (*test)(void));
void check_within(double value, double low, double high, const char *what, const char *file,
                  int line);

#define TEST(name)                                                                                 \
    static void name(void);                                                                        \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        check_register(#name, name);                                                               \
    }                                                                                              \
    static void name(void)

#define CHECK_WITHIN(value, low, high)                                                             \
    check_within((double)(value), (double)(low), (double)(high), #value, __FILE__, __LINE__)
#define CHECK_EQUAL(value, wanted) CHECK_WITHIN(value, wanted, wanted)
#define CHECK(condition) check_within(!!(condition), 1, 1, #condition, __FILE__, __LINE__)

/* Runs the statement after it once for each seed. GPUSLICE_SEEDS asks for more than `count`. */
#define FOR_SEEDS(count) for (unsigned seed_ = 1; check_seed(seed_, count); seed_++)
bool check_seed(unsigned seed, unsigned count);

/* A pseudo-random number in [low, high), determined by the current seed. */
double random_in(double low, double high);

#endif
