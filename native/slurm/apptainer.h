/* Keeps the limit in Apptainer and Singularity containers, whose own /etc has no preload file. */
#ifndef GPUSLICE_SLURM_APPTAINER_H
#define GPUSLICE_SLURM_APPTAINER_H

#include <slurm/spank.h>
#include <stdbool.h>

#define SLICE_DIR "/etc/.gpuslice"

/*
 * Sets the variables that make them mount the slice in every container of the step. For a step with
 * no slice it removes those mounts, which the step inherits if a job with a slice submitted it.
 */
void set_apptainer_mounts(spank_t spank, bool has_slice);

#endif
