#include "limiter/rm/objects.h"

#include "nolibc/sys.h"

#define FIRST_CAPACITY 256U

/*
 * A hash table with chaining, over one array. Links are indexes, since the array moves as it grows.
 * Index 0 means "none", and that entry also serves as the parent of all clients.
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

/* Only called when the free list is empty, so every entry below high_water is in use. */
static bool grow(void)
{
    uint32_t larger = capacity ? capacity * 2 : FIRST_CAPACITY;
    uint32_t *new_buckets = gs_grow(NULL, 0, larger * sizeof *buckets);
    struct gs_object *new_pool =
        new_buckets ? gs_grow(pool, capacity * sizeof *pool, larger * sizeof *pool) : NULL;
    if (!new_pool) {
        gs_unmap(new_buckets, larger * sizeof *buckets);
        return false;
    }
    gs_unmap(buckets, capacity * sizeof *buckets);
    pool = new_pool;
    buckets = new_buckets;
    capacity = larger;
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
        .serial = ++serial,
        .class_id = class_id,
        .gpu = above ? pool[above].gpu : -1,
        .parent = above,
        .next_sibling = pool[above].first_child,
    };
    if (pool[above].first_child)
        pool[pool[above].first_child].previous_sibling = index;
    pool[above].first_child = index;
    put_in_bucket(index);
    return &pool[index];
}

static void remove_leaf(uint32_t index)
{
    struct gs_object *leaf = &pool[index];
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

    *leaf = (struct gs_object){.next_in_bucket = free_list};
    free_list = index;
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

struct gs_object *gs_objects_above(struct gs_object *object, uint32_t class_id)
{
    while (object && object->class_id != class_id)
        object = gs_objects_parent(object);
    return object;
}

void gs_objects_clear_charges(void)
{
    for (uint32_t index = 1; index < high_water; index++)
        pool[index].charge = (struct gs_charge){0};
}
