/* Uses Slurm's API, since a job's name or comment could forge any line of scontrol's output. */
#include "allocation.h"

#define SLURM_BACKWARD_COMPAT /* Slurm 26.05 otherwise takes no plain job id */

#include <errno.h>
#include <slurm/slurm.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int read_job(const slurm_job_info_t *job, const char *node, struct allocation *out)
{
    if (job->array_task_id == NO_VAL)
        snprintf(out->name, sizeof out->name, "%u", job->job_id);
    else
        snprintf(out->name, sizeof out->name, "%u_%u", job->array_job_id, job->array_task_id);

    __auto_type nodes = slurm_hostlist_create(job->nodes); /* Slurm 23.11 renamed the type */
    int index = nodes && node ? slurm_hostlist_find(nodes, node) : -1;
    if (nodes)
        slurm_hostlist_destroy(nodes);
    if (index < 0)
        return ESLURM_INVALID_NODE_NAME;

    const char *gres = (uint32_t)index < job->gres_detail_cnt ? job->gres_detail_str[index] : NULL;
    out->gres = strdup(gres ? gres : "");
    out->qos = job->qos ? strdup(job->qos) : NULL;
    return out->gres && (out->qos || !job->qos) ? 0 : ENOMEM;
}

int load_job(uint32_t job_id, const char *node, struct allocation *out)
{
    job_info_msg_t *jobs = NULL;
    if (slurm_load_job(&jobs, job_id, SHOW_ALL | SHOW_DETAIL | SHOW_LOCAL) != SLURM_SUCCESS)
        return errno ?: EIO;

    /* For a job array or a heterogeneous job, the reply lists every member. */
    int error = ESLURM_INVALID_JOB_ID;
    for (uint32_t i = 0; i < jobs->record_count && !out->gres; i++) {
        if (jobs->job_array[i].job_id == job_id)
            error = read_job(&jobs->job_array[i], node, out);
    }
    slurm_free_job_info_msg(jobs);
    return error;
}

int load_node(const char *node, struct allocation *out)
{
    node_info_msg_t *nodes = NULL;
    if (slurm_load_node_single(&nodes, (char *)node, SHOW_ALL) != SLURM_SUCCESS)
        return errno ?: EIO;

    const char *gres = nodes->record_count > 0 ? nodes->node_array[0].gres : NULL;
    out->node_gres = strdup(gres ? gres : "");
    slurm_free_node_info_msg(nodes);
    return out->node_gres ? 0 : ENOMEM;
}

void free_allocation(struct allocation *allocation)
{
    free(allocation->qos);
    free(allocation->gres);
    free(allocation->node_gres);
}
