/* Memory passed between clients: by duplicating a handle, through a descriptor, or to a device. */
#include "driver.h"

/* The permission belongs to the handle, and goes with it. */
uint32_t share(const struct call *call, void *arguments)
{
    const struct NVOS57_PARAMETERS *request = arguments;
    struct object *object;
    uint32_t status = find_own(call, request->hClient, request->hObject, &object);
    if (!status)
        object->shared = true;
    return status;
}

uint32_t duplicate(const struct call *call, struct NVOS55_PARAMETERS *request)
{
    struct object *parent;
    sweep_closed_files();
    uint32_t status = find_own(call, request->hClient, request->hParent, &parent);
    if (status)
        return status;
    const struct object *source = find_object(request->hClientSrc, request->hObjectSrc);
    if (!source)
        return NV_ERR_OBJECT_NOT_FOUND;
    if (source->process != parent->process && !source->shared)
        return NV_ERR_INSUFFICIENT_PERMISSIONS;
    return source->memory ? name_memory(parent, &request->hObject, source->memory)
                          : NV_ERR_NOT_SUPPORTED;
}

uint32_t register_block(const struct control *control)
{
    const struct NV503C_CTRL_REGISTER_VIDMEM_PARAMS *params = control->params;
    struct object *object = find_object(control->object->client->handle, params->hMemory);
    if (!object || !object->memory || object->gpu != control->object->gpu)
        return NV_ERR_INVALID_OBJECT_HANDLE;
    if (!object->memory->gpu)
        return NV_ERR_NOT_SUPPORTED;
    if (!params->size || (params->address | params->size | params->offset) % 65536 ||
        params->offset + params->size > object->memory->bytes)
        return NV_ERR_INVALID_ARGUMENT;
    if (object->registered)
        return NV_ERR_INSERT_DUPLICATE_NAME;
    object->registered = true;
    use_of(object)->registered_blocks++;
    return NV_OK;
}

uint32_t unregister_block(const struct control *control)
{
    struct object *object =
        find_object(control->object->client->handle, *(const uint32_t *)control->params);
    if (!object || !object->registered)
        return NV_ERR_OBJECT_NOT_FOUND;
    object->registered = false;
    use_of(object)->registered_blocks--;
    return NV_OK;
}

static struct file *carrier(const struct control *control, int fd)
{
    struct file *file;
    return identify(control->call->thread, fd, &file) == DEVICE_CONTROL ? file : NULL;
}

/* Handle 0 clears the entry. */
static uint32_t export_to(const struct control *control, int fd, unsigned index, uint32_t handle)
{
    struct file *file = carrier(control, fd);
    if (!file || index >= NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_MAX_OBJECTS)
        return NV_ERR_INVALID_PARAMETER;
    const struct object *object = find_object(control->object->handle, handle);
    if (handle && !(object && object->memory))
        return NV_ERR_OBJECT_NOT_FOUND;
    if (!file->exports)
        file->exports =
            zeroed(sizeof(struct memory *[NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_MAX_OBJECTS]));
    if (object)
        object->memory->references++;
    release_memory(file->exports[index]);
    file->exports[index] = object ? object->memory : NULL;
    return NV_OK;
}

static uint32_t import_from(const struct control *control, int fd, unsigned index,
                            uint32_t parent_handle, uint32_t *handle)
{
    const struct file *file = carrier(control, fd);
    if (!file || !file->exports || index >= NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_MAX_OBJECTS ||
        !file->exports[index])
        return NV_ERR_INVALID_PARAMETER;
    struct object *parent = find_object(control->object->handle, parent_handle);
    return parent ? name_memory(parent, handle, file->exports[index]) : NV_ERR_OBJECT_NOT_FOUND;
}

uint32_t export_one(const struct control *control)
{
    const struct NV0000_CTRL_OS_UNIX_EXPORT_OBJECT_TO_FD_PARAMS *params = control->params;
    return export_to(control, params->fd, 0, params->object.hObject);
}

uint32_t export_many(const struct control *control)
{
    const struct NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_PARAMS *params = control->params;
    uint32_t status = params->numObjects > NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_MAX_OBJECTS
                          ? NV_ERR_INVALID_ARGUMENT
                          : NV_OK;
    for (unsigned i = 0; !status && i < params->numObjects; i++)
        status = export_to(control, params->fd, params->index + i, params->objects[i]);
    return status;
}

uint32_t import_one(const struct control *control)
{
    struct NV0000_CTRL_OS_UNIX_IMPORT_OBJECT_FROM_FD_PARAMS *params = control->params;
    return import_from(control, params->fd, 0, params->object.hParent, &params->object.hObject);
}

uint32_t import_many(const struct control *control)
{
    struct NV0000_CTRL_OS_UNIX_IMPORT_OBJECTS_FROM_FD_PARAMS *params = control->params;
    if (params->numObjects > NV0000_CTRL_OS_UNIX_IMPORT_OBJECTS_TO_FD_MAX_OBJECTS)
        return NV_ERR_INVALID_ARGUMENT;
    for (unsigned i = 0; i < params->numObjects; i++) {
        uint32_t *handle = &params->objects[i];
        uint32_t status =
            import_from(control, params->fd, params->index + i, params->hParent, handle);
        if (status)
            return status;
        params->objectTypes[i] = find_object(control->object->handle, *handle)->memory->gpu ? 1 : 2;
    }
    return NV_OK;
}
