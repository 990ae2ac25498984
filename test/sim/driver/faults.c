/* Failures and stalls that a test has asked for. */
#include "driver.h"

static struct fault faults[32];
static unsigned fault_count;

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

struct fault take_fault(uint32_t escape, uint32_t selector)
{
    for (struct fault *fault = faults; fault < faults + fault_count; fault++) {
        if (!fault->times || fault->escape != escape ||
            (fault->selector && fault->selector != selector))
            continue;
        if (fault->skip) {
            fault->skip--;
            continue;
        }
        fault->times--;
        return *fault;
    }
    return (struct fault){.effect = EFFECT_NONE};
}
