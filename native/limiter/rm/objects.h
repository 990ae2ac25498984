/*
 * The table of driver objects that this process created. It mirrors the driver's tree, in which a
 * client is a root and freeing an object frees everything below it. Guarded by gs_process_lock. A
 * pointer to an object is valid until the next gs_objects_add.
 */
#ifndef GPUSLICE_OBJECTS_H
#define GPUSLICE_OBJECTS_H

#include "shm/region.h"

#include <stdbool.h>

struct gs_object {
    uint64_t name;   /* see gs_name */
    uint64_t serial; /* unique, unlike handles, which are reused */
    uint32_t class_id;
    int gpu;        /* index in the region, or -1 */
    bool scheduled; /* channel or group: the program has scheduled it */
    bool tagged;    /* client: its descriptor has our tag (lifetime.h) */

    /* For finding put pointers (throttle/put_pointers.h). */
    union {
        struct {
            uint64_t address, bytes;
        } mapping; /* memory: where the program has mapped it, from its start */
        struct {
            uint64_t offset;
            uint32_t memory;
        } userd; /* channel */
    };

    /* What the region records for it. A forked child clears this, since it is the parent's. */
    struct gs_charge {
        uint64_t bytes;
        struct gs_share *share;
        struct gs_swap_memory *swap; /* video memory in a swapping slice (swap/memory.h) */
        uint32_t kind;               /* engine object: its GS_KIND_* */
        bool has_charges;            /* client: an object below it has had a charge */
        bool listed;                 /* client: it is in gs_slot.clients */
    } charge;

    uint32_t parent, first_child, next_sibling, previous_sibling, next_in_bucket;
};

/* A handle is unique only within its client, so an object's name is the pair. */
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
 * Adds an object, which must not be in the table yet. It inherits its parent's GPU. For a client,
 * `handle` equals `client`. Returns NULL if the parent is unknown or memory is short.
 */
struct gs_object *gs_objects_add(uint32_t client, uint32_t parent, uint32_t handle,
                                 uint32_t class_id);

/* Removes an object and all below it, children first. Calls `before_removal` on each. */
void gs_objects_remove(struct gs_object *object, gs_object_visitor *before_removal);

struct gs_object *gs_objects_parent(const struct gs_object *object);

/* With a NULL parent: the first client. */
struct gs_object *gs_objects_first_child(const struct gs_object *parent);

struct gs_object *gs_objects_next_sibling(const struct gs_object *object);

/* A subdevice of the device other than `except`, or 0. Channels are paused through one. */
uint32_t gs_objects_subdevice(const struct gs_object *device, uint32_t except);

/* The object itself or its nearest ancestor of this class, or NULL. */
struct gs_object *gs_objects_above(struct gs_object *object, uint32_t class_id);

/* In a forked child: clears the charges, and repairs a change that another thread was making. */
void gs_objects_after_fork(void);

#endif
