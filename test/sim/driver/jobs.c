/*
 * The kernels and copies that the fake libcuda queues. A job reaches its bytes as its time passes,
 * through the mappings of that moment, so a pause can stop it half-way.
 */
#include "driver.h"

#define GRAIN_BYTES 4096

struct job {
    STAILQ_ENTRY(job) link;
    struct work work;
    struct memory *host; /* the caller's side of an upload or a download */
    uint64_t done_ns, done_bytes;
};

static uint32_t queue(struct object *channel, const struct work *work)
{
    struct memory *host = NULL;
    if (work->kind == WORK_UPLOAD || work->kind == WORK_DOWNLOAD) {
        host = pin_pages(channel->process, work->kind == WORK_UPLOAD ? work->from : work->to,
                         work->bytes);
        if (!host)
            return NV_ERR_INVALID_ARGUMENT;
    }
    struct job *job = zeroed(sizeof *job);
    *job = (struct job){.work = *work, .host = host};
    STAILQ_INSERT_TAIL(&channel->group->jobs, job, link);
    channel->group->busy_channel = channel;
    channel->group->queued_ns += work->duration_ns;
    return NV_OK;
}

/* Work that takes no time only asks how much is queued. */
uint32_t ring_doorbell(const struct call *call, struct doorbell_call *request)
{
    struct object *channel;
    uint32_t status = find_own(call, request->client, request->channel, &channel);
    if (status || channel->class_id != HOPPER_CHANNEL_GPFIFO_A)
        return status ? status : NV_ERR_INVALID_OBJECT_HANDLE;
    if (channel->broken)
        return NV_ERR_INVALID_ADDRESS;
    status = request->work.duration_ns ? queue(channel, &request->work) : NV_OK;
    request->queued_ns = channel->group->queued_ns;
    return status;
}

static void work_until(struct object *channel, struct job *job, uint64_t end)
{
    static uint64_t words[32768];
    const struct work *work = &job->work;
    while (job->done_bytes < end && !channel->broken) {
        uint64_t at = job->done_bytes, bytes = least(end - at, sizeof words);
        if (work->kind == WORK_UPLOAD)
            read_bytes(job->host, at, words, bytes);
        else
            gpu_read(channel, (work->kind == WORK_STEP ? work->to : work->from) + at, words, bytes);
        for (size_t i = 0; work->kind == WORK_STEP && i < bytes / sizeof *words; i++)
            words[i] = next_value(words[i]);
        if (work->kind == WORK_DOWNLOAD)
            write_bytes(job->host, at, words, bytes);
        else
            gpu_write(channel, work->to + at, words, bytes);
        job->done_bytes += bytes;
    }
}

static void drop_first(struct group *group)
{
    struct job *job = STAILQ_FIRST(&group->jobs);
    STAILQ_REMOVE_HEAD(&group->jobs, link);
    group->queued_ns -= job->work.duration_ns - job->done_ns;
    release_memory(job->host);
    free(job);
}

void run_jobs(struct group *group, uint64_t ns)
{
    for (struct job *job; ns && (job = STAILQ_FIRST(&group->jobs));) {
        const struct work *work = &job->work;
        uint64_t spent = least(ns, work->duration_ns - job->done_ns);
        ns -= spent;
        group->queued_ns -= spent;
        job->done_ns += spent;
        bool finished = job->done_ns == work->duration_ns;
        uint64_t due = (uint64_t)((__uint128_t)work->bytes * job->done_ns / work->duration_ns);
        work_until(group->busy_channel, job, finished ? due : due - due % GRAIN_BYTES);
        if (finished || group->busy_channel->broken)
            drop_first(group);
    }
}

void drop_jobs(struct group *group)
{
    while (!STAILQ_EMPTY(&group->jobs))
        drop_first(group);
}
