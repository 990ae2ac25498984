#include "limiter/rm/uvm.h"

#include "limiter/rm/device.h"
#include "nolibc/sys.h"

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

uint32_t gs_uvm_create_external_range(int fd, uint64_t base, uint64_t length)
{
    return call_on_range(fd, UVM_CREATE_EXTERNAL_RANGE, base, length);
}

/* Known from the first UVM_FREE, and 0 until then. A forked child keeps it. */
static size_t free_status_offset;

/* From driver 590 on there is no length, and the status is in its place. */
uint32_t gs_uvm_free(int fd, uint64_t base, uint64_t length)
{
    UVM_VALIDATE_VA_RANGE_PARAMS params = {base, length, UINT32_MAX};
    if (gs_device_ioctl(fd, UVM_FREE, &params) != 0)
        return NV_ERR_GENERIC;
    bool has_length = params.rmStatus != UINT32_MAX;
    GS_STORE(free_status_offset, has_length ? offsetof(__typeof__(params), rmStatus)
                                            : offsetof(__typeof__(params), length));
    return has_length ? params.rmStatus : (uint32_t)params.length;
}

size_t gs_uvm_free_status_offset(int fd)
{
    if (!GS_LOAD(free_status_offset))
        gs_uvm_free(fd, UINT64_MAX, 0); /* no range can start there */
    return GS_LOAD(free_status_offset);
}

uint32_t gs_uvm_map(int fd, const uint8_t uuid[16], const struct gs_uvm_mapping *mapping,
                    struct gs_target memory)
{
    UVM_MAP_EXTERNAL_ALLOCATION_PARAMS params = {
        .base = mapping->base,
        .length = mapping->length,
        .offset = mapping->offset,
        .perGpuAttributes[0].attributes = mapping->attributes,
        .gpuAttributesCount = 1,
        .rmCtrlFd = memory.fd,
        .hClient = memory.client,
        .hMemory = memory.object,
    };
    memcpy(params.perGpuAttributes[0].gpuUuid, uuid, 16);
    long result = gs_device_ioctl(fd, UVM_MAP_EXTERNAL_ALLOCATION, &params);
    return result == 0 ? params.rmStatus : NV_ERR_GENERIC;
}

uint32_t gs_uvm_register_channel(int fd, const UVM_REGISTER_CHANNEL_PARAMS *original,
                                 uint32_t channel)
{
    UVM_REGISTER_CHANNEL_PARAMS params = *original;
    params.hChannel = channel;
    long result = gs_device_ioctl(fd, UVM_REGISTER_CHANNEL, &params);
    return result == 0 ? params.rmStatus : NV_ERR_GENERIC;
}

/*
 * The argument is the client, the channel and a status. Older drivers want the GPU's UUID in front
 * of those. Each finds no such channel in the other's layout, so both are sent.
 */
void gs_uvm_unregister_channel(int fd, const UVM_REGISTER_CHANNEL_PARAMS *original,
                               uint32_t channel)
{
    uint32_t newer[7] = {original->hClient, channel};
    uint32_t older[7] = {[4] = original->hClient, channel};
    memcpy(older, original->gpuUuid, sizeof original->gpuUuid);
    gs_device_ioctl(fd, UVM_UNREGISTER_CHANNEL, newer);
    gs_device_ioctl(fd, UVM_UNREGISTER_CHANNEL, older);
}
