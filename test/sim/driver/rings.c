/*
 * Copy channels that get their work as real ones do: methods in a pushbuffer, an entry in the
 * GPFIFO ring, a put pointer, and a token in the doorbell. None of that is a system call, so the
 * driver polls. These are the channels whose USERD is in pinned pages, as the limiter's are.
 */
#include "driver.h"

#define POLL_MS 1
#define BYTES_BETWEEN_CALLS (8 * MIB)
#define COPY_SUBCHANNEL 4
#define INCREMENTING_METHODS 1

enum method {
    SET_OBJECT = 0,
    SET_SEMAPHORE_A = 0x240,
    SET_SEMAPHORE_B = 0x244,
    SET_SEMAPHORE_PAYLOAD = 0x248,
    LAUNCH_DMA = 0x300,
    OFFSET_IN_UPPER = 0x400,
    OFFSET_IN_LOWER = 0x404,
    OFFSET_OUT_UPPER = 0x408,
    OFFSET_OUT_LOWER = 0x40c,
    LINE_LENGTH_IN = 0x418,
};
#define LAUNCH_TRANSFER 3U /* 0: no copy */
#define LAUNCH_FLUSH 4U
#define LAUNCH_SEMAPHORE 8U
#define LAUNCH_PITCH_LAYOUTS 0x180U

struct ring {
    LIST_ENTRY(ring) link;
    struct object *channel;
    struct memory *userd, *notifier;
    uint64_t userd_offset, address;
    uint32_t entries, get;
    /* The pushbuffer being run, and the methods left under its last header. */
    uint32_t *words, word_count, next_word, method, methods_left;
    uint32_t registers[LINE_LENGTH_IN / 4 + 1];
    /* The launch being run. */
    bool launched, to_host;
    enum effect effect;
    uint64_t copied, bytes;
};

static LIST_HEAD(, ring) rings;

static struct memory *hold(const struct object *channel, uint32_t handle)
{
    const struct object *object = find_object(channel->client->handle, handle);
    if (object)
        object->memory->references++;
    return object ? object->memory : NULL;
}

void add_ring(struct object *channel, const struct NV_CHANNEL_ALLOC_PARAMS *params)
{
    channel->ring = zeroed(sizeof *channel->ring);
    *channel->ring = (struct ring){.channel = channel,
                                   .userd = hold(channel, params->hUserdMemory[0]),
                                   .notifier = hold(channel, params->hObjectError),
                                   .userd_offset = params->userdOffset[0],
                                   .address = params->gpFifoOffset,
                                   .entries = params->gpFifoEntries};
    LIST_INSERT_HEAD(&rings, channel->ring, link);
}

void remove_ring(struct object *channel)
{
    struct ring *ring = channel->ring;
    LIST_REMOVE(ring, link);
    release_memory(ring->userd);
    release_memory(ring->notifier);
    free(ring->words);
    free(ring);
}

static uint64_t address_in(const struct ring *ring, enum method upper)
{
    return (uint64_t)ring->registers[upper / 4] << 32 | ring->registers[upper / 4 + 1];
}

static void launch(struct ring *ring, uint32_t how)
{
    struct object *channel = ring->channel;
    if ((how & ~(LAUNCH_TRANSFER | LAUNCH_FLUSH | LAUNCH_SEMAPHORE)) != LAUNCH_PITCH_LAYOUTS ||
        ring->registers[SET_OBJECT] != HOPPER_DMA_COPY_A || LIST_EMPTY(&channel->children))
        return break_channel(channel, "no copy object, or an unknown launch", how);
    const struct mapping *to = channel_mapping(channel, address_in(ring, OFFSET_OUT_UPPER));
    ring->launched = true;
    ring->to_host = to && !to->memory->gpu;
    ring->copied = 0;
    ring->bytes = how & LAUNCH_TRANSFER ? ring->registers[LINE_LENGTH_IN / 4] : 0;
    ring->effect = take_fault(EVENT_COPY, ring->to_host ? 1 : 2, channel->process->pid).effect;
    if (ring->effect == EFFECT_STATUS || ring->effect == EFFECT_ERRNO)
        channel->broken = true;
}

static void run_word(struct ring *ring, uint32_t word)
{
    if (!ring->methods_left) {
        if (word >> 29 != INCREMENTING_METHODS || (word >> 13 & 7) != COPY_SUBCHANNEL)
            return break_channel(ring->channel, "unknown method header", word);
        ring->method = (word & 0xfff) * 4;
        ring->methods_left = word >> 16 & 0x1fff;
        return;
    }
    uint32_t method = ring->method;
    ring->method += 4;
    ring->methods_left--;
    switch (method) {
    case SET_OBJECT:
    case SET_SEMAPHORE_A ... SET_SEMAPHORE_PAYLOAD:
    case OFFSET_IN_UPPER ... OFFSET_OUT_LOWER:
    case LINE_LENGTH_IN:
    case LAUNCH_DMA:
        ring->registers[method / 4] = word;
        break;
    default:
        break_channel(ring->channel, "unknown method", method);
    }
    if (method == LAUNCH_DMA)
        launch(ring, word);
}

