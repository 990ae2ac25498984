#include "limiter/driver.h"

#include "guest/sys.h"

#include <linux/ioctl.h>
#include <string.h>

uint32_t gs_driver_control(struct gs_target target, uint32_t command, void *params, size_t size)
{
    struct nv_control control = {
        .client = target.client,
        .object = target.object,
        .command = command,
        .params = params,
        .params_size = (uint32_t)size,
    };
    unsigned long request = _IOWR(NV_IOCTL_TYPE, NV_ESCAPE_CONTROL, struct nv_control);
    return gs_device_ioctl(target.fd, request, &control) == 0 ? control.status : NV_CALL_FAILED;
}

void gs_driver_free(struct gs_target target, uint32_t parent)
{
    struct nv_free request = {.client = target.client, .parent = parent, .object = target.object};
    gs_device_ioctl(target.fd, _IOWR(NV_IOCTL_TYPE, NV_ESCAPE_FREE, struct nv_free), &request);
}

bool gs_driver_uuid(int fd, uint32_t client, uint32_t device_instance, uint8_t uuid[GS_UUID_BYTES])
{
    struct gs_target root = {fd, client, client};
    uint32_t ids[NV_MAX_ATTACHED] = {0};
    if (gs_driver_control(root, NV_GET_ATTACHED_IDS, ids, sizeof ids) != NV_OK)
        return false;

    for (int i = 0; i < NV_MAX_ATTACHED && ids[i] != NV_NO_GPU_ID; i++) {
        struct nv_id_info info = {.gpu_id = ids[i]};
        if (gs_driver_control(root, NV_GET_ID_INFO, &info, sizeof info) != NV_OK ||
            info.device_instance != device_instance)
            continue;
        struct nv_gpu_uuid found = {.gpu_id = ids[i], .flags = NV_UUID_BINARY};
        if (gs_driver_control(root, NV_GET_UUID, &found, sizeof found) != NV_OK)
            return false;
        memcpy(uuid, found.uuid, GS_UUID_BYTES);
        return true;
    }
    return false;
}

uint64_t gs_driver_video_bytes(struct gs_target memory)
{
    struct nv_info entries[] = {{.index = NV_SURFACE_PAGES}, {.index = NV_SURFACE_PLACE}};
    struct nv_info_list list = {GS_COUNT(entries), entries};
    if (gs_driver_control(memory, NV_GET_SURFACE_INFO, &list, sizeof list) != NV_OK ||
        entries[1].value != NV_SURFACE_IN_VIDEO_MEMORY)
        return 0;
    return (uint64_t)entries[0].value << 12;
}
