#include "session.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

struct session session;

bool escape_by(enum transport transport, uint32_t number, void *arguments, size_t bytes)
{
    struct nv_ioctl_xfer_t wrapper = {number, (uint32_t)bytes, address_of(arguments)};
    if (transport == BY_XFER) {
        number = NV_ESC_IOCTL_XFER_CMD;
        arguments = &wrapper;
        bytes = sizeof wrapper;
    }
    unsigned long request = _IOC(_IOC_READ | _IOC_WRITE, NV_IOCTL_MAGIC, number, bytes);
    return TEMP_FAILURE_RETRY(transport == BY_SYSCALL
                                  ? syscall(SYS_ioctl, session.fd, request, arguments)
                                  : ioctl(session.fd, request, arguments)) == 0;
}

uint32_t new_handle(void)
{
    return __atomic_add_fetch(&session.last_handle, 1, __ATOMIC_RELAXED);
}

uint32_t new_object(uint32_t parent, uint32_t class_id, void *params, uint32_t *handle)
{
    struct NVOS64_PARAMETERS call = {
        .head = {session.client, parent, new_handle(), class_id, address_of(params)}};
    uint32_t status = ESCAPE(NV_ESC_RM_ALLOC, &call);
    if (!status)
        *handle = call.head.hObjectNew;
    return status;
}

uint32_t free_handle(uint32_t parent, uint32_t handle)
{
    struct NVOS00_PARAMETERS call = {session.client, parent, handle, 0};
    return ESCAPE(NV_ESC_RM_FREE, &call);
}

uint32_t control(uint32_t handle, uint32_t command, void *params, size_t bytes)
{
    struct NVOS54_PARAMETERS call = {.hClient = session.client,
                                     .hObject = handle,
                                     .cmd = command,
                                     .params = address_of(params),
                                     .paramsSize = (uint32_t)bytes};
    return ESCAPE(NV_ESC_RM_CONTROL, &call);
}

/* The simulated nodes have no driver behind them, so they are known by their major number. */
static bool is_gpu_node(const char *path)
{
    struct stat status; /* glibc 2.17 has no stat symbol */
    return syscall(SYS_newfstatat, AT_FDCWD, path, &status, 0) == 0 && status.st_rdev >> 8 == 195;
}

static bool has_node(const struct nv_ioctl_card_info_t *info)
{
    char path[32];
    snprintf(path, sizeof path, "/dev/nvidia%u", info->minor_number);
    /* NVIDIA's libraries skip a GPU whose node is missing, covered, or denied by the cgroup. */
    return info->valid && access(path, R_OK | W_OK) == 0 && is_gpu_node(path);
}

int open_card(const struct card *card)
{
    char path[32];
    snprintf(path, sizeof path, "/dev/nvidia%u", card->info.minor_number);
    int fd = (int)TEMP_FAILURE_RETRY(openat(AT_FDCWD, path, GPU_NODE_FLAGS));
    if (fd >= 0 && TEMP_FAILURE_RETRY(ioctl(fd, _IOWR(NV_IOCTL_MAGIC, NV_ESC_REGISTER_FD, int),
                                            &session.fd)) < 0) {
        close(fd);
        return -1;
    }
    return fd;
}

uint32_t open_session(void)
{
    struct nv_ioctl_rm_api_version_t version = {.cmd = NV_RM_API_VERSION_CMD_QUERY};
    struct nv_ioctl_card_info_t cards[MAX_GPUS] = {0};
    struct NVOS64_PARAMETERS client = {.head.hClass = NV01_ROOT_CLIENT};
    session =
        (struct session){.fd = open(CONTROL_DEVICE, O_RDWR | O_CLOEXEC), .last_handle = 0x5c000000};
    if (session.fd < 0)
        return NV_ERR_GENERIC;
    if (!escape_by(BY_LIBC, NV_ESC_CHECK_VERSION_STR, &version, sizeof version) ||
        !escape_by(BY_LIBC, NV_ESC_CARD_INFO, cards, sizeof cards) ||
        ESCAPE(NV_ESC_RM_ALLOC, &client)) {
        close(session.fd);
        return NV_ERR_GENERIC;
    }
    session.client = client.head.hObjectNew;
    memcpy(session.version, version.versionString, sizeof session.version);
    for (unsigned i = 0; i < MAX_GPUS; i++)
        if (has_node(&cards[i]))
            session.cards[session.card_count++].info = cards[i];
    return NV_OK;
}

void close_session(void)
{
    free_handle(session.client, session.client);
    close(session.fd);
    session = (struct session){0};
}

static int by_bus(const void *a, const void *b)
{
    return ((const struct card *)a)->info.bus - ((const struct card *)b)->info.bus;
}

void sort_cards_by_bus(void)
{
    qsort(session.cards, session.card_count, sizeof *session.cards, by_bus);
}

uint32_t attach(struct card *card)
{
    if (card->subdevice)
        return NV_OK;
    struct NV0000_CTRL_GPU_GET_ID_INFO_V2_PARAMS id = {.gpuId = card->info.gpu_id};
    uint32_t status = control(session.client, NV0000_CTRL_CMD_GPU_GET_ID_INFO_V2, &id, sizeof id);
    struct NV0080_ALLOC_PARAMETERS device = {.deviceId = id.deviceInstance};
    uint32_t subdevice_id = 0;
    if (!status && !card->device)
        status = new_object(session.client, NV01_DEVICE_0, &device, &card->device);
    return status ? status
                  : new_object(card->device, NV20_SUBDEVICE_0, &subdevice_id, &card->subdevice);
}

uint32_t read_uuid(struct card *card, char *text, size_t bytes)
{
    struct NV2080_CTRL_GPU_GET_GID_INFO_PARAMS gid = {0};
    uint32_t status = control(card->subdevice, NV2080_CTRL_CMD_GPU_GET_GID_INFO, &gid, sizeof gid);
    snprintf(text, bytes, "%s", gid.data);
    return status;
}

uint32_t read_name(struct card *card, char *text, size_t bytes)
{
    struct NV2080_CTRL_GPU_GET_NAME_STRING_PARAMS info = {0};
    uint32_t status =
        control(card->subdevice, NV2080_CTRL_CMD_GPU_GET_NAME_STRING, &info, sizeof info);
    snprintf(text, bytes, "%s", info.gpuNameString);
    return status;
}

/* `command` is either version of the control. */
uint32_t read_memory(struct card *card, uint32_t command, struct card_memory *memory)
{
    struct info_list list = {3,
                             {{NV2080_CTRL_FB_INFO_INDEX_HEAP_FREE, 0},
                              {NV2080_CTRL_FB_INFO_INDEX_TOTAL_RAM_SIZE, 0},
                              {NV2080_CTRL_FB_INFO_INDEX_HEAP_SIZE, 0}}};
    struct info_pointer pointer = {list.count, address_of(list.entries)};
    uint32_t status =
        command == NV2080_CTRL_CMD_FB_GET_INFO
            ? control(card->subdevice, command, &pointer, sizeof pointer)
            : control(card->subdevice, command, &list, fb_info_list_bytes(session.version));
    *memory = (struct card_memory){.free = list.entries[0].data * 1024ULL,
                                   .nominal = list.entries[1].data * 1024ULL,
                                   .usable = list.entries[2].data * 1024ULL};
    return status;
}
