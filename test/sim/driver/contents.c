/* The bytes in memory. Only chunks that are not all zero are stored, so a large block is cheap. */
#include "driver.h"

#include <errno.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

#define CHUNK_BYTES 65536

static const uint8_t zeros[CHUNK_BYTES];

/* NULL if the process has no such pages. The caller gets the only reference. */
struct memory *pin_pages(struct process *process, uint64_t address, uint64_t bytes)
{
    char path[64], byte;
    snprintf(path, sizeof path, "/proc/%d/mem", process->pid);
    struct memory *memory = zeroed(sizeof *memory);
    *memory = (struct memory){.allocator = process,
                              .bytes = bytes,
                              .references = 1,
                              .pinned_at = address,
                              .pinned_image = address ? open(path, O_RDONLY | O_CLOEXEC) : -1};
    if (memory->pinned_image >= 0 && read_bytes(memory, 0, &byte, 1) &&
        read_bytes(memory, bytes - 1, &byte, 1))
        return memory;
    release_memory(memory);
    return NULL;
}

static bool has_ended(const struct memory *memory)
{
    char byte;
    return pread(memory->pinned_image, &byte, 1, (off_t)memory->pinned_at) == 0;
}

/*
 * A real pin keeps pages that their process has unmapped. Here that fails, since the process has
 * lost the data. The pages of a process that has ended matter to nobody.
 */
static bool reach_pinned(const struct memory *memory, uint64_t offset, struct iovec local,
                         __typeof__(process_vm_readv) *transfer)
{
    struct iovec remote = {(void *)(memory->pinned_at + offset), local.iov_len};
    errno = 0;
    return has_ended(memory) ||
           transfer(memory->allocator->pid, &local, 1, &remote, 1, 0) == (ssize_t)local.iov_len ||
           errno == ESRCH || has_ended(memory);
}

bool read_bytes(struct memory *memory, uint64_t offset, void *to, size_t bytes)
{
    if (memory->pinned_at)
        return reach_pinned(memory, offset, (struct iovec){to, bytes}, process_vm_readv);
    for (size_t done = 0, part; done < bytes; done += part) {
        uint64_t at = offset + done;
        const uint8_t *chunk = memory->chunks ? memory->chunks[at / CHUNK_BYTES] : NULL;
        part = least(bytes - done, CHUNK_BYTES - at % CHUNK_BYTES);
        memcpy((char *)to + done, (chunk ?: zeros) + at % CHUNK_BYTES, part);
    }
    return true;
}

static size_t chunk_count(const struct memory *memory)
{
    return (memory->bytes + CHUNK_BYTES - 1) / CHUNK_BYTES;
}

bool write_bytes(struct memory *memory, uint64_t offset, const void *from, size_t bytes)
{
    if (memory->pinned_at)
        return reach_pinned(memory, offset, (struct iovec){(void *)from, bytes}, process_vm_writev);
    if (!memory->chunks)
        memory->chunks = zeroed(chunk_count(memory) * sizeof *memory->chunks);
    for (size_t done = 0, part; done < bytes; done += part) {
        uint64_t at = offset + done;
        uint8_t **chunk = &memory->chunks[at / CHUNK_BYTES];
        part = least(bytes - done, CHUNK_BYTES - at % CHUNK_BYTES);
        if (!*chunk && memcmp((const char *)from + done, zeros, part) != 0)
            *chunk = zeroed(CHUNK_BYTES);
        if (*chunk)
            memcpy(*chunk + at % CHUNK_BYTES, (const char *)from + done, part);
    }
    return true;
}

void drop_contents(struct memory *memory)
{
    for (size_t i = 0; memory->chunks && i < chunk_count(memory); i++)
        free(memory->chunks[i]);
    free(memory->chunks);
    if (memory->pinned_at && memory->pinned_image >= 0)
        close(memory->pinned_image);
    if (memory->pinned_tally)
        *memory->pinned_tally -= memory->bytes;
}
