/* A fake libcuda.so.1: what a program can do with a block of managed memory. */
#include "context.h"

#include <errno.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define CALL(request, params) cuda_result(UVM_CALL(request, &(params), (params).rmStatus))

void tell_driver(enum uvm_request request, const struct block *block)
{
    struct UVM_VALIDATE_VA_RANGE_PARAMS range = {address_of(block->mapping), block->bytes, 0};
    TEMP_FAILURE_RETRY(syscall(SYS_ioctl, uvm_fd, request, &range));
}

/* A real stream would wait for ever for a semaphore that the driver does not release. */
static int prefetch(const struct block *block)
{
    volatile uint32_t semaphore = 0;
    struct UVM_MIGRATE_PARAMS params = {.base = address_of(block->mapping),
                                        .length = block->bytes,
                                        .flags = UVM_MIGRATE_FLAG_ASYNC,
                                        .semaphoreAddress = (uintptr_t)&semaphore,
                                        .semaphorePayload = 1,
                                        .rmStatus = NV_ERR_GENERIC};
    return CALL(UVM_MIGRATE, params) ?: semaphore ? CUDA_OK : CUDA_UNKNOWN;
}

/* Any UUID but the CPU's stands for a GPU. */
int simManage(const struct block *block, const char *action)
{
    if (!block || !block->mapping)
        return CUDA_INVALID_VALUE;
    uint64_t base = address_of(block->mapping);
    struct UVM_VALIDATE_VA_RANGE_PARAMS range = {base, block->bytes, NV_ERR_GENERIC};
    struct UVM_SET_PREFERRED_LOCATION_PARAMS prefer = {base, block->bytes, {0}, -1, NV_ERR_GENERIC};
    if (strcmp(action, "prefetch") == 0)
        return prefetch(block);
    if (strcmp(action, "prefer-gpu") == 0)
        return CALL(UVM_SET_PREFERRED_LOCATION, prefer);
    if (strcmp(action, "prefer-nothing") == 0)
        return CALL(UVM_UNSET_PREFERRED_LOCATION, range);
    if (strcmp(action, "read-mostly") == 0)
        return CALL(UVM_ENABLE_READ_DUPLICATION, range);
    if (strcmp(action, "touch") != 0)
        return CUDA_INVALID_VALUE;
    tell_driver(SIM_UVM_TOUCHED, block);
    return CUDA_OK;
}
