/* A fake libcuda.so.1: the channels of a context. */
#include "context.h"

#include <string.h>

#define RING_ENTRIES 1024
#define FIRST_RING 0x200200000ULL /* nothing is there: the work goes by SIM_ESC_DOORBELL */

static uint32_t register_channel(uint32_t channel)
{
    struct UVM_REGISTER_CHANNEL_PARAMS params = {
        .rmCtrlFd = session.fd, .hClient = session.client, .hChannel = channel};
    memcpy(params.gpuUuid, current->card->uuid, sizeof params.gpuUuid);
    return UVM_CALL(UVM_REGISTER_CHANNEL, &params, params.rmStatus);
}

/* The first group has eight channels, for kernels. The others have four, for copies. */
int create_group(unsigned index, uint32_t engine_class)
{
    struct channel_group *group = &current->groups[index];
    struct NV_CHANNEL_GROUP_ALLOCATION_PARAMETERS params = {
        .hVASpace = current->computes ? current->card->va_space : 0,
        .engineType = index ? NV2080_ENGINE_TYPE_COPY0 + index : NV2080_ENGINE_TYPE_GRAPHICS};
    struct NVB0B5_ALLOCATION_PARAMETERS copy = {1, NV2080_ENGINE_TYPE_COPY0 + index};
    uint8_t schedule[3] = {1};
    uint32_t unused, count = index ? 4 : 8;
    uint32_t status =
        new_object(current->card->device, KEPLER_CHANNEL_GROUP_A, &params, &group->handle);
    if (!status && index == 0)
        status = new_object(group->handle, FERMI_CONTEXT_SHARE_A, NULL, &unused);
    for (unsigned i = 0; !status && i < count; i++) {
        uint64_t place = index * 8 + i;
        struct NV_CHANNEL_ALLOC_PARAMS channel = {
            .gpFifoOffset = FIRST_RING + place * RING_ENTRIES * sizeof(uint64_t),
            .gpFifoEntries = RING_ENTRIES,
            .hUserdMemory = {current->userd_memory},
            .userdOffset = {place * sizeof(struct userd)},
            .engineType = params.engineType};
        status = new_object(group->handle, HOPPER_CHANNEL_GPFIFO_A, &channel, &group->channels[i]);
        if (!status && index == 0)
            status = new_object(group->channels[i], engine_class, NULL, &unused);
        status = status ?: new_object(group->channels[i], HOPPER_DMA_COPY_A, &copy, &unused);
    }
    for (unsigned i = 0; !status && current->computes && i < count; i++)
        status = register_channel(group->channels[i]);
    return cuda_result(
        status
            ?: control(group->handle, NVA06C_CTRL_CMD_GPFIFO_SCHEDULE, schedule, sizeof schedule));
}

void destroy_groups(const struct context *context)
{
    for (unsigned i = CONTEXT_GROUPS; i--;) {
        const struct channel_group *group = &context->groups[i];
        for (unsigned j = 0; j < 8 && group->channels[j]; j++)
            free_handle(group->handle, group->channels[j]);
        if (group->handle)
            free_handle(context->card->device, group->handle);
    }
}
