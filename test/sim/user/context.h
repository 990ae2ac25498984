/* What the files of the fake libcuda share. */
#ifndef SIM_CONTEXT_H
#define SIM_CONTEXT_H

#include "cuda.h"
#include "session.h"

#define CONTEXT_GROUPS 4

struct block {
    struct block *next; /* among its context's own */
    uint32_t parent, handle;
    bool from_heap;
    void *mapping;
    size_t bytes;
};

struct context {
    struct card *card;
    struct block *blocks;
    uint32_t userd_memory;
    struct userd *userds; /* that memory's mapping, with one for each channel; or NULL */
    struct channel_group {
        uint32_t handle, channels[8];
    } groups[CONTEXT_GROUPS];
};

extern struct context *current; /* one for the process, where CUDA has one for each thread */
extern int uvm_fd;

int cuda_result(uint32_t status);

/* Makes one of the SIM_UVM requests, by a system call that no library sees. */
void tell_driver(enum uvm_request request, const struct block *block);

#endif
