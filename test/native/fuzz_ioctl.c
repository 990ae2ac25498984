/*
 * Sequences of ioctls against a driver that answers as the input says. Each argument is a heap
 * block of exactly the size that the call states, so ASan sees any read past it. The limit must
 * hold throughout, and the use must be 0 once the clients are freed.
 */
#include "fixture.h"
#include "limiter/escape.h"
#include "limiter/loader.h"
#include "limiter/objects.h"
#include "limiter/process.h"
#include "region/ledger.h"

#include <linux/ioctl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define LIMIT (64 * MIB)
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
        NV_CLASS_VIDEO_MEMORY,
        NV_CLASS_CLIENT,
        NV_CLASS_DEVICE,
        NV_CLASS_SUBDEVICE,
        NV_CLASS_CHANNEL_GROUP,
        0xc86f,
        0xcbc0,
        0xcb97,
        NV_MEMORY_FREE,
        NV_HEAP_ALLOC_RANGE,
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
    return fd == -2 && device == GS_DEVICE_CONTROL;
}

int gs_device_open(enum gs_device device)
{
    return -ENOENT - (int)device;
}

/* Leaves the status as it came, and answers the limiter's own questions about GPUs. */
long gs_device_ioctl(int fd, unsigned long request, void *argument)
{
    struct nv_control *control = argument;
    if (request != _IOWR(NV_IOCTL_TYPE, NV_ESCAPE_CONTROL, struct nv_control))
        return next_byte() == 255 ? fd : 0;
    if (control->command == NV_GET_UUID)
        ((struct nv_gpu_uuid *)control->params)->uuid[0] = 1 + next_byte() % 3;
    if (control->command == NV_GET_SURFACE_INFO)
        ((struct nv_info_list *)control->params)->entries[1].value = NV_SURFACE_IN_VIDEO_MEMORY;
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
    return NULL; /* so no pacer thread starts */
}

static void call(uint32_t escape, void *argument, uint32_t size, bool wrapped)
{
    struct nv_transfer transfer = {escape, size, argument};
    struct gs_call direct = {-2, _IOC(_IOC_READ | _IOC_WRITE, NV_IOCTL_TYPE, escape, size),
                             argument};
    struct gs_call indirect = {-2, _IOWR(NV_IOCTL_TYPE, NV_ESCAPE_TRANSFER, struct nv_transfer),
                               &transfer};
    gs_escape(wrapped ? &indirect : &direct);
}

static void *point_control(struct nv_control *control, struct nv_info **entries)
{
    static const uint32_t commands[] = {
        NV_GET_MEMORY_INFO, NV_GET_MEMORY_INFO_V1, NV_GET_PIDS,      NV_GET_PID_INFO,
        NV_EXPORT_OBJECT,   NV_EXPORT_OBJECTS,     NV_IMPORT_OBJECT, NV_IMPORT_OBJECTS,
        NV_SCHEDULE_GROUP,  NV_SET_TIME_SLICE,
    };
    static const uint32_t sizes[] = {0, 1, 3, 8, 16, 20, 24, 436, 652, 1028, 2128, 3812, 14408};
    control->command = PICK(commands);
    control->params_size = PICK(sizes);
    control->params = next_block(control->params_size);
    if (control->command == NV_GET_MEMORY_INFO_V1 &&
        control->params_size == sizeof(struct nv_info_list)) {
        uint32_t count = next_byte() % 8;
        *entries = next_block(count * sizeof **entries);
        *(struct nv_info_list *)control->params = (struct nv_info_list){count, *entries};
    }
    return control->params;
}

static void make_next_call(void)
{
    static const uint32_t forms[][2] = {
        {NV_ESCAPE_ALLOC, 48},   {NV_ESCAPE_ALLOC, 32}, {NV_ESCAPE_ALLOC_OBJECT, 20},
        {NV_ESCAPE_FREE, 16},    {NV_ESCAPE_DUP, 28},   {NV_ESCAPE_HEAP, 184},
        {NV_ESCAPE_CONTROL, 32},
    };
    const uint32_t *form = PICK(forms);
    uint32_t size = next_byte() < 240 ? form[1] : next_byte();
    void *argument = next_block(size);
    void *params = NULL;
    struct nv_info *entries = NULL;
    if (form[0] == NV_ESCAPE_CONTROL && size == sizeof(struct nv_control))
        params = point_control(argument, &entries);
    else if (form[0] == NV_ESCAPE_ALLOC && size >= sizeof(struct nv_alloc_short))
        params = ((struct nv_alloc_short *)argument)->params =
            next_block(NV_MEMORY_PARAMS_OLDEST_SIZE);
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
    struct nv_alloc_bare first[] = {{.head = {0, 0, 1, NV_CLASS_CLIENT}},
                                    {.head = {1, 1, 2, NV_CLASS_DEVICE}}};
    for (size_t i = 0; i < GS_COUNT(first); i++)
        call(NV_ESCAPE_ALLOC_OBJECT, &first[i], sizeof first[i], false);

    for (input = data, input_left = size; input_left > 0;) {
        make_next_call();
        if (gs_ledger_used(&gs_slice, 0) > LIMIT || gs_ledger_used(&gs_slice, 1) > LIMIT)
            abort();
    }
    for (const struct gs_object *client; (client = gs_objects_first_child(NULL));) {
        struct nv_free request = {gs_client_of(client), 0, gs_client_of(client), NV_OK};
        call(NV_ESCAPE_FREE, &request, sizeof request, false);
    }
    if (gs_ledger_used(&gs_slice, 0) != 0 || gs_ledger_used(&gs_slice, 1) != 0)
        abort();
    return 0;
}
