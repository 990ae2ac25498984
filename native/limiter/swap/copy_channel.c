#include "limiter/swap/copy_channel.h"

#include "limiter/rm/card.h"
#include "limiter/rm/uvm.h"
#include "limiter/swap/host_pages.h"
#include "nolibc/sys.h"

#include <string.h>

#define PAGE 4096
#define RING_ENTRIES 1024

/* An entry of the ring holds only 40 bits of an address, and the kernel gives out higher ones. */
#define LOW_ADDRESSES 0xe000000000ULL
#define LOW_ADDRESS_STEP (2ULL << 20)
#define LOW_ADDRESS_TRIES 256

#define CHUNK_BYTES (1ULL << 30) /* a copy's length has 32 bits */
#define CHUNK_TIMEOUT_NS (5 * GS_SECOND)
#define SPIN_NS 200000
#define POLL_NS 50000

/* The header of a run of methods with increasing addresses, on the copy engine's subchannel 4. */
#define METHODS(first, count) (1U << 29 | (count) << 16 | 4U << 13 | (first) >> 2)

/* The host memory through which we talk to the channel. Each member is an object of its own. */
struct channel_memory {
    union {
        struct {
            uint64_t entries[RING_ENTRIES];
            uint32_t commands[32];
            uint32_t semaphore;
        };
        uint8_t size[1 << 20];
    } ring;
    uint32_t userd[PAGE / sizeof(uint32_t)];
    uint8_t error_notifier[PAGE];
};

/* A range of GPU addresses with one of our mappings in it. */
struct window {
    uint64_t base, bytes; /* bytes is 0 while the driver has no such range */
};

/* A member is 0 until the thing exists, so a half-made channel can be destroyed. */
struct gs_copy_channel {
    bool works;
    struct channel_memory *memory;
    uint32_t ring, userd, error_notifier, group, registered_channel; /* handles */
    struct window ring_window, source, destination;
    uint32_t *doorbell;
    uint64_t doorbell_bytes;
    uint32_t token, put, serial;
};

/* The caller has reserved the same addresses in the process, so that CUDA cannot use them. */
static bool open_window(struct gs_swap_device *device, struct window *window, uint32_t handle,
                        uint64_t base, uint64_t bytes)
{
    if (gs_uvm_create_external_range(gs_swap_uvm_fd, base, bytes) != NV_OK)
        return false;
    *window = (struct window){base, bytes};
    struct gs_uvm_mapping mapping = {base, bytes, 0, gs_plain_mapping};
    return gs_uvm_map(gs_swap_uvm_fd, gs_swap_device_uuid(device), &mapping,
                      gs_swap_device_object(device, handle)) == NV_OK;
}

/* When the device is gone, the descriptor may be too. */
static bool close_window(const struct gs_swap_device *device, struct window *window)
{
    if (window->bytes && gs_device_is(gs_swap_uvm_fd, GS_DEVICE_UVM) &&
        gs_uvm_free(gs_swap_uvm_fd, window->base, window->bytes) != NV_OK &&
        !GS_LOAD(device->freed))
        return false;
    window->bytes = 0;
    return true;
}

/* Gives the end an address, unless it has one. */
static bool open_temporary(struct gs_swap_device *device, struct window *window,
                           struct gs_copy_end *end, uint64_t bytes)
{
    if (end->address)
        return true;
    void *at = gs_host_pages_reserve(bytes, PROT_NONE);
    end->address = (uintptr_t)at;
    bool ok = at && open_window(device, window, end->handle, end->address, bytes);
    if (!window->bytes)
        gs_unmap(at, bytes);
    return ok;
}

static bool close_temporary(const struct gs_swap_device *device, struct window *window)
{
    struct window before = *window;
    if (!close_window(device, window))
        return false;
    if (before.bytes)
        gs_unmap((void *)(uintptr_t)before.base, before.bytes);
    return true;
}

