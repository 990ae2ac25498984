#include "limiter/rm/driver.h"

#include "nolibc/sys.h"

#include <linux/ioctl.h>
#include <string.h>

uint32_t gs_driver_control(struct gs_target target, uint32_t command, void *params, size_t size)
{
    NVOS54_PARAMETERS control = {
        .hClient = target.client,
        .hObject = target.object,
        .cmd = command,
        .params = params,
        .paramsSize = (uint32_t)size,
    };
    unsigned long request = _IOWR(NV_IOCTL_MAGIC, NV_ESC_RM_CONTROL, NVOS54_PARAMETERS);
    return gs_device_ioctl(target.fd, request, &control) == 0 ? control.status : NV_ERR_GENERIC;
}

void gs_driver_free(struct gs_target target, uint32_t parent)
{
    NVOS00_PARAMETERS request = {target.client, parent, target.object, NV_OK};
    gs_device_ioctl(target.fd, _IOWR(NV_IOCTL_MAGIC, NV_ESC_RM_FREE, NVOS00_PARAMETERS), &request);
}

bool gs_driver_uuid(int fd, uint32_t client, uint32_t device_instance, uint8_t uuid[GS_UUID_BYTES])
{
    struct gs_target root = {fd, client, client};
    uint32_t ids[NV0000_CTRL_GPU_MAX_ATTACHED_GPUS] = {0};
    if (gs_driver_control(root, NV0000_CTRL_CMD_GPU_GET_ATTACHED_IDS, ids, sizeof ids) != NV_OK)
        return false;

    for (size_t i = 0; i < GS_COUNT(ids) && ids[i] != NV0000_CTRL_GPU_INVALID_ID; i++) {
        NV0000_CTRL_GPU_GET_ID_INFO_V2_PARAMS info = {.gpuId = ids[i]};
        if (gs_driver_control(root, NV0000_CTRL_CMD_GPU_GET_ID_INFO_V2, &info, sizeof info) !=
                NV_OK ||
            info.deviceInstance != device_instance)
            continue;
        NV0000_CTRL_GPU_GET_UUID_FROM_GPU_ID_PARAMS found = {
            .gpuId = ids[i], .flags = NV0000_CTRL_CMD_GPU_GET_UUID_FROM_GPU_ID_FLAGS_FORMAT_BINARY};
        if (gs_driver_control(root, NV0000_CTRL_CMD_GPU_GET_UUID_FROM_GPU_ID, &found,
                              sizeof found) != NV_OK)
            return false;
        memcpy(uuid, found.gpuUuid, GS_UUID_BYTES);
        return true;
    }
    return false;
}

uint64_t gs_driver_video_bytes(struct gs_target memory)
{
    NVXXXX_CTRL_XXX_INFO entries[] = {{.index = NV0041_CTRL_SURFACE_INFO_INDEX_PHYS_SIZE},
                                      {.index = NV0041_CTRL_SURFACE_INFO_INDEX_ADDR_SPACE_TYPE}};
    NV0041_CTRL_GET_SURFACE_INFO_PARAMS list = {GS_COUNT(entries), entries};
    if (gs_driver_control(memory, NV0041_CTRL_CMD_GET_SURFACE_INFO, &list, sizeof list) != NV_OK ||
        entries[1].data != NV0000_CTRL_CMD_CLIENT_GET_ADDR_SPACE_TYPE_VIDMEM)
        return 0;
    return (uint64_t)entries[0].data << 12;
}
