/* A fake libcuda.so.1: devices and contexts, with driver calls in the real library's order. */
#include "context.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define CUDA_TIMESLICE_US 2048
#define USERD_MIB 2

struct context *current;
int uvm_fd;

static pid_t initialized_by;
static struct card *visible[MAX_GPUS];
static int visible_count;

int cuda_result(uint32_t status)
{
    switch (status) {
    case NV_OK:
        return CUDA_OK;
    case NV_ERR_NO_MEMORY:
        return CUDA_OUT_OF_MEMORY;
    case NV_ERR_STATE_IN_USE:
        return CUDA_DEVICE_UNAVAILABLE;
    default:
        return CUDA_UNKNOWN;
    }
}

int cuGetErrorName(int result, const char **name)
{
    static const char *const names[] = {
        [CUDA_OK] = "CUDA_SUCCESS",
        [CUDA_INVALID_VALUE] = "CUDA_ERROR_INVALID_VALUE",
        [CUDA_OUT_OF_MEMORY] = "CUDA_ERROR_OUT_OF_MEMORY",
        [CUDA_NOT_INITIALIZED] = "CUDA_ERROR_NOT_INITIALIZED",
        [CUDA_DEVICE_UNAVAILABLE] = "CUDA_ERROR_DEVICE_UNAVAILABLE",
        [CUDA_NO_DEVICE] = "CUDA_ERROR_NO_DEVICE",
        [CUDA_INVALID_DEVICE] = "CUDA_ERROR_INVALID_DEVICE",
        [CUDA_INVALID_CONTEXT] = "CUDA_ERROR_INVALID_CONTEXT",
        [CUDA_ILLEGAL_ADDRESS] = "CUDA_ERROR_ILLEGAL_ADDRESS",
        [CUDA_UNKNOWN] = "CUDA_ERROR_UNKNOWN",
    };
    *name = result >= 0 && result <= CUDA_UNKNOWN ? names[result] : NULL;
    return *name ? CUDA_OK : CUDA_INVALID_VALUE;
}

/* An entry of CUDA_VISIBLE_DEVICES is a number or the start of a UUID. */
static struct card *card_named(const char *name)
{
    char uuid[96], *end;
    unsigned long index = strtoul(name, &end, 10);
    if (end != name)
        return index < session.card_count ? &session.cards[index] : NULL;
    for (struct card *card = session.cards; card < session.cards + session.card_count; card++)
        if (*name && !read_uuid(card, uuid, sizeof uuid) && !strncmp(uuid, name, strlen(name)))
            return card;
    return NULL;
}

static void choose_visible(void)
{
    const char *wanted = getenv("CUDA_VISIBLE_DEVICES");
    const char *order = getenv("CUDA_DEVICE_ORDER");
    if (order && strcmp(order, "PCI_BUS_ID") == 0)
        sort_cards_by_bus();
    visible_count = 0;
    if (!wanted) {
        for (unsigned i = 0; i < session.card_count; i++)
            visible[visible_count++] = &session.cards[i];
        return;
    }
    char *names = strdupa(wanted);
    while (names && visible_count < MAX_GPUS &&
           (visible[visible_count] = card_named(strsep(&names, ","))))
        visible_count++;
}

/* A forked child starts afresh, and leaves the descriptors that it inherited open. */
int cuInit(unsigned flags)
{
    struct UVM_INITIALIZE_PARAMS uvm = {.flags = flags};
    if (initialized_by != getpid()) {
        current = NULL;
        if (open_session())
            return CUDA_NO_DEVICE;
        uvm_fd = open(UVM_DEVICE, O_RDWR | O_CLOEXEC);
        if (uvm_fd < 0 || TEMP_FAILURE_RETRY(ioctl(uvm_fd, UVM_INITIALIZE, &uvm)) || uvm.rmStatus)
            return CUDA_UNKNOWN;
        for (unsigned i = 0; i < session.card_count; i++)
            if (attach(&session.cards[i]))
                return CUDA_UNKNOWN;
        choose_visible();
        initialized_by = getpid();
    }
    return visible_count ? CUDA_OK : CUDA_NO_DEVICE;
}

static int check_device(int device)
{
    if (!initialized_by)
        return CUDA_NOT_INITIALIZED;
    return device >= 0 && device < visible_count ? CUDA_OK : CUDA_INVALID_DEVICE;
}

int cuDeviceGetCount(int *count)
{
    *count = visible_count;
    return initialized_by ? CUDA_OK : CUDA_NOT_INITIALIZED;
}

int cuDeviceGet(int *device, int ordinal)
{
    *device = ordinal;
    return check_device(ordinal);
}

int cuDeviceGetName(char *text, int bytes, int device)
{
    return check_device(device) ?: cuda_result(read_name(visible[device], text, (size_t)bytes));
}

