/* A region in a temporary directory, as the host would have made it. */
#ifndef FIXTURE_H
#define FIXTURE_H

#include "shm/attach.h"

#define MIB (1ULL << 20)

struct fixture {
    char directory[64];
    struct gs_limits *limits;
    struct gs_usage *usage;
};

/* Two GPUs with this limit each. The first byte of a UUID is its index plus 1, and the rest 0. */
void fixture_create(struct fixture *fixture, uint64_t limit_bytes);

/* Makes it a swapping slice, with this allowance on each GPU. Call it before attaching. */
void fixture_add_swap(struct fixture *fixture, uint64_t allowance_bytes);

void fixture_remove(struct fixture *fixture);

/* Maps the region again. Each handle takes its own slot, so a thread can act as a process. */
struct gs_region fixture_attach(const struct fixture *fixture);

#endif
