/* A fake libcuda.so.1: the addresses of blocks, on the GPU and on the CPU. */
#include "context.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#define HUGE_PAGE (2 * MIB)

static uint32_t announce_cpu_mapping(const struct card *card, uint32_t handle, uint64_t bytes)
{
    struct NV0000_CTRL_CLIENT_GET_ADDR_SPACE_TYPE_PARAMS type = {.hObject = handle};
    struct nv_ioctl_nvos33_parameters_with_fd map = {
        .hClient = session.client, .hDevice = card->subdevice, .hMemory = handle, .length = bytes};
    uint32_t status =
        control(session.client, NV0000_CTRL_CMD_CLIENT_GET_ADDR_SPACE_TYPE, &type, sizeof type);
    if (status)
        return status;
    map.fd = type.addrSpaceType == 1 ? open(CONTROL_DEVICE, O_RDWR | O_CLOEXEC) : open_card(card);
    status = ESCAPE(NV_ESC_RM_MAP_MEMORY, &map);
    close(map.fd);
    return status;
}

/* Makes the doorbell, the address space, and the object that blocks are registered with. */
uint32_t prepare_card(struct card *card)
{
    struct NV2080_CTRL_GPU_GET_GID_INFO_PARAMS gid = {
        .flags = NV0000_CTRL_CMD_GPU_GET_UUID_FROM_GPU_ID_FLAGS_FORMAT_BINARY};
    struct UVM_REGISTER_GPU_VASPACE_PARAMS space = {.rmCtrlFd = session.fd,
                                                    .hClient = session.client};
    uint32_t usermode;
    if (card->va_space)
        return NV_OK;
    uint32_t status = control(card->subdevice, NV2080_CTRL_CMD_GPU_GET_GID_INFO, &gid, sizeof gid);
    memcpy(card->uuid, gid.data, sizeof card->uuid);
    memcpy(space.gpuUuid, gid.data, sizeof space.gpuUuid);
    status = status ?: new_object(card->subdevice, HOPPER_USERMODE_A, NULL, &usermode);
    status = status ?: announce_cpu_mapping(card, usermode, USERMODE_BYTES);
    status = status ?: new_object(card->device, FERMI_VASPACE_A, NULL, &space.hVaSpace);
    status = status ?: new_object(card->subdevice, NV50_THIRD_PARTY_P2P, NULL, &card->gpudirect);
    status = status ?: UVM_CALL(UVM_REGISTER_GPU_VASPACE, &space, space.rmStatus);
    card->va_space = status ? 0 : space.hVaSpace;
    return status;
}

/* Removes all of the card's mappings. */
void forget_card(const struct card *card)
{
    uint8_t params[sizeof card->uuid + sizeof(uint32_t)];
    memcpy(params, card->uuid, sizeof card->uuid);
    if (card->va_space)
        TEMP_FAILURE_RETRY(ioctl(uvm_fd, UVM_UNREGISTER_GPU_VASPACE, params));
}

/* GPU addresses are reserved on the CPU too. The calls are raw, so that hooks count only the rest.
 */
