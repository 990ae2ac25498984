/*
 * A task's own mount namespace, which slurmstepd keeps until the step ends. Otherwise it would go
 * as soon as a lone task moved on to another, and Apptainer 1.4 then loses the path of its own
 * files.
 */
#ifndef GPUSLICE_SLURM_NAMESPACE_H
#define GPUSLICE_SLURM_NAMESPACE_H

/* Call this in slurmstepd, before the tasks are forked. */
void prepare_namespaces(void);

/* Call this in a task, as root. The host's later mounts still arrive. Returns 0 or an errno. */
int enter_own_namespace(void);

#endif
