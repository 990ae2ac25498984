/*
 * Sequences of ioctls against a driver that answers as the input says. Each argument is a heap
 * block of exactly the size that the call states, so ASan sees any read past it. The limit must
 * hold throughout, and the use must be 0 once the clients are freed.
 */
#include "fixture.h"
#include "limiter/interpose/dispatch.h"
#include "limiter/rm/objects.h"
#include "limiter/rm/process.h"
#include "nolibc/loader.h"
#include "shm/ledger.h"

#include <linux/ioctl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LIMIT (64 * MIB)
#define CONTROL_FD (-2) /* no real descriptor has this number */
#define PICK(choices) (choices)[next_byte() % GS_COUNT(choices)]

static struct fixture slice;
static const uint8_t *input;
static size_t input_left;

static uint8_t next_byte(void)
{
    if (input_left == 0)
        return 0;
    input_left--;
    return *input++;
}

/* Mostly the few small numbers that are handles, so that calls refer to each other. */
static uint32_t next_word(void)
{
    static const uint32_t notable[] = {
        NV01_MEMORY_LOCAL_USER,
        NV01_ROOT_CLIENT,
        NV01_DEVICE_0,
        NV20_SUBDEVICE_0,
        KEPLER_CHANNEL_GROUP_A,
        0xc86f,
        0xcbc0,
        0xcb97,
        NV2080_CTRL_FB_INFO_INDEX_HEAP_FREE,
        NVOS32_FUNCTION_ALLOC_SIZE_RANGE,
        5 * MIB,
        40 * MIB,
        UINT32_MAX,
    };
    uint8_t byte = next_byte();
    return byte < 128   ? byte % 8U
           : byte < 224 ? notable[byte % GS_COUNT(notable)]
                        : 1U << (byte % 32);
}

static void *next_block(size_t size)
{
    uint8_t *block = calloc(1, size ? size : 1);
    for (size_t at = 0; at + 4 <= gs_min(size, 96); at += 4) {
        uint32_t word = next_word();
        memcpy(block + at, &word, sizeof word);
    }
    if (size > 96) /* the batches keep their count at the end */
        block[size - 4] = next_byte();
    return block;
}

bool gs_device_is(int fd, enum gs_device device)
{
    return fd == CONTROL_FD && device == GS_DEVICE_CONTROL;
}

int gs_device_open(enum gs_device device)
{
    return -ENOENT - (int)device;
}

int gs_device_open_card(unsigned minor)
{
    return -ENOENT - (int)(minor % 2);
}

/* Leaves the status as it came, and answers the limiter's own questions about GPUs. */
long gs_device_ioctl(int fd, unsigned long request, void *argument)
{
    NVOS54_PARAMETERS *control = argument;
    if (request != _IOWR(NV_IOCTL_MAGIC, NV_ESC_RM_CONTROL, NVOS54_PARAMETERS))
        return next_byte() == 255 ? fd : 0;
    if (control->cmd == NV0000_CTRL_CMD_GPU_GET_UUID_FROM_GPU_ID)
        ((NV0000_CTRL_GPU_GET_UUID_FROM_GPU_ID_PARAMS *)control->params)->gpuUuid[0] =
            1 + next_byte() % 3;
    if (control->cmd == NV0041_CTRL_CMD_GET_SURFACE_INFO)
        ((NV0041_CTRL_GET_SURFACE_INFO_PARAMS *)control->params)->surfaceInfoList[1].data =
            NV0000_CTRL_CMD_CLIENT_GET_ADDR_SPACE_TYPE_VIDMEM;
    return 0;
}

const char *gs_loader_own_path(void)
{
    static char path[128];
    snprintf(path, sizeof path, "%s/lib/any/libgpuslice.so", slice.directory);
    return path;
}

void *gs_loader_next(const char *name)
{
    (void)name;
    return NULL; /* so no throttle thread starts */
}

static long forward(const struct gs_call *call)
{
    return gs_device_ioctl(call->fd, call->request, call->argument);
}

static void call(uint32_t escape, void *argument, uint32_t size, bool wrapped)
{
    nv_ioctl_xfer_t transfer = {escape, size, argument};
    struct gs_call direct = {CONTROL_FD, _IOC(_IOC_READ | _IOC_WRITE, NV_IOCTL_MAGIC, escape, size),
                             argument, forward};
    struct gs_call indirect = {CONTROL_FD,
                               _IOWR(NV_IOCTL_MAGIC, NV_ESC_IOCTL_XFER_CMD, nv_ioctl_xfer_t),
                               &transfer, forward};
    gs_dispatch_ioctl(wrapped ? &indirect : &direct);
}

