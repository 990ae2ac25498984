/* A fake libcuda.so.1: kernels and copies. */
#include "context.h"

#include <unistd.h>

#define LONGEST_NAP_US 5000
#define LOOP_ROUND_NS 2ULL
#define TRANSFER_BYTES_PER_NS 16

enum group_index {
    KERNELS,
    COPIES,
};

static int ring(struct context *context, enum group_index group, struct work work,
                uint64_t *queued_ns)
{
    if (!context)
        return CUDA_INVALID_CONTEXT;
    struct doorbell_call call = {
        .client = session.client, .channel = context->groups[group].channels[0], .work = work};
    uint32_t status = ESCAPE_BY(BY_SYSCALL, SIM_ESC_DOORBELL, &call);
    *queued_ns = call.queued_ns;
    return status == NV_ERR_INVALID_ADDRESS ? CUDA_ILLEGAL_ADDRESS : cuda_result(status);
}

static void advance_put_pointer(const struct context *context, enum group_index group)
{
    if (context && context->userds)
        __atomic_add_fetch(&context->userds[(size_t)group * 8].GPPut, 1, __ATOMIC_RELEASE);
}

/*
 * On a real channel the put pointer is the submission. Here the work arrives by a later call, so
 * the pointer moves again after it: whoever sees the last move also finds the work.
 */
static int submit(struct context *context, enum group_index group, struct work work)
{
    uint64_t queued_ns;
    advance_put_pointer(context, group);
    if (context && group == COPIES)
        context->has_copied = true;
    int result = ring(context, group, work, &queued_ns);
    if (work.kind != WORK_DELAY)
        advance_put_pointer(context, group);
    return result;
}

static int wait_for(struct context *context, enum group_index group)
{
    uint64_t queued_ns;
    int result;
    while (!(result = ring(context, group, (struct work){0}, &queued_ns)) && queued_ns)
        usleep(queued_ns / 1000 < LONGEST_NAP_US ? queued_ns / 1000 + 1 : LONGEST_NAP_US);
    return result;
}

static int synchronize(struct context *context)
{
    return wait_for(context, KERNELS) ?: context->has_copied ? wait_for(context, COPIES) : CUDA_OK;
}

int simLaunch(uint64_t duration_ns)
{
    return submit(current, KERNELS, (struct work){.duration_ns = duration_ns});
}

int cuCtxSynchronize(void)
{
    return synchronize(current);
}

static struct context *context_of(const struct block *block)
{
    return block->context->destroyed ? current : block->context;
}

size_t simSize(const struct block *block)
{
    return block && block->address ? block->bytes : 0;
}

int simWait(struct block *block)
{
    block->has_work = false;
    return synchronize(context_of(block));
}

int simStep(struct block *block, uint64_t duration_ns)
{
    if (!simSize(block))
        return CUDA_INVALID_VALUE;
    block->has_work = true;
    return submit(context_of(block), KERNELS,
                  (struct work){WORK_STEP, duration_ns, block->address, 0, block->bytes});
}

int simCopy(struct block *to, struct block *from, uint64_t duration_ns)
{
    if (!simSize(to) || simSize(to) != simSize(from))
        return CUDA_INVALID_VALUE;
    to->has_work = from->has_work = true;
    return submit(context_of(to), COPIES,
                  (struct work){WORK_COPY, duration_ns, to->address, from->alias, to->bytes});
}

/* As on CUDA's default stream, it comes after all earlier work. */
static int transfer(struct block *block, struct work work)
{
    if (!work.bytes || work.bytes > simSize(block))
        return CUDA_INVALID_VALUE;
    work.duration_ns = work.bytes / TRANSFER_BYTES_PER_NS + 1;
    return simWait(block) ?: submit(context_of(block), COPIES, work) ?: simWait(block);
}

int cuMemcpyHtoD_v2(struct block *to, const void *from, size_t bytes)
{
    return transfer(to,
                    (struct work){WORK_UPLOAD, 0, to ? to->address : 0, address_of(from), bytes});
}

int cuMemcpyDtoH_v2(void *to, struct block *from, size_t bytes)
{
    return transfer(from,
                    (struct work){WORK_DOWNLOAD, 0, address_of(to), from ? from->alias : 0, bytes});
}

int cuModuleLoadData(void **module, const void *image)
{
    *module = (void *)image;
    return current ? CUDA_OK : CUDA_INVALID_CONTEXT;
}

int cuModuleGetFunction(void **function, void *module, const char *name)
{
    *function = module;
    return module && name ? CUDA_OK : CUDA_INVALID_VALUE;
}

/* Every kernel is treated as a loop whose first parameter is its 32-bit iteration count. */
int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   void *stream, void **params, void **extra)
{
    (void)shared_bytes, (void)stream;
    if (!function || !params || extra ||
        !(grid_x && grid_y && grid_z && block_x && block_y && block_z))
        return CUDA_INVALID_VALUE;
    return simLaunch(*(const uint32_t *)params[0] * LOOP_ROUND_NS);
}
