#include "limiter/rm/objects.h"

#include "limiter/rm/nvidia.h"
#include "nolibc/sys.h"

#include <string.h>

#define FIRST_CAPACITY 256U

/*
 * A hash table with chaining, over one array. Links are indexes, since the array moves as it grows.
 * Index 0 means "none", and that entry also serves as the parent of all clients.
 *
 * Another thread may fork at any point of a change. So an entry is in use exactly while it has a
 * serial number, which is written last and cleared first, and the child rebuilds all the links.
 */
static struct gs_object *pool;
static uint32_t *buckets;
static uint32_t capacity; /* of both; a power of two */
static uint32_t high_water = 1;
static uint32_t free_list;
static uint64_t serial;

static struct gs_object *at(uint32_t index)
{
    return index ? &pool[index] : NULL;
}

static uint32_t *bucket_of(uint64_t name)
{
    return &buckets[(name * 0x9e3779b97f4a7c15ULL) >> 32 & (capacity - 1)];
}

static void put_in_bucket(uint32_t index)
{
    uint32_t *bucket = bucket_of(pool[index].name);
    pool[index].next_in_bucket = *bucket;
    *bucket = index;
}

static void put_under_parent(uint32_t index)
{
    struct gs_object *parent = &pool[pool[index].parent];
    pool[index].previous_sibling = 0;
    pool[index].next_sibling = parent->first_child;
    if (parent->first_child)
        pool[parent->first_child].previous_sibling = index;
    parent->first_child = index;
}

static void put_on_free_list(uint32_t index)
{
    pool[index] = (struct gs_object){.next_in_bucket = free_list};
    free_list = index;
}

/* Only called when the free list is empty, so every entry below high_water is in use. */
static bool grow(void)
{
    uint32_t larger = capacity ? capacity * 2 : FIRST_CAPACITY;
    uint32_t *new_buckets = gs_grow(NULL, 0, larger * sizeof *buckets);
    struct gs_object *new_pool = new_buckets ? gs_grow(NULL, 0, larger * sizeof *pool) : NULL;
    if (!new_pool) {
        gs_unmap(new_buckets, larger * sizeof *buckets);
        return false;
    }
    if (pool)
        memcpy(new_pool, pool, capacity * sizeof *pool);
    gs_unmap(__atomic_exchange_n(&pool, new_pool, __ATOMIC_SEQ_CST), capacity * sizeof *pool);
    gs_unmap(__atomic_exchange_n(&buckets, new_buckets, __ATOMIC_SEQ_CST),
             capacity * sizeof *buckets);
    GS_STORE(capacity, larger);
    for (uint32_t index = 1; index < high_water; index++)
        put_in_bucket(index);
    return true;
}

static uint32_t take_entry(void)
{
    uint32_t index = free_list;
    if (index)
        free_list = pool[index].next_in_bucket;
    else if (high_water < capacity || grow())
        index = high_water++;
    return index;
}

static uint32_t index_of(uint64_t name)
{
    uint32_t index = capacity ? *bucket_of(name) : 0;
    while (index && pool[index].name != name)
        index = pool[index].next_in_bucket;
    return index;
}

struct gs_object *gs_objects_find(uint32_t client, uint32_t handle)
{
    return at(index_of(gs_name(client, handle)));
}

struct gs_object *gs_objects_add(uint32_t client, uint32_t parent, uint32_t handle,
                                 uint32_t class_id)
{
    uint32_t above = handle == client ? 0 : index_of(gs_name(client, parent));
    uint32_t index = above || handle == client ? take_entry() : 0;
    if (!index)
        return NULL;

    pool[index] = (struct gs_object){
        .name = gs_name(client, handle),
        .class_id = class_id,
        .gpu = above ? pool[above].gpu : -1,
        .parent = above,
    };
    GS_STORE(pool[index].serial, ++serial);
    put_under_parent(index);
    put_in_bucket(index);
    return &pool[index];
}

static void remove_leaf(uint32_t index)
{
    struct gs_object *leaf = &pool[index];
    (void)__atomic_exchange_n(&leaf->serial, 0, __ATOMIC_SEQ_CST);
    uint32_t *link = bucket_of(leaf->name);
    while (*link != index)
        link = &pool[*link].next_in_bucket;
    *link = leaf->next_in_bucket;

    if (leaf->previous_sibling)
        pool[leaf->previous_sibling].next_sibling = leaf->next_sibling;
    else
        pool[leaf->parent].first_child = leaf->next_sibling;
    if (leaf->next_sibling)
        pool[leaf->next_sibling].previous_sibling = leaf->previous_sibling;

    put_on_free_list(index);
}

void gs_objects_remove(struct gs_object *object, gs_object_visitor *before_removal)
{
    uint32_t top = (uint32_t)(object - pool);
    for (uint32_t index = top;;) {
        while (pool[index].first_child)
            index = pool[index].first_child;
        uint32_t parent = pool[index].parent;
        before_removal(&pool[index]);
        remove_leaf(index);
        if (index == top)
            return;
        index = parent;
    }
}

struct gs_object *gs_objects_parent(const struct gs_object *object)
{
    return at(object->parent);
}

struct gs_object *gs_objects_first_child(const struct gs_object *parent)
{
    return pool ? at((parent ? parent : pool)->first_child) : NULL;
}

struct gs_object *gs_objects_next_sibling(const struct gs_object *object)
{
    return at(object->next_sibling);
}

uint32_t gs_objects_subdevice(const struct gs_object *device, uint32_t except)
{
    for (const struct gs_object *child = device ? gs_objects_first_child(device) : NULL; child;
         child = gs_objects_next_sibling(child))
        if (child->class_id == NV20_SUBDEVICE_0 && gs_handle_of(child) != except)
            return gs_handle_of(child);
    return 0;
}

struct gs_object *gs_objects_above(struct gs_object *object, uint32_t class_id)
{
    while (object && object->class_id != class_id)
        object = gs_objects_parent(object);
    return object;
}

void gs_objects_after_fork(void)
{
    if (capacity == 0)
        return;
    memset(buckets, 0, capacity * sizeof *buckets);
    free_list = 0;
    for (uint32_t index = 0; index < high_water; index++)
        pool[index].first_child = 0;
    for (uint32_t index = 1; index < high_water; index++) {
        if (pool[index].serial == 0) {
            put_on_free_list(index);
            continue;
        }
        pool[index].charge = (struct gs_charge){0};
        put_under_parent(index);
        put_in_bucket(index);
    }
}
