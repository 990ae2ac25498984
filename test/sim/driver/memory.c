/* The pages of each card, and the process that each is attributed to. */
#include "driver.h"

#include <stdlib.h>

uint64_t free_bytes(const struct gpu *gpu)
{
    uint64_t taken = gpu->used_bytes + gpu->overhead_bytes;
    return taken < gpu->usable_bytes ? gpu->usable_bytes - taken : 0;
}

static uint64_t page_bytes(uint32_t attr, uint64_t bytes)
{
    const uint64_t pages[] = {bytes >= 2 * MIB ? 2 * MIB : 65536, 4096, 65536, 2 * MIB};
    return pages[attr >> ATTR_PAGE_SHIFT & 3];
}

/* Rounds `bytes` up to whole pages, and tells the caller so. */
uint32_t allocate_memory(struct object *parent, uint32_t *handle, uint32_t class_id, uint32_t attr,
                         uint64_t *bytes)
{
    struct gpu *gpu = class_id == NV01_MEMORY_LOCAL_USER ? parent->gpu : NULL;
    uint64_t page = gpu ? page_bytes(attr, *bytes) : 4096;
    uint64_t rounded = (*bytes + page - 1) / page * page;
    if (rounded == 0)
        return NV_ERR_INVALID_ARGUMENT;
    if (gpu && rounded > free_bytes(gpu))
        return NV_ERR_NO_MEMORY;

    struct object *object;
    uint32_t status = create_object(parent, handle, class_id, parent->gpu, &object);
    if (status)
        return status;
    *bytes = rounded;
    object->memory = zeroed(sizeof *object->memory);
    *object->memory = (struct memory){
        .gpu = gpu, .allocator = object->process, .bytes = rounded, .references = 1};
    if (gpu) {
        struct process_use *use = use_of(object);
        gpu->used_bytes += rounded;
        use->used_bytes += rounded;
        if (use->used_bytes > use->peak_bytes)
            use->peak_bytes = use->used_bytes;
    }
    return NV_OK;
}

static uint64_t *import_tally(const struct object *object)
{
    const struct memory *memory = object->memory;
    if (!memory->gpu || memory->allocator == object->process)
        return NULL;
    return &object->process->on[memory->gpu - gpus].imported_bytes;
}

/* Makes one more object for pages that exist. */
uint32_t name_memory(struct object *parent, uint32_t *handle, struct memory *memory)
{
    struct object *object;
    uint32_t class_id = memory->gpu ? NV01_MEMORY_LOCAL_USER : NV01_MEMORY_SYSTEM;
    uint32_t status = create_object(parent, handle, class_id, parent->gpu, &object);
    if (status)
        return status;
    object->memory = memory;
    memory->references++;
    uint64_t *imported = import_tally(object);
    if (imported)
        *imported += memory->bytes;
    return NV_OK;
}

void unname_memory(struct object *object)
{
    uint64_t *imported = import_tally(object);
    if (imported)
        *imported -= object->memory->bytes;
    release_memory(object->memory);
}

void release_memory(struct memory *memory)
{
    if (!memory || --memory->references)
        return;
    if (memory->gpu) {
        memory->gpu->used_bytes -= memory->bytes;
        memory->allocator->on[memory->gpu - gpus].used_bytes -= memory->bytes;
    }
    drop_contents(memory);
    free(memory);
}

/*
 * Runs after each call, before the caller goes on. With await_exits, a new peak first waits for the
 * processes that are exiting. No call is served meanwhile, so no live process can free anything:
 * the peak leaves out exactly what the exiting ones held.
 */
void note_peaks(const struct call *call)
{
    for (struct gpu *gpu = gpus; gpu < gpus + gpu_count; gpu++) {
        if (gpu->used_bytes > gpu->peak_bytes && settings.await_exits) {
            await_exits_beside(call->thread);
            sweep_closed_files();
        }
        if (gpu->used_bytes > gpu->peak_bytes)
            gpu->peak_bytes = gpu->used_bytes;
    }
}
