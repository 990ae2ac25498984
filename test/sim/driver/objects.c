/* The tree of objects under each client. */
#include "driver.h"

#include <search.h>
#include <stdlib.h>

#define FIRST_CLIENT 0xc1d00001U
#define FIRST_CHOSEN_HANDLE 0xcaf00001U

static void *by_key;

static int compare_keys(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

static uint64_t key_of(uint32_t client, uint32_t handle)
{
    return (uint64_t)client << 32 | handle;
}

struct object *find_object(uint32_t client, uint32_t handle)
{
    uint64_t key = key_of(client, handle);
    struct object **found = tfind(&key, &by_key, compare_keys);
    return found ? *found : NULL;
}

/* A client answers only on the open file description that made it. */
uint32_t find_own(const struct call *call, uint32_t client, uint32_t handle, struct object **found)
{
    const struct object *root = find_object(client, client);
    if (!root || root->file != call->file)
        return NV_ERR_INVALID_CLIENT;
    *found = find_object(client, handle);
    return *found ? NV_OK : NV_ERR_OBJECT_NOT_FOUND;
}

struct process_use *use_of(const struct object *object)
{
    return &object->process->on[object->gpu - gpus];
}

static unsigned *counter_of(const struct object *object)
{
    switch (object->class_id) {
    case NV01_ROOT_CLIENT:
        return &object->process->clients;
    case NV01_DEVICE_0:
        return &use_of(object)->devices;
    case HOPPER_COMPUTE_A:
        return &use_of(object)->compute_objects;
    case HOPPER_CHANNEL_GPFIFO_A:
        return &use_of(object)->channels;
    case HOPPER_A:
        return &use_of(object)->graphics_objects;
    default:
        return NULL;
    }
}

static struct object *insert_object(struct object fields)
{
    struct object *object = zeroed(sizeof *object);
    *object = fields;
    if (!object->client)
        object->client = object;
    object->key = key_of(object->client->handle, object->handle);
    if (!tsearch(object, &by_key, compare_keys))
        die("tsearch");
    unsigned *counter = counter_of(object);
    if (counter)
        ++*counter;
    return object;
}

uint32_t create_client(const struct call *call, uint32_t *handle)
{
    static uint32_t next = FIRST_CLIENT;
    struct process *process = process_of(call->thread);
    if (!process)
        return NV_ERR_GENERIC;
    *handle = next++;
    struct object *client = insert_object((struct object){
        .handle = *handle, .class_id = NV01_ROOT_CLIENT, .file = call->file, .process = process});
    LIST_INSERT_HEAD(&call->file->clients, client, sibling);
    return NV_OK;
}

/* The driver chooses the handle if it is 0. Everything but a client is on some GPU. */
uint32_t create_object(struct object *parent, uint32_t *handle, uint32_t class_id, struct gpu *gpu,
                       struct object **made)
{
    static uint32_t next = FIRST_CHOSEN_HANDLE;
    if (!gpu)
        return NV_ERR_INVALID_OBJECT_PARENT;
    if (!*handle)
        *handle = next++;
    if (find_object(parent->client->handle, *handle))
        return NV_ERR_INSERT_DUPLICATE_NAME;
    *made = insert_object((struct object){.handle = *handle,
                                          .class_id = class_id,
                                          .client = parent->client,
                                          .parent = parent,
                                          .process = parent->process,
                                          .gpu = gpu,
                                          .group = parent->group});
    LIST_INSERT_HEAD(&parent->children, *made, sibling);
    return NV_OK;
}

void free_object(struct object *object)
{
    for (struct object *child = LIST_FIRST(&object->children), *next; child; child = next) {
        next = LIST_NEXT(child, sibling);
        free_object(child);
    }
    if (object->memory)
        unname_memory(object);
    if (object->registered)
        use_of(object)->registered_blocks--;
    if (object->pauses > 0)
        use_of(object)->paused_channels--;
    if (object->ring)
        remove_ring(object);
    if (object->group)
        leave_group(object);
    unsigned *counter = counter_of(object);
    if (counter)
        --*counter;
    LIST_REMOVE(object, sibling);
    tdelete(object, &by_key, compare_keys);
    free(object);
}
