/*
 * The fake libcuda: a few functions of CUDA's driver API, and `sim` ones for what other NVIDIA
 * libraries, or other releases, do. All return a CUresult.
 */
#ifndef SIM_CUDA_H
#define SIM_CUDA_H

#include <stddef.h>
#include <stdint.h>

enum cuda_result {
    CUDA_OK = 0,
    CUDA_INVALID_VALUE = 1,
    CUDA_OUT_OF_MEMORY = 2,
    CUDA_NOT_INITIALIZED = 3,
    CUDA_DEVICE_UNAVAILABLE = 46,
    CUDA_NO_DEVICE = 100,
    CUDA_INVALID_DEVICE = 101,
    CUDA_INVALID_CONTEXT = 201,
    CUDA_ILLEGAL_ADDRESS = 700,
    CUDA_UNKNOWN = 999,
};

/* Flags of cuCtxCreate that only the fake has. */
#define CONTEXT_BARE 0x10000U     /* no memory and no channels, so that hundreds fit on a card */
#define CONTEXT_GRAPHICS 0x20000U /* as Vulkan makes one */
#define CONTEXT_SMALL 0x40000U    /* with 4 MiB that can move, in place of 414 */

struct context;
struct block; /* what a device pointer points to here */

#pragma GCC visibility push(default)
int cuInit(unsigned flags);
int cuDeviceGetCount(int *count);
int cuDeviceGet(int *device, int ordinal);
int cuDeviceGetName(char *text, int bytes, int device);
int cuDeviceGetUuid(uint8_t uuid[16], int device);
int cuDeviceTotalMem_v2(size_t *bytes, int device);
int cuCtxCreate_v2(struct context **made, unsigned flags, int device);
int cuCtxDestroy_v2(struct context *context);
int cuCtxSetCurrent(struct context *context);
int cuCtxSynchronize(void);
int cuGetErrorName(int result, const char **name);
int cuModuleLoadData(void **module, const void *image);
int cuModuleGetFunction(void **function, void *module, const char *name);
int cuLaunchKernel(void *function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                   unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                   void *stream, void **params, void **extra);
int cuMemAlloc_v2(struct block **made, size_t bytes);
int cuMemFree_v2(struct block *block);
int cuMemcpyHtoD_v2(struct block *to, const void *from, size_t bytes);
int cuMemcpyDtoH_v2(void *to, struct block *from, size_t bytes);
int cuMemGetInfo_v2(size_t *free, size_t *total);

int simAlloc(struct block **made, size_t bytes, const char *route);
int simMemGetInfo(size_t *free, size_t *total, const char *route);
/* Touches a block of managed memory from the GPU, prefetches it, or gives advice about it. */
int simManage(const struct block *block, const char *action);
int simLaunch(uint64_t duration_ns);
/* These two return at once. One runs on a compute channel, the other on a copy channel. */
int simStep(struct block *block, uint64_t duration_ns);
int simCopy(struct block *to, struct block *from, uint64_t duration_ns);
/* Waits for the work of the block's context, which need not be the current one. */
int simWait(struct block *block);
size_t simSize(const struct block *block);
/* `how` is "cpu"; or "again", which unmaps a block's alias from the GPU and maps it back. */
int simMap(struct block *block, const char *how);
/* `what` is "device" or "client", freed with all below it, or "descriptor", which is closed. */
int simAbandon(const char *what);
/* Also lets other processes duplicate the handle. */
int simName(const struct block *block, uint32_t *client, uint32_t *handle);
int simDuplicate(struct block **made, uint32_t client, uint32_t handle);
/* `batch` picks the controls that take a list of objects. */
int simExport(const struct block *block, int batch, int *fd);
int simImport(struct block **made, int batch, int fd);
#pragma GCC visibility pop

#endif
