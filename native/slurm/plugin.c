/*
 * The SPANK plugin. It reports each step's start and end to `gpuslice slurm`, and gives each task a
 * mount namespace. The policy is in the executable (hook/integrations/slurm).
 *
 * Slurm drains a node when some of these callbacks fail, and ignores the failure of a plugin that
 * is listed as optional. So on a compute node the callbacks always return success. A task that
 * cannot be limited exits just before its program would start, which Slurm treats as an ordinary
 * failure of the job.
 */
#include "allocation.h"
#include "apptainer.h"
#include "helper.h"
#include "namespace.h"

#include <errno.h>
#include <fcntl.h>
#include <slurm/slurm.h>
#include <slurm/spank.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

SPANK_PLUGIN(gpuslice, 1)

#define QUOTED(text) #text
#define EXPANDED(macro) QUOTED(macro)
#define VALUE_BYTES 4096

/* `install` and `doctor` look for this text. */
const char gpuslice_release[] = "gpuslice for Slurm " EXPANDED(SLURM_VERSION_NUMBER);

enum {
    MEMORY,
    COMPUTE,
    PRIORITY
};

static const char *const OPTION_NAMES[] = {"memory", "compute", "priority"};

/*
 * These carry the options to the node: Slurm exports SLURM_* even under --export=NONE. A user can
 * set them too, which is safe because they can only lower a limit.
 */
static const char *const OPTION_VARIABLES[] = {"SLURM_GPUSLICE_MEMORY", "SLURM_GPUSLICE_COMPUTE",
                                               "SLURM_GPUSLICE_PRIORITY"};

static struct helper helper;

/* The step that this slurmstepd runs. Each task gets a copy when it is forked. */
static struct {
    char job[16];
    const char *node;
    char daemon[16]; /* slurmstepd's PID */
    bool is_extern;
    bool is_refused;
    uint32_t running_tasks;
    char *ticket; /* opaque value from `begin`, for `attach` and `end`; NULL if no slice */
    struct reply reply;
} step;

static void refuse(const char *problem, int error)
{
    step.is_refused = true;
    snprintf(step.reply.text, sizeof step.reply.text,
             "gpuslice: %s (%s); try again, or tell the administrator\n", problem,
             slurm_strerror(error));
}

/*
 * Handles the --gpu-* options. All steps of a job share one slice, so inside a job srun
 * accepts only the value that the job already has.
 */
static int take_option(int option, const char *value, int is_remote)
{
    if (is_remote)
        return 0;
    const char *job_value = getenv(OPTION_VARIABLES[option]);
    if (spank_context() == S_CTX_LOCAL && getenv("SLURM_JOB_ID")) {
        if (job_value && strcmp(job_value, value) == 0)
            return 0;
        fputs("gpuslice: a job has one GPU budget for all its steps; give --gpu-memory, "
              "--gpu-compute and --gpu-priority to sbatch or salloc\n",
              stderr);
        return -1;
    }

    /* If gpuslice is not installed on this host, the compute node reports a bad value instead. */
    const struct argument arguments[] = {{OPTION_NAMES[option], value}, {0}};
    if (call_helper(&helper, "check", arguments, -1, &step.reply) == EXIT_BAD_INPUT) {
        fputs(step.reply.text, stderr);
        return -1;
    }
    return setenv(OPTION_VARIABLES[option], value, 1);
}

int slurm_spank_init(spank_t spank, int count, char **argv)
{
    static struct spank_option options[] = {
        {"gpu-memory", "size", "Lower the job's limit on each GPU's memory: 8g, 10%", 1, MEMORY,
         take_option},
        {"gpu-compute", "percent", "Cap the job's share of each GPU's time", 1, COMPUTE,
         take_option},
        {"gpu-priority", "class", "Lower the job's priority on its GPUs: normal, low", 1, PRIORITY,
         take_option},
    };
    helper = read_helper(count, argv);
    if (spank_context() != S_CTX_SLURMD && spank_context() != S_CTX_JOB_SCRIPT) {
        spank_option_register(spank, &options[MEMORY]);
        spank_option_register(spank, &options[COMPUTE]);
        spank_option_register(spank, &options[PRIORITY]);
    }
    return 0;
}

static const char *job_variable(spank_t spank, const char *name, char value[VALUE_BYTES])
{
    spank_err_t status = spank_getenv(spank, name, value, VALUE_BYTES);
    return status == ESPANK_SUCCESS || status == ESPANK_NOSPACE ? value : NULL;
}

