/*
 * Adds driver objects to the table (objects.h) and removes them. Removing one gives back everything
 * that it and the objects below it were charged. The caller holds gs_process_lock, except where
 * a comment says otherwise.
 */
#ifndef GPUSLICE_LIFETIME_H
#define GPUSLICE_LIFETIME_H

#include "limiter/rm/driver.h"
#include "limiter/rm/objects.h"

/*
 * The limiter tags open descriptors of /dev/nvidiactl with one-byte OFD locks, to learn later if
 * they are still open. These are the bases of the offsets, far above any that a program would lock.
 */
#define GS_CLIENT_TAGS (1ULL << 56)
#define GS_EXPORT_TAGS (1ULL << 57)

/* If set, it is called for each object that is removed, after its charges are released. */
extern gs_object_visitor *gs_lifetime_on_removal;

/* Records an object that the driver has just created. It replaces any with the same handle. */
struct gs_object *gs_lifetime_record(struct gs_target created, uint32_t parent, uint32_t class_id);

/* Records a client that the driver has just created on `fd`. Takes the lock itself. */
void gs_lifetime_record_client(int fd, uint32_t handle);

/* Removes an object that the driver has freed, if it is in the table. */
void gs_lifetime_forget(uint32_t client, uint32_t handle);

/* Frees an object that the driver has just created, but that the program must not have. */
void gs_lifetime_undo(struct gs_target created, uint32_t parent);

/*
 * Removes the clients whose descriptor has been closed: the driver frees those without any ioctl
 * that we could see. `busy_client` is in use by the present call and is not checked; it may be 0.
 */
void gs_lifetime_reap(uint32_t busy_client);

#endif
