/*
 * The requests of the UVM device, and where each range of managed memory is. A range is in host
 * memory or on a GPU; which GPU is not modelled.
 */
#include "driver.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct uvm_range {
    struct uvm_range *next;
    uint64_t start, end;
    bool prefers_host, duplicates_reads, on_gpu;
};

union uvm_params {
    struct UVM_INITIALIZE_PARAMS initialize;
    struct UVM_VALIDATE_VA_RANGE_PARAMS range;
    struct UVM_SET_PREFERRED_LOCATION_PARAMS prefer;
    struct UVM_MIGRATE_PARAMS migrate;
};

uint64_t resident_bytes(const struct process *process)
{
    uint64_t bytes = 0;
    for (struct uvm_range *at = process->ranges; at; at = at->next)
        bytes += at->on_gpu ? at->end - at->start : 0;
    return bytes;
}

static void add_range(struct process *process, struct uvm_range range)
{
    struct uvm_range *added = zeroed(sizeof *added);
    *added = range;
    added->next = process->ranges;
    process->ranges = added;
}

static void split_at(struct process *process, uint64_t address)
{
    for (struct uvm_range *at = process->ranges; at; at = at->next) {
        if (at->start < address && address < at->end) {
            struct uvm_range upper = *at;
            upper.start = at->end = address;
            add_range(process, upper);
        }
    }
}

static bool is_cpu(const uint8_t *uuid)
{
    return memcmp(uuid, UVM_CPU_UUID, 16) == 0;
}

static void apply(uint32_t request, const union uvm_params *params, struct uvm_range *range)
{
    if (request == UVM_SET_PREFERRED_LOCATION) {
        range->prefers_host = is_cpu(params->prefer.preferredLocation);
    } else if (request == UVM_UNSET_PREFERRED_LOCATION) {
        range->prefers_host = false;
    } else if (request == UVM_ENABLE_READ_DUPLICATION || request == UVM_DISABLE_READ_DUPLICATION) {
        range->duplicates_reads = request == UVM_ENABLE_READ_DUPLICATION;
    } else if (request == UVM_MIGRATE) { /* whatever the preferred location */
        bool keeps_copy = range->duplicates_reads && range->on_gpu;
        range->on_gpu = keeps_copy || !is_cpu(params->migrate.destinationUuid);
    } else if (request == SIM_UVM_TOUCHED) {
        range->on_gpu |= range->duplicates_reads || !range->prefers_host;
    }
}

/* Fails unless all of the span is managed memory. */
static uint32_t apply_to_span(struct process *process, uint32_t request,
                              const union uvm_params *params)
{
    uint64_t start = params->range.base, end = start + params->range.length, covered = 0;
    split_at(process, start);
    split_at(process, end);
    for (struct uvm_range **link = &process->ranges, *at; (at = *link);) {
        bool is_inside = start <= at->start && at->end <= end;
        if (is_inside) {
            covered += at->end - at->start;
            apply(request, params, at);
        }
        if (is_inside && request == SIM_UVM_UNMAPPED) {
            *link = at->next;
            free(at);
        } else {
            link = &at->next;
        }
    }
    if (resident_bytes(process) > process->peak_resident_bytes)
        process->peak_resident_bytes = resident_bytes(process);
    return covered && covered == end - start ? NV_OK : NV_ERR_INVALID_ADDRESS;
}

static uint32_t validate(const struct process *process, uint64_t base, uint64_t length)
{
    for (struct uvm_range *at = process->ranges; at; at = at->next)
        if (at->start == base && at->end == base + length)
            return NV_OK;
    return NV_ERR_INVALID_ADDRESS;
}

static uint32_t migrate(const struct call *call, struct process *process,
                        const union uvm_params *params)
{
    const struct UVM_MIGRATE_PARAMS *asked = &params->migrate;
    uint32_t status = asked->length == 0 && asked->semaphoreAddress
                          ? NV_OK
                          : apply_to_span(process, UVM_MIGRATE, params);
    if (status == NV_OK && asked->semaphoreAddress)
        copy_out(call, asked->semaphoreAddress, &asked->semaphorePayload, sizeof(uint32_t));
    return status;
}

static uint32_t run(const struct call *call, struct process *process,
                    const union uvm_params *params)
{
    uint64_t base = params->range.base, length = params->range.length;
    switch (call->request) {
    case UVM_INITIALIZE:
        process->hmm = !(params->initialize.flags & UVM_INIT_FLAGS_DISABLE_HMM);
        return NV_OK;
    case SIM_UVM_MAPPED:
        apply_to_span(process, SIM_UVM_UNMAPPED, params);
        add_range(process, (struct uvm_range){.start = base, .end = base + length});
        return NV_OK;
    case UVM_VALIDATE_VA_RANGE:
        return validate(process, base, length);
    case UVM_MIGRATE:
        return migrate(call, process, params);
    default:
        return apply_to_span(process, call->request, params);
    }
}

/* The status is the last field of each argument. */
static size_t status_offset(uint32_t request)
{
    switch (request) {
    case UVM_INITIALIZE:
        return offsetof(struct UVM_INITIALIZE_PARAMS, rmStatus);
    case UVM_SET_PREFERRED_LOCATION:
        return offsetof(struct UVM_SET_PREFERRED_LOCATION_PARAMS, rmStatus);
    case UVM_MIGRATE:
        return offsetof(struct UVM_MIGRATE_PARAMS, rmStatus);
    case UVM_UNSET_PREFERRED_LOCATION ... UVM_DISABLE_READ_DUPLICATION:
    case UVM_VALIDATE_VA_RANGE:
    case SIM_UVM_MAPPED ... SIM_UVM_TOUCHED:
        return offsetof(struct UVM_VALIDATE_VA_RANGE_PARAMS, rmStatus);
    default:
        return 0;
    }
}

int run_uvm(const struct call *call, uint32_t forced_status)
{
    if (call->request == UVM_ALLOC_SEMAPHORE_POOL || call->request == UVM_DEINITIALIZE)
        return 0;
    if (concerns_address_space(call->request))
        return run_on_address_space(call, forced_status);
    size_t offset = status_offset(call->request);
    if (offset == 0)
        return ENOSYS;
    union uvm_params params = {0};
    struct process *process = process_of(call->thread);
    if (!process || !copy_in(call, &params, call->address, offset))
        return EFAULT;
    uint32_t status = forced_status ?: run(call, process, &params);
    return copy_out(call, call->address + offset, &status, sizeof status) ? 0 : EFAULT;
}
