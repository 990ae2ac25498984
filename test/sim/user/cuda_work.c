/* A fake libcuda.so.1: kernels, which only take time. */
#include "context.h"

#include <unistd.h>

#define LONGEST_NAP_US 5000
#define LOOP_ROUND_NS 2ULL

static int ring(uint64_t add_ns, uint64_t *queued_ns)
{
    if (!current)
        return CUDA_INVALID_CONTEXT;
    struct doorbell_call call = {
        .client = session.client, .channel = current->groups[0].channels[0], .add_ns = add_ns};
    uint32_t status = ESCAPE_BY(BY_SYSCALL, SIM_ESC_DOORBELL, &call);
    *queued_ns = call.queued_ns;
    return cuda_result(status);
}

int simLaunch(uint64_t duration_ns)
{
    uint64_t queued_ns;
    if (current && current->userds)
        __atomic_add_fetch(&current->userds[0].GPPut, 1, __ATOMIC_RELEASE);
    return ring(duration_ns, &queued_ns);
}

int cuCtxSynchronize(void)
{
    uint64_t queued_ns;
    int result;
    while (!(result = ring(0, &queued_ns)) && queued_ns)
        usleep(queued_ns / 1000 < LONGEST_NAP_US ? queued_ns / 1000 + 1 : LONGEST_NAP_US);
    return result;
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
