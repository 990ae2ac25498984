#include "limiter/swap/gate.h"

#include "nolibc/mutex.h"

#include <limits.h>

#define CLOSED (1U << 31)

static uint32_t state; /* a futex: CLOSED, and the number of threads inside */
static __thread uint32_t depth __attribute__((tls_model("initial-exec")));

static void wake_all(void)
{
    gs_syscall(SYS_futex, (long)&state, FUTEX_WAKE_PRIVATE, INT_MAX, 0);
}

void gs_gate_enter(void)
{
    if (depth++ > 0)
        return;
    for (;;) {
        uint32_t seen = GS_LOAD(state);
        if (seen & CLOSED)
            gs_futex_wait(&state, seen, NULL);
        else if (GS_CAS(state, seen, seen + 1))
            return;
    }
}

void gs_gate_leave(void)
{
    if (--depth == 0 && GS_ADD(state, -1) == CLOSED)
        wake_all();
}

void gs_gate_close(void)
{
    for (uint32_t seen = GS_ADD(state, CLOSED); seen != CLOSED; seen = GS_LOAD(state))
        gs_futex_wait(&state, seen, NULL);
}

void gs_gate_open(void)
{
    GS_STORE(state, 0);
    wake_all();
}

void gs_gate_after_fork(void)
{
    state = depth > 0;
}
