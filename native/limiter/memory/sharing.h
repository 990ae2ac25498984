/*
 * Accounts for video memory that processes share, by CUDA IPC or by exporting it to a descriptor.
 * Each importer gets a row in the shares table (shm/shares.h), so that the memory stays charged if
 * the process that allocated it frees it or dies first.
 */
#ifndef GPUSLICE_SHARING_H
#define GPUSLICE_SHARING_H

#include "limiter/rm/driver.h"

/* NV_ESC_RM_DUP_OBJECT, which is how CUDA IPC imports memory. Makes the program's call. */
long gs_sharing_dup(const struct gs_call *call, NVOS55_PARAMETERS *request);

/* Called after an export or import control. They fail it if it cannot be accounted for. */
void gs_sharing_exported(int fd, NVOS54_PARAMETERS *request);
void gs_sharing_imported(int fd, NVOS54_PARAMETERS *request);

#endif