static struct channel_memory *map_low(void)
{
    for (uint64_t i = 0; i < LOW_ADDRESS_TRIES; i++) {
        long hint = (long)(LOW_ADDRESSES + i * LOW_ADDRESS_STEP);
        long at = gs_syscall6(SYS_mmap, hint, sizeof(struct channel_memory), PROT_READ | PROT_WRITE,
                              MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (at == hint &&
            gs_syscall(SYS_madvise, at, sizeof(struct channel_memory), MADV_DONTFORK, 0) == 0)
            return (struct channel_memory *)at;
        if (!gs_failed(at))
            gs_unmap((void *)at, sizeof(struct channel_memory));
    }
    return NULL;
}

static bool create_memory(struct gs_swap_device *device, struct gs_copy_channel *copy)
{
    struct channel_memory *memory = copy->memory = map_low();
    if (!memory)
        return false;
    copy->ring = gs_host_pages_pin(device, &memory->ring, sizeof memory->ring);
    copy->userd = gs_host_pages_pin(device, memory->userd, PAGE);
    copy->error_notifier = gs_host_pages_pin(device, memory->error_notifier, PAGE);
    return copy->ring && copy->userd && copy->error_notifier &&
           open_window(device, &copy->ring_window, copy->ring, (uintptr_t)memory,
                       sizeof memory->ring);
}

/* Returns the new object's handle, or 0. */
static uint32_t create_object(const struct gs_swap_device *device, uint32_t parent,
                              uint32_t class_id, void *params)
{
    struct gs_target made = gs_swap_device_object(device, gs_swap_devices_new_handle());
    return parent && gs_driver_alloc(made, parent, class_id, params) == NV_OK ? made.object : 0;
}

/* The driver takes only the size that the parameters have in its own release. */
static bool schedule(struct gs_target group)
{
    NVA06F_CTRL_GPFIFO_SCHEDULE_PARAMS params = {.bEnable = 1};
    for (size_t size = sizeof params; size >= sizeof params - 1; size--)
        if (gs_driver_control(group, NVA06C_CTRL_CMD_GPFIFO_SCHEDULE, &params, size) == NV_OK)
            return true;
    return false;
}

static bool create_objects(const struct gs_swap_device *device, struct gs_copy_channel *copy)
{
    struct gs_channel_template like = device->like; /* the driver writes to the parameters */
    NV_CHANNEL_ALLOC_PARAMS *params = &like.channel_params.start;
    params->hObjectError = copy->error_notifier;
    params->gpFifoOffset = (uintptr_t)copy->memory->ring.entries;
    params->gpFifoEntries = RING_ENTRIES;
    params->hUserdMemory[0] = copy->userd;
    params->userdOffset[0] = 0;

    copy->group =
        create_object(device, device->target.object, KEPLER_CHANNEL_GROUP_A, &like.group_params);
    uint32_t channel = create_object(device, copy->group, like.channel_class, params);
    if (!create_object(device, channel, like.copy_class, &like.copy_params) ||
        gs_driver_control(gs_swap_device_object(device, channel),
                          NVC36F_CTRL_CMD_GPFIFO_GET_WORK_SUBMIT_TOKEN, &copy->token,
                          sizeof copy->token) != NV_OK ||
        gs_uvm_register_channel(gs_swap_uvm_fd, &like.registration, channel) != NV_OK)
        return false;
    copy->registered_channel = channel;
    return schedule(gs_swap_device_object(device, copy->group));
}

static bool map_doorbell(const struct gs_swap_device *device, struct gs_copy_channel *copy)
{
    struct gs_target target = device->target;
    GS_SCOPED_FD int card = gs_card_open(target.fd, target.client, gs_swap_device_uuid(device));
    copy->doorbell_bytes = device->doorbell.length;
    if (card >= 0 && copy->doorbell_bytes > NVC361_NOTIFY_CHANNEL_PENDING)
        copy->doorbell = gs_card_map_doorbell(card, target.fd, &device->doorbell);
    return copy->doorbell && gs_syscall(SYS_madvise, (long)copy->doorbell,
                                        (long)copy->doorbell_bytes, MADV_DONTFORK, 0) == 0;
}

bool gs_copy_channel_create(struct gs_swap_device *device)
{
    if (device->copy && device->copy->works)
        return true;
    if (!gs_copy_channel_destroy(device))
        return false;
    struct gs_copy_channel *copy = device->copy = gs_grow(NULL, 0, sizeof *copy);
    if (copy)
        copy->works = create_memory(device, copy) && create_objects(device, copy) &&
                      map_doorbell(device, copy);
    return copy && copy->works;
}

static bool wait_for_semaphore(const struct gs_copy_channel *copy)
{
    /* The time is read first, so a process that was frozen meanwhile does not give up wrongly. */
    for (uint64_t start = gs_now();;) {
        uint64_t waited = gs_excess(gs_now(), start);
        if (GS_LOAD(copy->memory->ring.semaphore) == copy->serial)
            return true;
        if (waited > CHUNK_TIMEOUT_NS)
            return false;
        if (waited > SPIN_NS)
            gs_sleep(POLL_NS);
    }
}

#define HALVES(address) (uint32_t)((address) >> 32), (uint32_t)(address)

/* Copies, flushes, and then has the GPU write the next serial number to the semaphore. */
static bool copy_chunk(struct gs_copy_channel *copy, uint32_t copy_class, uint64_t to,
                       uint64_t from, uint32_t bytes)
{
    __auto_type ring = &copy->memory->ring;
    uint64_t semaphore = (uintptr_t)&ring->semaphore;
    const uint32_t commands[] = {
        METHODS(NVC36F_SET_OBJECT, 1U),
        copy_class,
        METHODS(NVC7B5_OFFSET_IN_UPPER, 4U),
        HALVES(from),
        HALVES(to),
        METHODS(NVC7B5_LINE_LENGTH_IN, 1U),
        bytes,
        METHODS(NVC7B5_SET_SEMAPHORE_A, 3U),
        HALVES(semaphore),
        ++copy->serial,
        METHODS(NVC7B5_LAUNCH_DMA, 1U),
        GS_LAUNCH_COPY,
    };
    memcpy(ring->commands, commands, sizeof commands);
    ring->entries[copy->put] = (uintptr_t)ring->commands | (uint64_t)GS_COUNT(commands)
                                                               << GS_GP_ENTRY_LENGTH_SHIFT;
    copy->put = (copy->put + 1) % RING_ENTRIES;
    __sync_synchronize();
    *(volatile uint32_t *)&copy->memory->userd[GS_USERD_PUT_OFFSET / 4] = copy->put;
    __sync_synchronize();
    /* A plain store: an atomic one would read the register too. */
    *(volatile uint32_t *)&copy->doorbell[NVC361_NOTIFY_CHANNEL_PENDING / 4] = copy->token;
    return wait_for_semaphore(copy);
}

bool gs_copy_channel_copy(struct gs_swap_device *device, struct gs_copy_end to,
                          struct gs_copy_end from, uint64_t bytes)
{
    if (!gs_copy_channel_create(device))
        return false;
    struct gs_copy_channel *copy = device->copy;
    bool mapped = open_temporary(device, &copy->destination, &to, bytes) &&
                  open_temporary(device, &copy->source, &from, bytes);
    for (uint64_t done = 0; mapped && copy->works && done < bytes; done += CHUNK_BYTES)
        copy->works = copy_chunk(copy, device->like.copy_class, to.address + done,
                                 from.address + done, (uint32_t)gs_min(bytes - done, CHUNK_BYTES));
    /* A copy that has not ended must be stopped before its mappings go. */
    copy->works = copy->works && close_temporary(device, &copy->destination) &&
                  close_temporary(device, &copy->source);
    if (copy->works)
        return mapped;
    gs_copy_channel_destroy(device);
    return false;
}

static bool may_be_copying(const struct gs_copy_channel *copy)
{
    return copy && copy->group && GS_LOAD(copy->memory->ring.semaphore) != copy->serial;
}

bool gs_copy_channel_stop(struct gs_swap_device *device)
{
    if (may_be_copying(device->copy))
        gs_copy_channel_destroy(device);
    return !may_be_copying(device->copy);
}

bool gs_copy_channel_is_broken(const struct gs_swap_device *device)
{
    return device->copy && !device->copy->works;
}

static bool free_object(const struct gs_swap_device *device, uint32_t *handle)
{
    if (*handle && gs_swap_device_free(device, *handle, device->target.object))
        *handle = 0;
    return *handle == 0;
}

bool gs_copy_channel_destroy(struct gs_swap_device *device)
{
    struct gs_copy_channel *copy = device->copy;
    if (!copy)
        return true;
    copy->works = false;
    if (copy->registered_channel && gs_device_is(gs_swap_uvm_fd, GS_DEVICE_UVM))
        gs_uvm_unregister_channel(gs_swap_uvm_fd, &device->like.registration,
                                  copy->registered_channel);
    copy->registered_channel = 0;
    if (!free_object(device, &copy->group) || !close_temporary(device, &copy->destination) ||
        !close_temporary(device, &copy->source) || !close_window(device, &copy->ring_window) ||
        !free_object(device, &copy->ring) || !free_object(device, &copy->userd) ||
        !free_object(device, &copy->error_notifier))
        return false;
    gs_unmap(copy->doorbell, copy->doorbell_bytes);
    gs_unmap(copy->memory, sizeof *copy->memory);
    gs_unmap(copy, sizeof *copy);
    GS_STORE(device->copy, NULL);
    return true;
}
