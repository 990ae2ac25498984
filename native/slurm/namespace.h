/*
 * Gives a task its own mount namespace, which slurmstepd keeps open until the step ends. Otherwise
 * the namespace would vanish when its only task entered another one, and Apptainer 1.4 then cannot
 * resolve the paths of its own files.
 */
#ifndef GPUSLICE_SLURM_NAMESPACE_H
#define GPUSLICE_SLURM_NAMESPACE_H

/* Call this in slurmstepd, before the tasks are forked. */
void prepare_namespaces(void);

/* Call this in a task, as root. The host's later mounts still propagate. Returns 0 or an errno. */
int enter_own_namespace(void);

#endif
