/* What the files of the fake libcuda share. */
#ifndef SIM_CONTEXT_H
#define SIM_CONTEXT_H

#include "cuda.h"
#include "session.h"

#include <errno.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define CONTEXT_GROUPS 4

struct block {
    struct block *next; /* among its context's own */
    struct context *context;
    uint32_t parent, handle;
    uint32_t second_handle; /* of a block that is made of two objects */
    bool from_heap, registered, cpu_mapped, has_work;
    void *mapping; /* of managed memory */
    void *pages;   /* that are pinned for it, or stand in for its CPU mapping */
    size_t bytes, mapped_bytes;
    uint64_t address, alias; /* on the GPU, or 0. Kernels use the first, and reads the second */
};

struct context {
    struct card *card;
    struct block *blocks;
    bool computes, has_copied, destroyed;
    uint32_t userd_memory;
    struct userd *userds; /* that memory's mapping, with one for each channel; or NULL */
    struct channel_group {
        uint32_t handle, channels[8];
    } groups[CONTEXT_GROUPS];
};

extern struct context *current; /* one for the process, where CUDA has one for each thread */
extern int uvm_fd;

int cuda_result(uint32_t status);

#define UVM_CALL(request, params, status)                                                          \
    (TEMP_FAILURE_RETRY(ioctl(uvm_fd, request, params)) ? NV_ERR_GENERIC : (status))

/* cuda_channels.c */
int create_group(unsigned index, uint32_t engine_class);
void destroy_groups(const struct context *context);

/* cuda_mappings.c. These return the driver's status. */
uint32_t prepare_card(struct card *card);
void forget_card(const struct card *card);
uint32_t map_for_gpu(struct block *block, bool for_gpudirect);
uint32_t map_in_pieces(struct block *block);
uint32_t map_for_cpu(struct block *block);
uint32_t unmap_block(struct block *block);

/* cuda_memory.c */
int new_block(struct block **made, size_t bytes);
int keep_if_made(struct block **made, uint32_t status);

/* Makes one of the SIM_UVM requests, by a system call that no library sees. */
void tell_driver(enum uvm_request request, const struct block *block);

#endif
