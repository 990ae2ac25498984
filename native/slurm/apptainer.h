/* Apptainer and Singularity start a container with its own /etc, which has no limiter. */
#ifndef GPUSLICE_SLURM_APPTAINER_H
#define GPUSLICE_SLURM_APPTAINER_H

#include <slurm/spank.h>
#include <stdbool.h>

#define SLICE_DIR "/etc/.gpuslice"

/*
 * Has them mount the slice in every container of the step. A step with no slice loses that wish,
 * which it inherits if a sliced job submitted it.
 */
void tell_apptainer(spank_t spank, bool has_slice);

#endif
