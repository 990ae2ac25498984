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

/*
 * The slice's processes share one host allowance. If another of them lacks pages for its move, this
 * releases all that were kept, except those of objects that are chosen to move.
 */
void gs_cleanup_for_siblings(void);

#endif
