/*
 * Compares native/limiter/rm/nvidia.h with one release of NVIDIA's own headers. It is only compiled,
 * by check.sh, and fails to compile where they differ.
 */
#include "our_nvidia.h" /* with OUR_ before each of NVIDIA's identifiers */

#include <alloc/alloc_channel.h>
#include <class/cl0000.h>
#include <class/cl0040.h>
#include <class/cl0080.h>
#include <class/cl2080.h>
#include <class/cla06c.h>
#include <class/clc36f.h>
#include <ctrl/ctrl0000/ctrl0000client.h>
#include <ctrl/ctrl0000/ctrl0000gpu.h>
#include <ctrl/ctrl0000/ctrl0000unix.h>
#include <ctrl/ctrl0041.h>
#include <ctrl/ctrl2080.h>
#include <ctrl/ctrla06c.h>
#include <ctrl/ctrla06f.h>
#include <ctrl/ctrlb06f.h>
#include <nv-ioctl.h>
#include <nv_escape.h>
#include <nvmisc.h>
#include <nvos.h>
#include <uvm_linux_ioctl.h>

#define SAME(ours, theirs) _Static_assert((long long)(ours) == (long long)(theirs), #theirs)
#define VALUE(name) SAME(OUR_##name, name)
#define SIZE(type) SAME(sizeof(OUR_##type), sizeof(type))
#define NESTED(type, ours, theirs)                                                                 \
    SAME(offsetof(OUR_##type, ours), offsetof(type, theirs));                                      \
    SAME(sizeof(((OUR_##type *)0)->ours), sizeof(((type *)0)->theirs))
#define FIELD(type, field) NESTED(type, field, field)

/* check.sh writes a VALUE for every NVIDIA constant that nvidia.h defines. */
#include "nvidia_values.h"

SIZE(nv_ioctl_xfer_t);
FIELD(nv_ioctl_xfer_t, cmd);
FIELD(nv_ioctl_xfer_t, size);
FIELD(nv_ioctl_xfer_t, ptr);
SIZE(NVOS05_PARAMETERS);
FIELD(NVOS05_PARAMETERS, hRoot);
FIELD(NVOS05_PARAMETERS, hObjectParent);
FIELD(NVOS05_PARAMETERS, hObjectNew);
FIELD(NVOS05_PARAMETERS, hClass);
FIELD(NVOS05_PARAMETERS, status);
SIZE(NVOS21_PARAMETERS);
FIELD(NVOS21_PARAMETERS, pAllocParms);
FIELD(NVOS21_PARAMETERS, paramsSize);
FIELD(NVOS21_PARAMETERS, status);
SIZE(NVOS64_PARAMETERS);
FIELD(NVOS64_PARAMETERS, hClass);
FIELD(NVOS64_PARAMETERS, pAllocParms);
FIELD(NVOS64_PARAMETERS, paramsSize);
FIELD(NVOS64_PARAMETERS, flags);
FIELD(NVOS64_PARAMETERS, status);
SIZE(NVOS00_PARAMETERS);
FIELD(NVOS00_PARAMETERS, hObjectOld);
SIZE(NVOS55_PARAMETERS);
FIELD(NVOS55_PARAMETERS, hObjectSrc);
FIELD(NVOS55_PARAMETERS, status);
SIZE(NVOS54_PARAMETERS);
FIELD(NVOS54_PARAMETERS, params);
FIELD(NVOS54_PARAMETERS, status);
SIZE(NVOS32_PARAMETERS);
FIELD(NVOS32_PARAMETERS, status);
FIELD(NVOS32_PARAMETERS, free);
FIELD(NVOS32_PARAMETERS, data.Free.hMemory);
FIELD(NVOS32_PARAMETERS, data.AllocSize.hMemory);
FIELD(NVOS32_PARAMETERS, data.AllocSize.flags);
FIELD(NVOS32_PARAMETERS, data.AllocSize.attr);
FIELD(NVOS32_PARAMETERS, data.AllocSize.size);
FIELD(NVOS32_PARAMETERS, data.AllocTiledPitchHeight.pitch);
FIELD(NVOS32_PARAMETERS, data.AllocTiledPitchHeight.attr);
FIELD(NVOS32_PARAMETERS, data.AllocTiledPitchHeight.size);
FIELD(NVOS32_PARAMETERS, data.AllocSizeRange.attr);
FIELD(NVOS32_PARAMETERS, data.AllocSizeRange.size);
FIELD(NVOS32_PARAMETERS, data.Info.size);
SIZE(NV0000_CTRL_GPU_GET_ID_INFO_V2_PARAMS);
FIELD(NV0000_CTRL_GPU_GET_ID_INFO_V2_PARAMS, deviceInstance);
SIZE(NV0000_CTRL_GPU_GET_UUID_FROM_GPU_ID_PARAMS);
FIELD(NV0000_CTRL_GPU_GET_UUID_FROM_GPU_ID_PARAMS, gpuUuid);
SIZE(NV2080_CTRL_FB_GET_INFO_PARAMS);
SIZE(NV0041_CTRL_GET_SURFACE_INFO_PARAMS);
SIZE(NVXXXX_CTRL_XXX_INFO);
FIELD(NVXXXX_CTRL_XXX_INFO, data);
SIZE(NV0000_CTRL_OS_UNIX_EXPORT_OBJECT_TO_FD_PARAMS);
FIELD(NV0000_CTRL_OS_UNIX_EXPORT_OBJECT_TO_FD_PARAMS, fd);
SIZE(NV0000_CTRL_OS_UNIX_IMPORT_OBJECT_FROM_FD_PARAMS);
FIELD(NV0000_CTRL_OS_UNIX_IMPORT_OBJECT_FROM_FD_PARAMS, object);
SIZE(NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_PARAMS);
FIELD(NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_PARAMS, objects);
FIELD(NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_PARAMS, numObjects);
SIZE(NV0000_CTRL_OS_UNIX_IMPORT_OBJECTS_FROM_FD_PARAMS);
FIELD(NV0000_CTRL_OS_UNIX_IMPORT_OBJECTS_FROM_FD_PARAMS, objects);
FIELD(NV0000_CTRL_OS_UNIX_IMPORT_OBJECTS_FROM_FD_PARAMS, numObjects);
SIZE(NV2080_CTRL_GPU_GET_PIDS_PARAMS);
FIELD(NV2080_CTRL_GPU_GET_PIDS_PARAMS, pidTbl);
SIZE(NV2080_CTRL_GPU_GET_PID_INFO_PARAMS);
FIELD(NV2080_CTRL_GPU_GET_PID_INFO_PARAMS, pidInfoList);
SIZE(NV2080_CTRL_GPU_PID_INFO);
FIELD(NV2080_CTRL_GPU_PID_INFO, smcSubscription);
SIZE(NV2080_CTRL_FIFO_DISABLE_CHANNELS_PARAMS);
FIELD(NV2080_CTRL_FIFO_DISABLE_CHANNELS_PARAMS, numChannels);
FIELD(NV2080_CTRL_FIFO_DISABLE_CHANNELS_PARAMS, hChannelList);
SIZE(NV2080_CTRL_GR_GET_CTXSW_STATS_PARAMS);
FIELD(NV2080_CTRL_GR_GET_CTXSW_STATS_PARAMS, restoreCnt);
FIELD(NV2080_CTRL_GR_GET_CTXSW_STATS_PARAMS, cilpSaveCnt);
NESTED(NV2080_CTRL_GPU_PID_INFO, memPrivate, data.vidMemUsage.memPrivate);
NESTED(NV0000_CTRL_OS_UNIX_EXPORT_OBJECT, hObject, data.rmObject.hObject);

SIZE(NVOS33_PARAMETERS);
FIELD(NVOS33_PARAMETERS, hMemory);
FIELD(NVOS33_PARAMETERS, offset);
FIELD(NVOS33_PARAMETERS, length);
FIELD(NVOS33_PARAMETERS, status);
SIZE(NVOS34_PARAMETERS);
FIELD(NVOS34_PARAMETERS, hMemory);
FIELD(NVOS34_PARAMETERS, status);
SIZE(NVOS56_PARAMETERS);
FIELD(NVOS56_PARAMETERS, hMemory);
FIELD(NVOS56_PARAMETERS, pNewCpuAddress);
FIELD(NVOS56_PARAMETERS, status);
FIELD(NV_CHANNEL_ALLOC_PARAMS, hUserdMemory);
FIELD(NV_CHANNEL_ALLOC_PARAMS, userdOffset);
SAME(offsetof(Nvc36fControl, GPPut), GS_USERD_PUT_OFFSET);

/* Structures that nvidia.h declares only in part, or not at all. */
SAME(sizeof(NV_MEMORY_ALLOCATION_PARAMS) >= GS_MEMORY_PARAMS_MIN_SIZE, 1);
FIELD(NV_MEMORY_ALLOCATION_PARAMS, attr);
FIELD(NV_MEMORY_ALLOCATION_PARAMS, size);
FIELD(NV_MEMORY_ALLOCATION_PARAMS, flags);
FIELD(NV_MEMORY_ALLOCATION_PARAMS, limit);
SAME(sizeof(OUR_NV2080_CTRL_FB_GET_INFO_V2_PARAMS),
     offsetof(NV2080_CTRL_FB_GET_INFO_V2_PARAMS, fbInfoList));
SAME(offsetof(NV0080_ALLOC_PARAMETERS, deviceId), 0);
SAME(OUR_NV0000_CTRL_GPU_MAX_ATTACHED_GPUS * 4, sizeof(NV0000_CTRL_GPU_GET_ATTACHED_IDS_PARAMS));
SAME(offsetof(NVA06F_CTRL_GPFIFO_SCHEDULE_PARAMS, bEnable), 0);
SAME(sizeof(uint64_t), sizeof(NVA06C_CTRL_TIMESLICE_PARAMS));
SAME(sizeof(uint32_t), sizeof(NVB06F_CTRL_GET_CHANNEL_HW_STATE_PARAMS));
SAME(offsetof(UVM_INITIALIZE_PARAMS, flags), 0);
SAME(sizeof(OUR_UVM_VALIDATE_VA_RANGE_PARAMS), sizeof(UVM_VALIDATE_VA_RANGE_PARAMS));
SAME(sizeof(OUR_UVM_SET_PREFERRED_LOCATION_PARAMS), sizeof(UVM_SET_PREFERRED_LOCATION_PARAMS));
SAME(sizeof(OUR_UVM_MIGRATE_RANGE_GROUP_PARAMS), sizeof(UVM_MIGRATE_RANGE_GROUP_PARAMS));
SAME(offsetof(OUR_UVM_MIGRATE_PARAMS, cpuNumaNode), offsetof(UVM_MIGRATE_PARAMS, cpuNumaNode));
SAME(offsetof(OUR_UVM_MIGRATE_PARAMS, rmStatus), offsetof(UVM_MIGRATE_PARAMS, rmStatus));
SAME(offsetof(UVM_ALLOC_SEMAPHORE_POOL_PARAMS, base), 0);

/* The bit fields of `attr`. */
SAME(OUR_NVOS32_ATTR_PAGE_SIZE(DRF_DEF(OS32, _ATTR, _PAGE_SIZE, _HUGE)), NVOS32_ATTR_PAGE_SIZE_HUGE);
SAME(OUR_NVOS32_ATTR_PAGE_SIZE(DRF_DEF(OS32, _ATTR, _PAGE_SIZE, _BIG)), NVOS32_ATTR_PAGE_SIZE_BIG);
SAME(OUR_NVOS32_ATTR_LOCATION(DRF_DEF(OS32, _ATTR, _LOCATION, _PCI)), NVOS32_ATTR_LOCATION_PCI);

/* Exactly one of our layouts of a utilization sample must be this release's. */
#define SAMPLE NV2080_CTRL_PERF_GPUMON_PERFMON_UTIL_SAMPLE
#define IS_THEIRS(size, util_at)                                                                   \
    (sizeof(SAMPLE) == (size) && offsetof(SAMPLE, gr.util) == (util_at)) +
SAME(GS_UTIL_SAMPLE_LAYOUTS(IS_THEIRS) 0, 1);
SAME(sizeof(OUR_NV2080_CTRL_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2_PARAMS) +
         NV2080_CTRL_PERF_GPUMON_SAMPLE_COUNT_PERFMON_UTIL * sizeof(SAMPLE),
     sizeof(NV2080_CTRL_PERF_GET_GPUMON_PERFMON_UTIL_SAMPLES_V2_PARAMS));
