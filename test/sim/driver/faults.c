/* Failures and stalls that a test has asked for. */
#include "driver.h"

static struct fault faults[32];
static unsigned fault_count;
unsigned faults_hit;

bool add_fault(struct fault fault)
{
    if (fault_count == COUNT_OF(faults))
        return false;
    faults[fault_count++] = fault;
    return true;
}

void clear_faults(void)
{
    fault_count = 0;
}

static bool belongs_to(pid_t thread, pid_t pid)
{
    const struct process *process = process_of(thread);
    return process && process->pid == pid;
}

struct fault take_fault(uint32_t escape, uint32_t selector, pid_t thread)
{
    for (struct fault *fault = faults; fault < faults + fault_count; fault++) {
        if (!fault->times || fault->escape != escape ||
            (fault->selector && fault->selector != selector) ||
            (fault->pid && !belongs_to(thread, fault->pid)))
            continue;
        if (fault->skip) {
            fault->skip--;
            continue;
        }
        fault->times--;
        faults_hit++;
        return *fault;
    }
    return (struct fault){.effect = EFFECT_NONE};
}