/* Copies the next piece, or ends the launch. Returns the bytes copied. */
static uint64_t go_on_copying(struct ring *ring)
{
    static uint8_t piece[262144];
    struct object *channel = ring->channel;
    uint64_t bytes = least(ring->bytes - ring->copied, sizeof piece);
    if (!bytes) {
        ring->launched = false;
        if (ring->registers[LAUNCH_DMA / 4] & LAUNCH_SEMAPHORE)
            gpu_write(channel, address_in(ring, SET_SEMAPHORE_A),
                      &ring->registers[SET_SEMAPHORE_PAYLOAD / 4], sizeof(uint32_t));
        return 0;
    }
    gpu_read(channel, address_in(ring, OFFSET_IN_UPPER) + ring->copied, piece, bytes);
    if (ring->effect == EFFECT_CORRUPT && ring->copied + bytes == ring->bytes)
        piece[bytes / 2] += 1;
    gpu_write(channel, address_in(ring, OFFSET_OUT_UPPER) + ring->copied, piece, bytes);
    ring->copied += bytes;
    struct process_use *use = use_of(channel);
    *(ring->to_host ? &use->copied_to_host_bytes : &use->copied_to_gpu_bytes) += bytes;
    return bytes;
}

/* A token can overwrite another between two polls, so that of any channel of the client will do. */
static bool was_rung(const struct object *channel)
{
    const struct ring *ring;
    LIST_FOREACH(ring, &rings, link)
    if (ring->channel->client == channel->client && doorbell_holds(channel, ring->channel->token))
        return true;
    return false;
}

/* Returns false if there is no new entry. */
static bool fetch_entry(struct ring *ring)
{
    struct object *channel = ring->channel;
    uint32_t put = ring->get, entry[2] = {0};
    read_bytes(ring->userd, ring->userd_offset + offsetof(struct userd, GPPut), &put, sizeof put);
    if (put == ring->get || !was_rung(channel))
        return false;
    if (put >= ring->entries)
        break_channel(channel, "put pointer outside the ring:", put);
    gpu_read(channel, ring->address + ring->get * sizeof entry, entry, sizeof entry);
    ring->get = (ring->get + 1) % ring->entries;
    ring->word_count = entry[1] >> 10 & 0x1fffff;
    ring->next_word = 0;
    free(ring->words);
    ring->words = zeroed((ring->word_count + 1) * sizeof *ring->words);
    gpu_read(channel, (uint64_t)(entry[1] & 0xff) << 32 | (entry[0] & ~3U), ring->words,
             ring->word_count * sizeof *ring->words);
    return true;
}

static bool is_stalled(const struct ring *ring)
{
    return ring->launched && (ring->effect == EFFECT_STALL_BEFORE ||
                              (ring->effect == EFFECT_STALL_AFTER && ring->copied == ring->bytes));
}

/* Returns whether it has more to do at once. */
static bool run_ring(struct ring *ring)
{
    const struct object *channel = ring->channel;
    if (channel->broken || channel->pauses > 0 || !channel->group->scheduled)
        return false;
    for (uint64_t bytes = 0; !channel->broken;) {
        if (bytes >= BYTES_BETWEEN_CALLS || is_stalled(ring))
            return !is_stalled(ring);
        if (ring->launched && !bytes)
            advance_clocks(); /* channels that were left running race with the copy */
        if (ring->launched)
            bytes += go_on_copying(ring);
        else if (ring->next_word < ring->word_count)
            run_word(ring, ring->words[ring->next_word++]);
        else if (!fetch_entry(ring))
            return false;
    }
    struct NvNotification error = {.info32 = 31, .status = 0xffff};
    if (ring->notifier)
        write_bytes(ring->notifier, 0, &error, sizeof error);
    return false;
}

/* Returns the milliseconds until it should be called again, or -1. */
int run_rings(void)
{
    bool busy = false;
    struct ring *ring;
    LIST_FOREACH(ring, &rings, link)
    busy |= run_ring(ring);
    return busy ? 0 : LIST_EMPTY(&rings) ? -1 : POLL_MS;
}

void release_stalled_copies(void)
{
    struct ring *ring;
    LIST_FOREACH(ring, &rings, link)
    ring->effect = EFFECT_NONE;
}

unsigned stalled_copies(void)
{
    unsigned count = 0;
    const struct ring *ring;
    LIST_FOREACH(ring, &rings, link)
    count += is_stalled(ring);
    return count;
}
