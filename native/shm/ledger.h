/* The ledger: how much video memory each process of a slice is charged, kept within the limit. */
#ifndef GPUSLICE_LEDGER_H
#define GPUSLICE_LEDGER_H

#include "shm/slots.h"

/* Charges this process if the slice has room. Dead processes' charges do not count. */
bool gs_ledger_charge(struct gs_region *region, int gpu, uint64_t bytes);

void gs_ledger_release(struct gs_region *region, int gpu, uint64_t bytes);

/* Updates the slice's peak use. Call it once the charged memory has really been allocated. */
void gs_ledger_note_peak(struct gs_region *region, int gpu);

void gs_ledger_note_refusal(struct gs_region *region, int gpu, uint64_t bytes);

/* What the slice uses now. Sweep first, or dead processes count. */
uint64_t gs_ledger_used(struct gs_region *region, int gpu);

static inline uint64_t gs_ledger_limit(const struct gs_region *region, int gpu)
{
    return GS_LOAD(region->limits->gpus[gpu].memory_bytes);
}

#endif
