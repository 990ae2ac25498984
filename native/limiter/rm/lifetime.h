/* Follows driver objects from their creation to their end, and returns what they were charged. */
#ifndef GPUSLICE_LIFETIME_H
#define GPUSLICE_LIFETIME_H

#include "limiter/rm/driver.h"
#include "limiter/rm/objects.h"

/* Locks on the driver's own descriptors mark them, out of the way of anyone else's offsets. */
#define GS_CLIENT_MARKS (1ULL << 56)
#define GS_TICKET_MARKS (1ULL << 57)

struct gs_creation {
    NVOS05_PARAMETERS *head;
    void *params;
    uint32_t *status;
};

/* Creates any object but video memory. */
long gs_lifetime_create(const struct gs_call *call, const struct gs_creation *creation);

long gs_lifetime_free(const struct gs_call *call, uint32_t client, uint32_t handle,
                      const uint32_t *status);

/* The caller of these holds gs_process_lock. */

/* Records an object that the driver has just made, in place of any earlier one of its name. */
struct gs_object *gs_lifetime_record(struct gs_target made, uint32_t parent, uint32_t class_id);

/* Frees an object that the driver has just made, but that the program must not have. */
void gs_lifetime_undo(struct gs_target made, uint32_t parent);

/*
 * Forgets the clients whose descriptor was closed, which frees them with no call that we see.
 * The client of `busy`, through which a call is being made, is taken to be open.
 */
void gs_lifetime_reap(uint32_t busy);

#endif
