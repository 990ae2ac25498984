#include "limiter/rm/card.h"

#include "nolibc/sys.h"

#include <linux/ioctl.h>
#include <string.h>

int gs_card_open(int control_fd, uint32_t client, const uint8_t uuid[GS_UUID_BYTES])
{
    nv_ioctl_card_info_t cards[NV_MAX_DEVICES] = {0};
    if (gs_device_ioctl(control_fd, _IOWR(NV_IOCTL_MAGIC, NV_ESC_CARD_INFO, cards), cards) != 0)
        return -EIO;
    for (size_t i = 0; i < GS_COUNT(cards); i++) {
        uint8_t found[GS_UUID_BYTES];
        if (!cards[i].valid || !gs_driver_uuid_of_id(control_fd, client, cards[i].gpu_id, found) ||
            memcmp(found, uuid, GS_UUID_BYTES) != 0)
            continue;
        int fd = gs_device_open_card(cards[i].minor_number);
        if (fd < 0 ||
            gs_device_ioctl(fd, _IOWR(NV_IOCTL_MAGIC, NV_ESC_REGISTER_FD, int), &control_fd) == 0)
            return fd;
        gs_drop_fd(&fd);
        return -EIO;
    }
    return -ENODEV;
}

bool gs_card_pin(int card_fd, struct gs_target device, uint32_t handle, void *at, uint64_t bytes)
{
    struct {
        NVOS02_PARAMETERS params;
        int fd;
    } request = {
        .params = {device.client, device.object, handle, NV01_MEMORY_SYSTEM_OS_DESCRIPTOR,
                   GS_PIN_FLAGS, at, bytes - 1, NV_OK},
        .fd = -1,
    };
    unsigned long escape = _IOWR(NV_IOCTL_MAGIC, NV_ESC_RM_ALLOC_MEMORY, request);
    return gs_device_ioctl(card_fd, escape, &request) == 0 && request.params.status == NV_OK;
}

void *gs_card_map_doorbell(int card_fd, int control_fd, const NVOS33_PARAMETERS *original)
{
    struct {
        NVOS33_PARAMETERS params;
        int fd;
    } request = {*original, card_fd};
    unsigned long escape = _IOWR(NV_IOCTL_MAGIC, NV_ESC_RM_MAP_MEMORY, request);
    if (gs_device_ioctl(control_fd, escape, &request) != 0 || request.params.status != NV_OK)
        return NULL;
    return gs_map(original->length, PROT_WRITE, MAP_SHARED, card_fd);
}
