/* Memory passed between clients: by duplicating a handle, or through a descriptor. */
#include "driver.h"

uint32_t duplicate(const struct call *call, struct dup_call *request)
{
    struct object *parent;
    sweep_closed_files();
    uint32_t status = find_own(call, request->client, request->parent, &parent);
    if (status)
        return status;
    const struct object *source = find_object(request->source_client, request->source_handle);
    if (!source)
        return ST_NOT_FOUND;
    return source->memory ? name_memory(parent, &request->handle, source->memory)
                          : ST_NOT_SUPPORTED;
}

static struct file *carrier(const struct control *control, int fd)
{
    struct file *file;
    return identify(control->call->thread, fd, &file) == DEVICE_CONTROL ? file : NULL;
}

/* Handle 0 empties the place. */
static uint32_t export_to(const struct control *control, int fd, unsigned index, uint32_t handle)
{
    struct file *file = carrier(control, fd);
    if (!file || index >= MAX_EXPORTS)
        return ST_INVALID_PARAMETER;
    const struct object *object = find_object(control->object->handle, handle);
    if (handle && !(object && object->memory))
        return ST_NOT_FOUND;
    if (!file->exports)
        file->exports = zeroed(sizeof(struct memory *[MAX_EXPORTS]));
    if (object)
        object->memory->references++;
    release_memory(file->exports[index]);
    file->exports[index] = object ? object->memory : NULL;
    return ST_OK;
}

static uint32_t import_from(const struct control *control, int fd, unsigned index,
                            uint32_t parent_handle, uint32_t *handle)
{
    const struct file *file = carrier(control, fd);
    if (!file || !file->exports || index >= MAX_EXPORTS || !file->exports[index])
        return ST_INVALID_PARAMETER;
    struct object *parent = find_object(control->object->handle, parent_handle);
    return parent ? name_memory(parent, handle, file->exports[index]) : ST_NOT_FOUND;
}

uint32_t export_one(const struct control *control)
{
    const struct export_one *params = control->params;
    return export_to(control, params->fd, 0, params->object.handle);
}

uint32_t export_many(const struct control *control)
{
    const struct export_many *params = control->params;
    uint32_t status = params->count > MAX_EXPORTS ? ST_INVALID_ARGUMENT : ST_OK;
    for (unsigned i = 0; !status && i < params->count; i++)
        status = export_to(control, params->fd, params->index + i, params->handles[i]);
    return status;
}

uint32_t import_one(const struct control *control)
{
    struct import_one *params = control->params;
    return import_from(control, params->fd, 0, params->object.parent, &params->object.handle);
}

uint32_t import_many(const struct control *control)
{
    struct import_many *params = control->params;
    if (params->count > MAX_IMPORTS)
        return ST_INVALID_ARGUMENT;
    for (unsigned i = 0; i < params->count; i++) {
        uint32_t *handle = &params->handles[i];
        uint32_t status =
            import_from(control, params->fd, params->index + i, params->parent, handle);
        if (status)
            return status;
        params->types[i] = find_object(control->object->handle, *handle)->memory->gpu ? 1 : 2;
    }
    return ST_OK;
}
