/*
 * direct MIB PROCESSES: each process takes video memory straight from the driver. Without a CUDA
 * context each, hundreds fit on one card. All hold it until stdin closes.
 */
#include "limiter/rm/nvidia.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define REGISTER_FD 0xc9
#define DEVICE 0xd0000001
#define MEMORY 0xd0000002

static uint32_t create(int fd, NVOS64_PARAMETERS *call, void *params)
{
    call->pAllocParms = params;
    unsigned long request = _IOWR(NV_IOCTL_MAGIC, NV_ESC_RM_ALLOC, NVOS64_PARAMETERS);
    return ioctl(fd, request, call) == 0 ? call->status : NV_ERR_GENERIC;
}

static uint32_t take(uint64_t bytes)
{
    glob_t nodes;
    int control = open("/dev/nvidiactl", O_RDWR);
    if (glob("/dev/nvidia[0-9]*", 0, NULL, &nodes) != 0)
        return NV_ERR_GENERIC;
    ioctl(open(nodes.gl_pathv[0], O_RDWR), _IOWR(NV_IOCTL_MAGIC, REGISTER_FD, int), &control);

    NVOS64_PARAMETERS client = {.hClass = NV01_ROOT_CLIENT};
    uint32_t status = create(control, &client, NULL);
    if (status != NV_OK)
        return status;
    uint32_t root = client.hObjectNew;
    /* Only the container's own GPU can be opened, whatever its instance is. */
    NVOS64_PARAMETERS device = {
        .hRoot = root, .hObjectParent = root, .hObjectNew = DEVICE, .hClass = NV01_DEVICE_0};
    for (uint32_t params[16] = {0}; params[0] < NV0000_CTRL_GPU_MAX_ATTACHED_GPUS; params[0]++)
        if (create(control, &device, params) == NV_OK)
            break;

    /* With the flags and attributes that cudaMalloc uses. */
    NV_MEMORY_ALLOCATION_PARAMS params[2] = {
        {.owner = root, .flags = 0x1c101, .attr = 0x11800000, .attr2 = 0x100005, .size = bytes}};
    NVOS64_PARAMETERS memory = {.hRoot = root,
                                .hObjectParent = DEVICE,
                                .hObjectNew = MEMORY,
                                .hClass = NV01_MEMORY_LOCAL_USER};
    return create(control, &memory, params);
}

int main(int count, char **arguments)
{
    if (count != 3)
        return 2;
    uint64_t bytes = strtoull(arguments[1], NULL, 10) << 20;

    /* Each starts the next, so the last one's answer means that all are there. */
    uint32_t status = NV_OK;
    long left = strtol(arguments[2], NULL, 10);
    while (left > 0 && status == NV_OK) {
        status = take(bytes);
        if (--left > 0 && status == NV_OK && fork() != 0)
            break;
    }
    if (left == 0 || status != NV_OK)
        printf("{\"status\":%u,\"pid\":%d}\n", status, getpid());
    fflush(stdout);
    while (getchar() != EOF)
        continue;
    return 0;
}
