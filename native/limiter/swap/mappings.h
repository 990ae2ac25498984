/*
 * Where the program has mapped each object that may move, so that a move can map the object's new
 * memory at the same GPU addresses. A missing or stale entry would corrupt data, so this follows
 * every UVM call that changes such a mapping. Callers hold gs_process_lock.
 */
#ifndef GPUSLICE_SWAP_MAPPINGS_H
#define GPUSLICE_SWAP_MAPPINGS_H

#include "limiter/rm/uvm.h"
#include "limiter/swap/memory.h"

/* Call it before the program's call. If it returns true, recording that call cannot fail. */
bool gs_swap_mappings_reserve(int gpu);
bool gs_swap_mappings_reserve_range(void);

void gs_swap_mappings_add_range(uint64_t base, uint64_t length);

/* The external range that starts at `base` is gone, and so are the mappings in it. */
void gs_swap_mappings_free_range(uint64_t base);

/* Nothing that may move is mapped at these addresses any more. */
void gs_swap_mappings_erase(int gpu, uint64_t base, uint64_t length);

/* The addresses must have been erased. */
void gs_swap_mappings_add(struct gs_swap_memory *memory, const struct gs_uvm_mapping *mapping);

/* Finds the object's first mapping that starts at `from` or later. */
bool gs_swap_mappings_next(const struct gs_swap_memory *memory, uint64_t from,
                           struct gs_uvm_mapping *found);

void gs_swap_mappings_forget(struct gs_swap_memory *memory);

void gs_swap_mappings_after_fork(void);

#endif
