#include "limiter/rm/driver.h"

#include "nolibc/sys.h"

#include <linux/ioctl.h>
#include <string.h>

#define ESCAPE(fd, number, request)                                                                \
    (gs_device_ioctl(fd, _IOWR(NV_IOCTL_MAGIC, number, request), &(request)) == 0                  \
         ? (request).status                                                                        \
         : NV_ERR_GENERIC)

uint32_t gs_driver_control(struct gs_target target, uint32_t command, void *params, size_t size)
{
    NVOS54_PARAMETERS control = {
        .hClient = target.client,
        .hObject = target.object,
        .cmd = command,
        .params = params,
        .paramsSize = (uint32_t)size,
    };
    return ESCAPE(target.fd, NV_ESC_RM_CONTROL, control);
}

/* With a paramsSize of 0, the driver takes the size from the class. */
uint32_t gs_driver_alloc(struct gs_target created, uint32_t parent, uint32_t class_id, void *params)
{
    NVOS64_PARAMETERS request = {
        .hRoot = created.client,
        .hObjectParent = parent,
        .hObjectNew = created.object,
        .hClass = class_id,
        .pAllocParms = params,
    };
    return ESCAPE(created.fd, NV_ESC_RM_ALLOC, request);
}

uint32_t gs_driver_duplicate(struct gs_target created, uint32_t parent, uint32_t original)
{
    NVOS55_PARAMETERS request = {created.client, parent, created.object, created.client,
                                 original,       0,      NV_OK};
    return ESCAPE(created.fd, NV_ESC_RM_DUP_OBJECT, request);
}

uint32_t gs_driver_free(struct gs_target target, uint32_t parent)
{
    NVOS00_PARAMETERS request = {target.client, parent, target.object, NV_OK};
    return ESCAPE(target.fd, NV_ESC_RM_FREE, request);
}

bool gs_driver_uuid_of_id(int fd, uint32_t client, uint32_t gpu_id, uint8_t uuid[GS_UUID_BYTES])
{
    NV0000_CTRL_GPU_GET_UUID_FROM_GPU_ID_PARAMS found = {
        .gpuId = gpu_id, .flags = NV0000_CTRL_CMD_GPU_GET_UUID_FROM_GPU_ID_FLAGS_FORMAT_BINARY};
    if (gs_driver_control((struct gs_target){fd, client, client},
                          NV0000_CTRL_CMD_GPU_GET_UUID_FROM_GPU_ID, &found, sizeof found) != NV_OK)
        return false;
    memcpy(uuid, found.gpuUuid, GS_UUID_BYTES);
    return true;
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
        return gs_driver_uuid_of_id(fd, client, ids[i], uuid);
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
