/* Memory that changes hands: CUDA IPC, and handles exported to a descriptor. */
#ifndef GPUSLICE_SHARING_H
#define GPUSLICE_SHARING_H

#include "limiter/driver.h"

long gs_sharing_dup(const struct gs_call *call, struct nv_dup *request);
long gs_sharing_export(const struct gs_call *call, struct nv_control *request);
long gs_sharing_import(const struct gs_call *call, struct nv_control *request);

#endif
