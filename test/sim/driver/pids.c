/* The controls behind process lists. */
#include "driver.h"

static bool has_class(const struct process_use *use, uint32_t class_id)
{
    switch (class_id) {
    case CLASS_COMPUTE:
        return use->compute_objects;
    case CLASS_GRAPHICS:
        return use->graphics_objects;
    default:
        return use->devices;
    }
}

uint32_t list_pids(const struct control *control)
{
    struct pid_list *list = control->params;
    const struct process *process;
    list->count = 0;
    LIST_FOREACH(process, &processes, link)
    {
        pid_t pid = pid_seen_by(control->object->process, process);
        if (pid && list->count < MAX_PIDS &&
            has_class(&process->on[control->object->gpu - gpus], list->class_id))
            list->pids[list->count++] = (uint32_t)pid;
    }
    return ST_OK;
}

uint32_t describe_pids(const struct control *control)
{
    struct pid_info_list *list = control->params;
    if (list->count == 0 || list->count > MAX_PID_INFOS)
        return ST_INVALID_ARGUMENT;
    for (struct pid_info *info = list->entries; info < list->entries + list->count; info++) {
        const struct process *process;
        *info = (struct pid_info){
            .pid = info->pid, .compute_instance = UINT32_MAX, .gpu_instance = UINT32_MAX};
        LIST_FOREACH(process, &processes, link)
        {
            if (!process->clients ||
                pid_seen_by(control->object->process, process) != (pid_t)info->pid)
                continue;
            const struct process_use *use = &process->on[control->object->gpu - gpus];
            info->private_bytes =
                use->used_bytes + (settings.count_imports ? use->imported_bytes : 0);
            info->shared_duped_bytes = use->imported_bytes;
        }
    }
    return ST_OK;
}
