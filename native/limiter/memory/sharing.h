/* Memory that changes hands: CUDA IPC, and handles exported to a descriptor. */
#ifndef GPUSLICE_SHARING_H
#define GPUSLICE_SHARING_H

#include "limiter/rm/driver.h"

/* Makes the call. */
long gs_sharing_dup(const struct gs_call *call, NVOS55_PARAMETERS *request);

/* These follow a control, and may turn it into a failure. */
void gs_sharing_exported(int fd, NVOS54_PARAMETERS *request);
void gs_sharing_imported(int fd, NVOS54_PARAMETERS *request);

#endif
