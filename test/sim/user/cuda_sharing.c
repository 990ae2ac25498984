/* A fake libcuda.so.1: memory that is shared by its handle, or through a descriptor. */
#include "context.h"

/* An importer asks the driver for the size, and maps the memory at an address of its own. */
static int keep_import(struct block **made, uint32_t status)
{
    struct NVXXXX_CTRL_XXX_INFO size = {NV0041_CTRL_SURFACE_INFO_INDEX_PHYS_SIZE, 0};
    struct info_pointer query = {1, address_of(&size)};
    struct block *block = *made;
    if (status || !current->computes)
        return keep_if_made(made, status);
    status = control(block->handle, NV0041_CTRL_CMD_GET_SURFACE_INFO, &query, sizeof query);
    block->bytes = size.data * 4096ULL;
    status = status ?: map_for_gpu(block, false);
    if (status)
        free_handle(block->parent, block->handle);
    return keep_if_made(made, status);
}

int simName(const struct block *block, uint32_t *client, uint32_t *handle)
{
    if (!block)
        return CUDA_INVALID_VALUE;
    *client = session.client;
    *handle = block->handle;
    struct NVOS57_PARAMETERS call = {.hClient = session.client,
                                     .hObject = block->handle,
                                     .accessMask = 1,
                                     .type = RS_SHARE_TYPE_ALL};
    return cuda_result(ESCAPE(NV_ESC_RM_SHARE, &call));
}

int simDuplicate(struct block **made, uint32_t client, uint32_t handle)
{
    int result = new_block(made, 0);
    if (result)
        return result;
    struct NVOS55_PARAMETERS call = {
        session.client, (*made)->parent, (*made)->handle, client, handle, 0, 0};
    return keep_import(made, ESCAPE(NV_ESC_RM_DUP_OBJECT, &call));
}

static struct NV0000_CTRL_OS_UNIX_EXPORT_OBJECT exported(const struct block *block)
{
    return (struct NV0000_CTRL_OS_UNIX_EXPORT_OBJECT){1, block->parent, block->parent,
                                                      block->handle};
}

int simExport(const struct block *block, int batch, int *fd)
{
    if (!block || (*fd = open(CONTROL_DEVICE, O_RDWR | O_CLOEXEC)) < 0)
        return CUDA_INVALID_VALUE;
    struct NV0000_CTRL_OS_UNIX_EXPORT_OBJECT_TO_FD_PARAMS one = {exported(block), *fd, 0};
    struct NV0000_CTRL_OS_UNIX_EXPORT_OBJECTS_TO_FD_PARAMS many = {.fd = *fd,
                                                                   .hDevice = block->parent,
                                                                   .maxObjects = 1,
                                                                   .objects = {block->handle},
                                                                   .numObjects = 1};
    uint32_t status = batch ? control(session.client, NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECTS_TO_FD,
                                      &many, sizeof many)
                            : control(session.client, NV0000_CTRL_CMD_OS_UNIX_EXPORT_OBJECT_TO_FD,
                                      &one, sizeof one);
    if (status)
        close(*fd);
    return cuda_result(status);
}

int simImport(struct block **made, int batch, int fd)
{
    int result = new_block(made, 0);
    if (result)
        return result;
    struct NV0000_CTRL_OS_UNIX_IMPORT_OBJECT_FROM_FD_PARAMS one = {fd, exported(*made)};
    struct NV0000_CTRL_OS_UNIX_IMPORT_OBJECTS_FROM_FD_PARAMS many = {
        .fd = fd, .hParent = (*made)->parent, .objects = {(*made)->handle}, .numObjects = 1};
    return keep_import(
        made, batch ? control(session.client, NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECTS_FROM_FD, &many,
                              sizeof many)
                    : control(session.client, NV0000_CTRL_CMD_OS_UNIX_IMPORT_OBJECT_FROM_FD, &one,
                              sizeof one));
}
