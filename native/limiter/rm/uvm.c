#include "limiter/rm/uvm.h"

#include "limiter/rm/device.h"

#include <string.h>

#define ANY_NUMA_NODE (-1)

/* NV_PROCESSOR_UUID_CPU_DEFAULT */
static const uint8_t cpu_uuid[16] = {0xa6, 0x5e, 0x0f, 0x4e, 0xd7, 0xd4, 0x7b, 0xa2,
                                     0x50, 0x47, 0x41, 0x2c, 0x14, 0x2a, 0x77, 0x73};

bool gs_uvm_is_cpu(const uint8_t uuid[16])
{
    return memcmp(uuid, cpu_uuid, sizeof cpu_uuid) == 0;
}

static uint32_t call_on_range(int fd, uint32_t request, uint64_t base, uint64_t length)
{
    UVM_VALIDATE_VA_RANGE_PARAMS params = {.base = base, .length = length};
    return gs_device_ioctl(fd, request, &params) == 0 ? params.rmStatus : NV_ERR_GENERIC;
}

bool gs_uvm_has_range(int fd, uint64_t base, uint64_t length)
{
    return call_on_range(fd, UVM_VALIDATE_VA_RANGE, base, length) == NV_OK;
}

uint32_t gs_uvm_prefer_host(int fd, uint64_t base, uint64_t length)
{
    UVM_SET_PREFERRED_LOCATION_PARAMS params = {
        .requestedBase = base, .length = length, .preferredCpuNumaNode = ANY_NUMA_NODE};
    memcpy(params.preferredLocation, cpu_uuid, sizeof cpu_uuid);
    if (gs_device_ioctl(fd, UVM_SET_PREFERRED_LOCATION, &params) != 0)
        return NV_ERR_GENERIC;
    bool has_older_layout = params.preferredCpuNumaNode != ANY_NUMA_NODE;
    return has_older_layout ? (uint32_t)params.preferredCpuNumaNode : params.rmStatus;
}

uint32_t gs_uvm_prefer_nothing(int fd, uint64_t base, uint64_t length)
{
    return call_on_range(fd, UVM_UNSET_PREFERRED_LOCATION, base, length);
}
