/* Asks slurmctld for a job's QOS and its resources (GRES) on one node. SPANK provides neither. */
#ifndef GPUSLICE_SLURM_ALLOCATION_H
#define GPUSLICE_SLURM_ALLOCATION_H

#include <stdint.h>

struct allocation {
    char name[32];   /* as squeue shows the job: "12", or "12_3" in an array */
    char *qos;       /* NULL if the job has none */
    char *gres;      /* as `scontrol -d show job` shows it for this node; may be empty */
    char *node_gres; /* all that the node has, such as "gpu:4,shard:32" */
};

/* Each asks the controller once, and returns 0 or one of Slurm's error numbers. */
int load_job(uint32_t job_id, const char *node, struct allocation *out);
int load_node(const char *node, struct allocation *out);

void free_allocation(struct allocation *allocation);

#endif