static void *make_control_params(NVOS54_PARAMETERS *control, NVXXXX_CTRL_XXX_INFO **entries)
{
    static const uint32_t commands[] = {
        NV2080_CTRL_CMD_FB_GET_INFO_V2,
        NV2080_CTRL_CMD_FB_GET_INFO,
        NV2080_CTRL_CMD_GPU_GET_PIDS,
        NV2080_CTRL_CMD_GPU_GET_PID_INFO,
        NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECT_TO_FD,
        NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECTS_TO_FD,
        NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECT_FROM_FD,
        NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECTS_FROM_FD,
        NVA06C_CTRL_CMD_GPFIFO_SCHEDULE,
        NVA06C_CTRL_CMD_SET_TIMESLICE,
    };
    static const uint32_t sizes[] = {0, 1, 3, 8, 16, 20, 24, 436, 652, 1028, 2128, 3812, 14408};
    control->cmd = PICK(commands);
    control->paramsSize = PICK(sizes);
    control->params = next_block(control->paramsSize);
    if (control->cmd == NV2080_CTRL_CMD_FB_GET_INFO &&
        control->paramsSize == sizeof(NV2080_CTRL_FB_GET_INFO_PARAMS)) {
        uint32_t count = next_byte() % 8;
        *entries = next_block(count * sizeof **entries);
        *(NV2080_CTRL_FB_GET_INFO_PARAMS *)control->params =
            (NV2080_CTRL_FB_GET_INFO_PARAMS){count, *entries};
    }
    return control->params;
}

static void make_next_call(void)
{
    static const uint32_t forms[][2] = {
        {NV_ESC_RM_ALLOC, 48},   {NV_ESC_RM_ALLOC, 32},      {NV_ESC_RM_ALLOC_OBJECT, 20},
        {NV_ESC_RM_FREE, 16},    {NV_ESC_RM_DUP_OBJECT, 28}, {NV_ESC_RM_VID_HEAP_CONTROL, 184},
        {NV_ESC_RM_CONTROL, 32},
    };
    const uint32_t *form = PICK(forms);
    uint32_t size = next_byte() < 240 ? form[1] : next_byte();
    void *argument = next_block(size);
    void *params = NULL;
    NVXXXX_CTRL_XXX_INFO *entries = NULL;
    if (form[0] == NV_ESC_RM_CONTROL && size == sizeof(NVOS54_PARAMETERS))
        params = make_control_params(argument, &entries);
    else if (form[0] == NV_ESC_RM_ALLOC && size >= sizeof(NVOS21_PARAMETERS))
        params = ((NVOS21_PARAMETERS *)argument)->pAllocParms =
            next_block(GS_MEMORY_PARAMS_MIN_SIZE);
    call(form[0], argument, size, next_byte() > 200);
    free(entries);
    free(params);
    free(argument);
}

static void clean_up(void)
{
    fixture_remove(&slice);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!slice.usage) {
        fixture_create(&slice, LIMIT);
        atexit(clean_up);
    }
    /* Start with a client and a device, as every program does. */
    NVOS05_PARAMETERS first[] = {{0, 0, 1, NV01_ROOT_CLIENT, NV_OK},
                                 {1, 1, 2, NV01_DEVICE_0, NV_OK}};
    for (size_t i = 0; i < GS_COUNT(first); i++)
        call(NV_ESC_RM_ALLOC_OBJECT, &first[i], sizeof first[i], false);

    for (input = data, input_left = size; input_left > 0;) {
        make_next_call();
        if (gs_ledger_used(&gs_slice, 0) > LIMIT || gs_ledger_used(&gs_slice, 1) > LIMIT)
            abort();
    }
    for (const struct gs_object *client; (client = gs_objects_first_child(NULL));) {
        NVOS00_PARAMETERS request = {gs_client_of(client), 0, gs_client_of(client), NV_OK};
        call(NV_ESC_RM_FREE, &request, sizeof request, false);
    }
    if (gs_ledger_used(&gs_slice, 0) != 0 || gs_ledger_used(&gs_slice, 1) != 0)
        abort();
    return 0;
}