static uint32_t reserve_addresses(struct block *block, uint64_t bytes)
{
    long start = syscall(SYS_mmap, NULL, bytes + HUGE_PAGE, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (start == -1)
        return NV_ERR_NO_MEMORY;
    uint64_t below = HUGE_PAGE - (uint64_t)start % HUGE_PAGE;
    block->address = block->alias = (uint64_t)start + below;
    block->mapped_bytes = bytes;
    syscall(SYS_munmap, start, below);
    if (below < HUGE_PAGE)
        syscall(SYS_munmap, block->address + bytes, HUGE_PAGE - below);
    return NV_OK;
}

static void release_addresses(struct block *block)
{
    syscall(SYS_munmap, block->address, block->mapped_bytes);
    block->address = block->alias = 0;
}

static uint32_t create_range(const struct block *block)
{
    struct UVM_VALIDATE_VA_RANGE_PARAMS range = {block->address, block->mapped_bytes, 0};
    return UVM_CALL(UVM_CREATE_EXTERNAL_RANGE, &range, range.rmStatus);
}

static uint32_t free_range(const struct block *block)
{
    bool is_short = release_of(session.version) >= SHORT_UVM_RELEASE;
    struct UVM_VALIDATE_VA_RANGE_PARAMS range = {block->address, is_short ? 0 : block->mapped_bytes,
                                                 0};
    return UVM_CALL(UVM_FREE, &range, is_short ? (uint32_t)range.length : range.rmStatus);
}

static uint32_t map(const struct block *block, uint64_t base, uint64_t length, uint32_t handle,
                    uint64_t offset)
{
    struct UVM_MAP_EXTERNAL_ALLOCATION_PARAMS params = {.base = base,
                                                        .length = length,
                                                        .offset = offset,
                                                        .perGpuAttributes[0].gpuMappingType =
                                                            UvmGpuMappingTypeReadWriteAtomic};
    struct map_tail *tail = tail_of(&params, session.version);
    memcpy(params.perGpuAttributes[0].gpuUuid, block->context->card->uuid, 16);
    *tail = (struct map_tail){1, session.fd, session.client, handle, 0};
    return UVM_CALL(UVM_MAP_EXTERNAL_ALLOCATION, &params, tail->rmStatus);
}

static uint32_t unmap(const struct block *block, uint64_t base, uint64_t length)
{
    struct UVM_UNMAP_EXTERNAL_PARAMS params = {.base = base, .length = length};
    memcpy(params.gpuUuid, block->context->card->uuid, sizeof params.gpuUuid);
    return UVM_CALL(UVM_UNMAP_EXTERNAL, &params, params.rmStatus);
}

static uint32_t keep_if_mapped(struct block *block, uint32_t status)
{
    if (status) {
        free_range(block);
        release_addresses(block);
    }
    return status;
}

/* cudaMalloc's blocks are registered for GPUDirect, and libcuda's own are not. */
uint32_t map_for_gpu(struct block *block, bool for_gpudirect)
{
    uint64_t page = for_gpudirect ? HUGE_PAGE : 4096;
    uint32_t status = reserve_addresses(block, (block->bytes + page - 1) / page * page);
    if (status)
        return status;
    struct NV503C_CTRL_REGISTER_VIDMEM_PARAMS registration = {block->handle, block->address,
                                                              block->mapped_bytes, 0};
    if (for_gpudirect)
        status = control(block->context->card->gpudirect, NV503C_CTRL_CMD_REGISTER_VIDMEM,
                         &registration, sizeof registration);
    block->registered = for_gpudirect;
    status = status ?: create_range(block);
    return keep_if_mapped(
        block, status ?: map(block, block->address, block->mapped_bytes, block->handle, 0));
}

/* The first object's halves change places, so that offsets matter. */
static uint32_t map_pieces_at(const struct block *block, uint64_t base)
{
    uint64_t quarter = block->bytes / 4;
    return map(block, base, quarter, block->handle, quarter)
               ?: map(block, base + quarter, quarter, block->handle, 0)
               ?: map(block, base + 2 * quarter, 2 * quarter, block->second_handle, 0);
}

/* One range holds the whole block twice. */
uint32_t map_in_pieces(struct block *block)
{
    uint32_t status = reserve_addresses(block, 2 * block->bytes);
    if (status)
        return status;
    block->alias = block->address + block->bytes;
    return keep_if_mapped(block, create_range(block) ?: map_pieces_at(block, block->address)
                                                     ?: map_pieces_at(block, block->alias));
}

/*
 * The pages are only a placeholder, and do not have the block's bytes. It goes on if the driver is
 * not told their address, so that a test can hide that from the limiter.
 */
uint32_t map_for_cpu(struct block *block)
{
    const struct card *card = block->context->card;
    uint32_t status = announce_cpu_mapping(card, block->handle, block->bytes);
    if (status)
        return status;
    void *at = mmap(NULL, block->bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (at == MAP_FAILED)
        return NV_ERR_NO_MEMORY;
    block->pages = at;
    block->cpu_mapped = true;
    struct NVOS56_PARAMETERS update = {.hClient = session.client,
                                       .hDevice = card->subdevice,
                                       .hMemory = block->handle,
                                       .pNewCpuAddress = address_of(at)};
    (void)ESCAPE(NV_ESC_RM_UPDATE_DEVICE_MAPPING_INFO, &update);
    return NV_OK;
}

int simMap(struct block *block, const char *how)
{
    if (!simSize(block))
        return CUDA_INVALID_VALUE;
    if (strcmp(how, "cpu") == 0 && !block->pages)
        return cuda_result(map_for_cpu(block));
    if (strcmp(how, "again") != 0 || !block->second_handle)
        return CUDA_INVALID_VALUE;
    return cuda_result(unmap(block, block->alias, block->bytes)
                           ?: map_pieces_at(block, block->alias));
}

/* After a failure it can be called again. */
uint32_t unmap_block(struct block *block)
{
    const struct card *card = block->context->card;
    struct NVOS34_PARAMETERS from_cpu = {.hClient = session.client,
                                         .hDevice = card->subdevice,
                                         .hMemory = block->handle,
                                         .pLinearAddress = address_of(block->pages)};
    if (block->cpu_mapped)
        (void)ESCAPE(NV_ESC_RM_UNMAP_MEMORY, &from_cpu);
    block->cpu_mapped = false;
    if (!block->address)
        return NV_OK;
    uint32_t status =
        block->second_handle ? unmap(block, block->address, block->mapped_bytes) : NV_OK;
    if (!status && block->registered)
        status = control(card->gpudirect, NV503C_CTRL_CMD_UNREGISTER_VIDMEM, &block->handle,
                         sizeof block->handle);
    block->registered &= status != NV_OK;
    status = status ?: free_range(block);
    if (!status)
        release_addresses(block);
    return status;
}