static void begin_step(spank_t spank, uint32_t job_id)
{
    struct {
        char memory[VALUE_BYTES], compute[VALUE_BYTES], priority[VALUE_BYTES];
        char shards[VALUE_BYTES], visible[VALUE_BYTES], bundle[VALUE_BYTES];
    } buffers = {0};
    const char *memory = job_variable(spank, OPTION_VARIABLES[MEMORY], buffers.memory);
    const char *compute = job_variable(spank, OPTION_VARIABLES[COMPUTE], buffers.compute);
    const char *priority = job_variable(spank, OPTION_VARIABLES[PRIORITY], buffers.priority);

    __attribute__((cleanup(free_allocation))) struct allocation allocation = {0};
    int error = load_job(job_id, step.node, &allocation);
    /* If slurmctld does not answer, refuse only the steps that seem to need a slice. */
    bool has_shards = error ? job_variable(spank, "SLURM_SHARDS_ON_NODE", buffers.shards) != NULL
                            : strstr(allocation.gres, "shard") != NULL;
    bool needs_slice = has_shards || memory || compute || priority;
    if (!needs_slice && (error || !strstr(allocation.gres, "gpu")))
        return;
    if (!error)
        error = load_node(step.node, &allocation);
    if (error) {
        if (needs_slice)
            refuse("cannot ask Slurm's controller for the job's share of the GPU", error);
        return;
    }

    uid_t uid = 0;
    char uid_text[16];
    spank_get_item(spank, S_JOB_UID, &uid);
    snprintf(uid_text, sizeof uid_text, "%u", uid);
    const struct argument arguments[] = {
        {"job", step.job},
        {"node", step.node},
        {"daemon", step.daemon},
        {"uid", uid_text},
        {"name", allocation.name},
        {"gres", allocation.gres},
        {"node-gres", allocation.node_gres},
        {"slurm-conf", getenv("SLURM_CONF")},
        {"memory", memory},
        {"compute", compute},
        {"priority", priority},
        {"qos", allocation.qos},
        {"visible", job_variable(spank, "CUDA_VISIBLE_DEVICES", buffers.visible)},
        {"bundle", job_variable(spank, "SLURM_CONTAINER", buffers.bundle)},
        {0},
    };
    if (!needs_slice) {
        /* The job has whole GPUs. A failure to mark them as taken is silently ignored. */
        struct reply ignored;
        call_helper(&helper, "mark", arguments, -1, &ignored);
        return;
    }
    step.is_refused = call_helper(&helper, "begin", arguments, -1, &step.reply) != 0;
    if (step.is_refused)
        return;
    step.ticket = take_field(&step.reply, "ticket");
    if (!step.ticket)
        return;
    prepare_namespaces();

    /* Slurm numbers GPUs in PCI bus order; CUDA by default puts the fastest first. */
    spank_setenv(spank, "CUDA_DEVICE_ORDER", "PCI_BUS_ID", 0);
    char *visible = take_field(&step.reply, "visible");
    if (visible)
        spank_setenv(spank, "CUDA_VISIBLE_DEVICES", visible, 1);
    free(visible);
}

/* Runs in slurmstepd, before Slurm hides from it the GPUs that this step did not ask for. */
int slurm_spank_init_post_opt(spank_t spank, int count, char **argv)
{
    (void)count, (void)argv;
    if (!spank_remote(spank))
        return 0;

    uint32_t job_id = 0;
    uint32_t step_id = 0;
    spank_get_item(spank, S_JOB_ID, &job_id);
    spank_get_item(spank, S_JOB_STEPID, &step_id);
    spank_get_item(spank, S_JOB_LOCAL_TASK_COUNT, &step.running_tasks);
    snprintf(step.job, sizeof step.job, "%u", job_id);
    step.node = getenv("SLURMD_NODENAME");
    snprintf(step.daemon, sizeof step.daemon, "%d", getpid());

    bool has_driver = access("/dev/nvidiactl", F_OK) == 0 || access("/dev/nvidia0", F_OK) == 0;
    step.is_extern = has_driver && step_id == SLURM_EXTERN_CONT;
    if (has_driver && !step.is_extern)
        begin_step(spank, job_id);
    if (step_id != SLURM_EXTERN_CONT)
        set_apptainer_mounts(spank, step.ticket != NULL);
    return 0;
}

/* Runs in the task, as root. Under job_container/tmpfs it has already left the host's mounts. */
int slurm_spank_task_init_privileged(spank_t spank, int count, char **argv)
{
    (void)count, (void)argv;
    int task_id = 0;
    spank_get_item(spank, S_TASK_ID, &task_id);
    if (task_id > 0)
        step.reply.text[0] = '\0'; /* only the first task prints the step's messages */
    if (!step.ticket)
        return 0;

    char path[64];
    snprintf(path, sizeof path, "/proc/%s/ns/mnt", step.daemon);
    int host_ns_fd = open(path, O_RDONLY | O_CLOEXEC);
    int error = host_ns_fd < 0 ? errno : enter_own_namespace();
    if (error) {
        refuse("cannot give the task a mount namespace", error);
        return 0;
    }

    struct reply reply;
    const struct argument arguments[] = {{"ticket", step.ticket}, {0}};
    step.is_refused = call_helper(&helper, "attach", arguments, host_ns_fd, &reply) != 0;
    if (step.is_refused)
        step.reply = reply;
    close(host_ns_fd);
    return 0;
}

/* Runs in the task, as the user, with the task's own standard error. */
int slurm_spank_task_init(spank_t spank, int count, char **argv)
{
    (void)spank, (void)count, (void)argv;
    dprintf(STDERR_FILENO, "%s", step.reply.text);
    if (step.is_refused)
        _exit(1);
    if (step.ticket && access(SLICE_DIR "/limits", F_OK) < 0)
        dprintf(STDERR_FILENO, "gpuslice: another plugin has moved this task into a container, "
                               "where the job's GPU limit is not enforced\n");
    return 0;
}

static void end_step(bool user_sees_stderr)
{
    const struct argument arguments[] = {
        {"job", step.job},
        {"node", step.node},
        {"daemon", step.daemon},
        {"ticket", step.ticket},
        {0},
    };
    if (call_helper(&helper, "end", arguments, -1, &step.reply) != 0 && step.ticket)
        slurm_info("%s", step.reply.text);
    else if (user_sees_stderr)
        dprintf(STDERR_FILENO, "%s", step.reply.text);
    free(step.ticket);
    step.ticket = NULL;
}

/* The last callback in which slurmstepd's stderr still reaches the job's user. */
int slurm_spank_task_exit(spank_t spank, int count, char **argv)
{
    (void)spank, (void)count, (void)argv;
    if (step.ticket && --step.running_tasks == 0)
        end_step(true);
    return 0;
}

/* For a step whose tasks never started, and for the extern step, which outlasts the others. */
int slurm_spank_exit(spank_t spank, int count, char **argv)
{
    (void)spank, (void)count, (void)argv;
    if (step.ticket || step.is_extern)
        end_step(false);
    return 0;
}
