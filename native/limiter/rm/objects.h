/*
 * The driver objects that this process made, as the tree that the driver keeps: freeing one frees
 * everything below it. Guarded by gs_process_lock. A pointer lasts until the next gs_objects_add.
 */
#ifndef GPUSLICE_OBJECTS_H
#define GPUSLICE_OBJECTS_H

#include "shm/region.h"

#include <stdbool.h>

struct gs_object {
    uint64_t name;   /* see gs_name */
    uint64_t serial; /* grows with every object added, while handles are reused */
    uint32_t class_id;
    int gpu;        /* index in the region, or -1 */
    bool scheduled; /* of a channel or a group: the program has let it run */
    bool marked;    /* of a client: its descriptor has our lock on it */

    /* What the region holds for it. A forked child clears these: they are its parent's. */
    struct gs_stake {
        uint64_t bytes;
        struct gs_share *share;
        uint32_t kind; /* GS_KIND_*, of an engine object */
        bool matters;  /* of a client: there is a stake somewhere below it */
        bool listed;   /* of a client: it is in the slot's list */
    } stake;

    uint32_t parent, first_child, next_sibling, previous_sibling, next_in_bucket;
};

static inline uint64_t gs_name(uint32_t client, uint32_t handle)
{
    return (uint64_t)client << 32 | handle;
}

static inline uint32_t gs_client_of(const struct gs_object *object)
{
    return (uint32_t)(object->name >> 32);
}

static inline uint32_t gs_handle_of(const struct gs_object *object)
{
    return (uint32_t)object->name;
}

typedef void gs_object_visitor(struct gs_object *object);

struct gs_object *gs_objects_find(uint32_t client, uint32_t handle);

/*
 * Adds an object that is not there, on its parent's GPU. A client is its own parent. Returns NULL
 * if the parent is unknown or memory is short.
 */
struct gs_object *gs_objects_add(uint32_t client, uint32_t parent, uint32_t handle,
                                 uint32_t class_id);

/* Removes an object and all below it, showing each to `last_look` first, children first. */
void gs_objects_remove(struct gs_object *object, gs_object_visitor *last_look);

struct gs_object *gs_objects_parent(const struct gs_object *object);

/* With a NULL parent: the first client. */
struct gs_object *gs_objects_first_child(const struct gs_object *parent);

struct gs_object *gs_objects_next_sibling(const struct gs_object *object);

/* The object itself or its nearest ancestor of this class, or NULL. */
struct gs_object *gs_objects_above(struct gs_object *object, uint32_t class_id);

void gs_objects_clear_stakes(void);

#endif
