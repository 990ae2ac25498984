/* The controls behind process lists. */
#include "driver.h"

static bool has_class(const struct process_use *use, uint32_t class_id)
{
    switch (class_id) {
    case HOPPER_COMPUTE_A:
        return use->compute_objects;
    case HOPPER_A:
        return use->graphics_objects;
    default:
        return use->devices;
    }
}

uint32_t list_pids(const struct control *control)
{
    struct NV2080_CTRL_GPU_GET_PIDS_PARAMS *list = control->params;
    const struct process *process;
    list->pidTblCount = 0;
    LIST_FOREACH(process, &processes, link)
    {
        pid_t pid = pid_seen_by(control->object->process, process);
        if (pid && list->pidTblCount < NV2080_CTRL_GPU_GET_PIDS_MAX_COUNT &&
            has_class(&process->on[control->object->gpu - gpus], list->id))
            list->pidTbl[list->pidTblCount++] = (uint32_t)pid;
    }
    return NV_OK;
}

uint32_t describe_pids(const struct control *control)
{
    struct NV2080_CTRL_GPU_GET_PID_INFO_PARAMS *list = control->params;
    if (list->pidInfoListCount == 0 ||
        list->pidInfoListCount > NV2080_CTRL_GPU_GET_PID_INFO_MAX_COUNT)
        return NV_ERR_INVALID_ARGUMENT;
    for (struct NV2080_CTRL_GPU_PID_INFO *info = list->pidInfoList;
         info < list->pidInfoList + list->pidInfoListCount; info++) {
        const struct process *process;
        *info = (struct NV2080_CTRL_GPU_PID_INFO){
            .pid = info->pid, .computeInstanceId = UINT32_MAX, .gpuInstanceId = UINT32_MAX};
        LIST_FOREACH(process, &processes, link)
        {
            if (!process->clients ||
                pid_seen_by(control->object->process, process) != (pid_t)info->pid)
                continue;
            const struct process_use *use = &process->on[control->object->gpu - gpus];
            info->memPrivate = use->used_bytes + (settings.count_imports ? use->imported_bytes : 0);
            info->memSharedDuped = use->imported_bytes;
        }
    }
    return NV_OK;
}
