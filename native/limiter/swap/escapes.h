/* Follows the program's calls to the resource manager in a swapping slice. */
#ifndef GPUSLICE_SWAP_ESCAPES_H
#define GPUSLICE_SWAP_ESCAPES_H

#include "limiter/rm/driver.h"

/* The rest of the limiter's handling of a call, which ends by forwarding it. */
typedef long gs_escape_handler(const struct gs_call *call, uint32_t escape, void *argument,
                               uint32_t size);

/* Runs `next` when no move is in the way. Creating an object is left to the two below. */
long gs_swap_escape(const struct gs_call *call, uint32_t escape, void *argument, uint32_t size,
                    gs_escape_handler *next);

/*
 * Before the program creates any object but video memory. Returns the status for a refusal, or
 * NV_OK inside the gate.
 */
uint32_t gs_swap_before_creation(const NVOS05_PARAMETERS *head, const void *params, uint32_t size);

/* Once that object is in the table. Returns the status that the program should see. */
uint32_t gs_swap_note_creation(struct gs_target created, uint32_t class_id, const void *params,
                               uint32_t size);

#endif
