#include "session.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

struct session session;

bool escape_by(enum transport transport, uint32_t number, void *arguments, size_t bytes)
{
    struct xfer_call wrapper = {number, (uint32_t)bytes, address_of(arguments)};
    if (transport == BY_XFER) {
        number = ESC_XFER;
        arguments = &wrapper;
        bytes = sizeof wrapper;
    }
    unsigned long request = _IOC(_IOC_READ | _IOC_WRITE, IOCTL_MAGIC, number, bytes);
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
    struct alloc_call call = {
        .head = {session.client, parent, new_handle(), class_id, address_of(params)}};
    uint32_t status = ESCAPE(ESC_ALLOC, &call);
    if (!status)
        *handle = call.head.handle;
    return status;
}

uint32_t free_handle(uint32_t parent, uint32_t handle)
{
    struct free_call call = {session.client, parent, handle, 0};
    return ESCAPE(ESC_FREE, &call);
}

uint32_t control(uint32_t handle, uint32_t command, void *params, size_t bytes)
{
    struct control_call call = {.client = session.client,
                                .handle = handle,
                                .command = command,
                                .params = address_of(params),
                                .params_size = (uint32_t)bytes};
    return ESCAPE(ESC_CONTROL, &call);
}

/* The real libraries skip a GPU whose node they cannot open. These nodes have no driver behind. */
static bool has_node(const struct card_info *info)
{
    char path[32];
    snprintf(path, sizeof path, "/dev/nvidia%u", info->minor);
    return info->valid && access(path, F_OK) == 0;
}

uint32_t open_session(void)
{
    struct version_call version = {.command = VERSION_QUERY};
    struct card_info cards[MAX_GPUS] = {0};
    struct alloc_call client = {.head.class_id = CLASS_CLIENT};
    session =
        (struct session){.fd = open(CONTROL_DEVICE, O_RDWR | O_CLOEXEC), .last_handle = 0x5c000000};
    if (session.fd < 0)
        return ST_GENERIC;
    if (!escape_by(BY_LIBC, ESC_VERSION, &version, sizeof version) ||
        !escape_by(BY_LIBC, ESC_CARD_INFO, cards, sizeof cards) || ESCAPE(ESC_ALLOC, &client)) {
        close(session.fd);
        return ST_GENERIC;
    }
    session.client = client.head.handle;
    memcpy(session.version, version.version, sizeof session.version);
    for (unsigned i = 0; i < MAX_GPUS; i++)
        if (has_node(&cards[i]))
            session.cards[session.card_count++].info = cards[i];
    return ST_OK;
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
        return ST_OK;
    struct id_info id = {.gpu_id = card->info.gpu_id};
    uint32_t status = control(session.client, CTRL_ID_INFO_V2, &id, sizeof id);
    struct device_params device = {.device_id = id.device_id};
    uint32_t subdevice_id = 0;
    if (!status && !card->device)
        status = new_object(session.client, CLASS_DEVICE, &device, &card->device);
    return status ? status
                  : new_object(card->device, CLASS_SUBDEVICE, &subdevice_id, &card->subdevice);
}

uint32_t read_uuid(struct card *card, char *text, size_t bytes)
{
    struct gid_info gid = {0};
    uint32_t status = control(card->subdevice, CTRL_GID, &gid, sizeof gid);
    snprintf(text, bytes, "%s", gid.uuid);
    return status;
}

uint32_t read_name(struct card *card, char *text, size_t bytes)
{
    struct name_info info = {0};
    uint32_t status = control(card->subdevice, CTRL_NAME, &info, sizeof info);
    snprintf(text, bytes, "%s", info.name);
    return status;
}

/* `command` is either version of the control. */
uint32_t read_memory(struct card *card, uint32_t command, struct card_memory *memory)
{
    struct info_list list = {3, {{FB_FREE_KIB, 0}, {FB_TOTAL_RAM_KIB, 0}, {FB_HEAP_KIB, 0}}};
    struct info_pointer pointer = {list.count, address_of(list.entries)};
    uint32_t status =
        command == CTRL_FB_INFO
            ? control(card->subdevice, command, &pointer, sizeof pointer)
            : control(card->subdevice, command, &list, fb_info_list_bytes(session.version));
    *memory = (struct card_memory){.free = list.entries[0].value * 1024ULL,
                                   .nominal = list.entries[1].value * 1024ULL,
                                   .usable = list.entries[2].value * 1024ULL};
    return status;
}