int cuDeviceGetUuid(uint8_t uuid[16], int device)
{
    struct NV2080_CTRL_GPU_GET_GID_INFO_PARAMS gid = {
        .flags = NV0000_CTRL_CMD_GPU_GET_UUID_FROM_GPU_ID_FLAGS_FORMAT_BINARY};
    int result = check_device(device)
                     ?: cuda_result(control(visible[device]->subdevice,
                                            NV2080_CTRL_CMD_GPU_GET_GID_INFO, &gid, sizeof gid));
    memcpy(uuid, gid.data, 16);
    return result;
}

int cuDeviceTotalMem_v2(size_t *bytes, int device)
{
    struct card_memory memory = {0};
    int result =
        check_device(device)
            ?: cuda_result(read_memory(visible[device], NV2080_CTRL_CMD_FB_GET_INFO_V2, &memory));
    *bytes = memory.usable;
    return result;
}

static int reserve(const char *route, unsigned count, size_t mib)
{
    int result = CUDA_OK;
    struct block *block;
    while (count-- && !(result = simAlloc(&block, mib * MIB, route))) {
        block->next = current->blocks;
        current->blocks = block;
    }
    return result;
}

static int map_userds(void)
{
    int result = reserve("internal", 1, USERD_MIB) ?: cuda_result(map_for_cpu(current->blocks));
    if (result)
        return result;
    current->userd_memory = current->blocks->handle;
    current->userds = current->blocks->pages;
    return CUDA_OK;
}

/* 104 MiB of video memory before the time slice is set, and a last buffer after. */
static int set_up_compute(size_t last_mib)
{
    uint64_t timeslice_us = CUDA_TIMESLICE_US;
    current->computes = true;
    int result = cuda_result(prepare_card(current->card));
    result = result ?: reserve("internal", 1, 6) ?: reserve("internal", 3, 2) ?: map_userds();
    result = result ?: reserve("host", 1, 56);
    for (unsigned i = 0; i < CONTEXT_GROUPS; i++)
        result = result ?: create_group(i, HOPPER_COMPUTE_A);
    result = result ?: reserve("semaphores", 1, 2) ?: reserve("pinned", 1, 2);
    result = result ?: reserve("internal", 10, 2) ?: reserve("internal", 1, 70);
    result = result
                 ?: cuda_result(control(current->groups[0].handle, NVA06C_CTRL_CMD_SET_TIMESLICE,
                                        &timeslice_us, sizeof timeslice_us));
    return result ?: reserve("internal", 1, last_mib);
}

int cuCtxCreate_v2(struct context **made, unsigned flags, int device)
{
    int result = check_device(device);
    if (result)
        return result;
    struct context *context = calloc(1, sizeof *context), *previous = current;
    if (!context)
        return CUDA_OUT_OF_MEMORY;
    context->card = visible[device];
    current = context;
    if (flags & CONTEXT_GRAPHICS)
        result = reserve("heap", 1, 6) ?: create_group(0, HOPPER_A);
    else if (!(flags & CONTEXT_BARE))
        result = set_up_compute(flags & CONTEXT_SMALL ? 4 : 414);
    if (result) {
        cuCtxDestroy_v2(context);
        current = previous;
        return result;
    }
    *made = context;
    return CUDA_OK;
}

int cuCtxSetCurrent(struct context *context)
{
    current = context;
    return CUDA_OK;
}

/* Frees what the context made for itself. Unlike CUDA's, it leaves the program's blocks. */
int cuCtxDestroy_v2(struct context *context)
{
    if (!context)
        return CUDA_INVALID_CONTEXT;
    destroy_groups(context);
    for (struct block *block = context->blocks, *next; block; block = next) {
        next = block->next;
        cuMemFree_v2(block);
    }
    if (current == context)
        current = NULL;
    context->destroyed = true; /* the blocks that are left still point to it */
    return CUDA_OK;
}

int simAbandon(const char *what)
{
    uint32_t status = NV_OK;
    if (!current)
        return CUDA_INVALID_CONTEXT;
    for (unsigned i = 0; i < session.card_count; i++) /* a mapping would keep its memory */
        if (strcmp(what, "device") != 0 || &session.cards[i] == current->card)
            forget_card(&session.cards[i]);
    if (strcmp(what, "device") == 0)
        status = free_handle(session.client, current->card->device);
    else if (strcmp(what, "client") == 0)
        status = free_handle(session.client, session.client);
    else if (strcmp(what, "descriptor") == 0)
        close(session.fd);
    else
        return CUDA_INVALID_VALUE;
    if (current->userds) /* the real driver revokes the mapping, with no call from the program */
        mprotect(current->userds, USERD_MIB * MIB, PROT_NONE);
    initialized_by = 0;
    current = NULL;
    return cuda_result(status);
}
