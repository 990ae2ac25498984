/* Gives back what swap no longer needs. For the swap thread, with the gate open and no lock held.
 */
#ifndef GPUSLICE_CLEANUP_H
#define GPUSLICE_CLEANUP_H

#include <stdbool.h>
#include <stdint.h>

/* Removes what the program has freed, what a failure left behind, and pages over the allowance. */
void gs_cleanup(void);

/*
 * Releases pages that were only kept for a later move, until the host allowance has room for this
 * many more bytes. Returns whether it has.
 */
bool gs_cleanup_kept_pages(uint64_t more_bytes);

#endif
