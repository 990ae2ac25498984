/* A fake libnvidia-ml.so.1: the system and its devices. */
#include "nvml.h"
#include "session.h"

#include <stdio.h>
#include <string.h>

static unsigned users;

int nvml_result(uint32_t status)
{
    if (!users)
        return NVML_UNINITIALIZED;
    if (status == NV_ERR_NOT_SUPPORTED)
        return NVML_NOT_SUPPORTED;
    return status ? NVML_UNKNOWN : NVML_OK;
}

const char *nvmlErrorString(int result)
{
    switch (result) {
    case NVML_OK:
        return "Success";
    case NVML_UNINITIALIZED:
        return "Uninitialized";
    case NVML_INVALID_ARGUMENT:
        return "Invalid Argument";
    case NVML_NOT_SUPPORTED:
        return "Not Supported";
    case NVML_NOT_FOUND:
        return "Not Found";
    case NVML_INSUFFICIENT_SIZE:
        return "Insufficient Size";
    case NVML_DRIVER_NOT_LOADED:
        return "Driver Not Loaded";
    default:
        return "Unknown Error";
    }
}

int nvmlInit_v2(void)
{
    if (!users) {
        if (open_session())
            return NVML_DRIVER_NOT_LOADED;
        sort_cards_by_bus();
    }
    users++;
    return NVML_OK;
}

int nvmlInitWithFlags(unsigned flags)
{
    (void)flags;
    return nvmlInit_v2();
}

int nvmlShutdown(void)
{
    if (!users)
        return NVML_UNINITIALIZED;
    if (--users == 0)
        close_session();
    return NVML_OK;
}

int nvmlSystemGetDriverVersion(char *text, unsigned bytes)
{
    snprintf(text, bytes, "%s", session.version);
    return nvml_result(NV_OK);
}

int nvmlSystemGetProcessName(unsigned pid, char *text, unsigned bytes)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%u/cmdline", pid);
    FILE *file = fopen(path, "re");
    if (!file)
        return NVML_NOT_FOUND;
    bool found = fgets(text, (int)bytes, file);
    fclose(file);
    return found ? NVML_OK : NVML_NOT_FOUND;
}

int nvmlDeviceGetCount_v2(unsigned *count)
{
    *count = session.card_count;
    return nvml_result(NV_OK);
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, struct card **card)
{
    if (index >= session.card_count)
        return users ? NVML_INVALID_ARGUMENT : NVML_UNINITIALIZED;
    *card = &session.cards[index];
    return nvml_result(attach(*card));
}

int nvmlDeviceGetHandleByUUID(const char *uuid, struct card **card)
{
    char found[96];
    for (unsigned i = 0; nvmlDeviceGetHandleByIndex_v2(i, card) == NVML_OK; i++)
        if (read_uuid(*card, found, sizeof found) == NV_OK && strcmp(found, uuid) == 0)
            return NVML_OK;
    return NVML_NOT_FOUND;
}

int nvmlDeviceGetIndex(struct card *card, unsigned *index)
{
    *index = (unsigned)(card - session.cards);
    return nvml_result(NV_OK);
}

int nvmlDeviceGetName(struct card *card, char *text, unsigned bytes)
{
    return nvml_result(read_name(card, text, bytes));
}

int nvmlDeviceGetUUID(struct card *card, char *text, unsigned bytes)
{
    return nvml_result(read_uuid(card, text, bytes));
}

int nvmlDeviceGetMinorNumber(struct card *card, unsigned *minor)
{
    *minor = card->info.minor_number;
    return nvml_result(NV_OK);
}

int nvmlDeviceGetPciInfo_v3(struct card *card, struct nvml_pci *pci)
{
    *pci = (struct nvml_pci){.bus = card->info.bus,
                             .device = (uint32_t)card->info.device << 16 | card->info.vendor};
    snprintf(pci->short_id, sizeof pci->short_id, "0000:%02X:00.0", card->info.bus);
    snprintf(pci->id, sizeof pci->id, "00000000:%02X:00.0", card->info.bus);
    return nvml_result(NV_OK);
}

/* The first version counts what the driver reserves as used. */
int nvmlDeviceGetMemoryInfo(struct card *card, struct nvml_memory *memory)
{
    struct card_memory found;
    uint32_t status = read_memory(card, NV2080_CTRL_CMD_FB_GET_INFO_V2, &found);
    *memory = (struct nvml_memory){found.nominal, found.free, found.nominal - found.free};
    return nvml_result(status);
}

int nvmlDeviceGetMemoryInfo_v2(struct card *card, struct nvml_memory_v2 *memory)
{
    struct card_memory found;
    if (memory->version != NVML_MEMORY_V2)
        return NVML_VERSION_MISMATCH;
    uint32_t status = read_memory(card, NV2080_CTRL_CMD_FB_GET_INFO_V2, &found);
    *memory = (struct nvml_memory_v2){.version = NVML_MEMORY_V2,
                                      .total = found.nominal,
                                      .reserved = found.nominal - found.usable,
                                      .free = found.free,
                                      .used = found.usable - found.free};
    return nvml_result(status);
}

int nvmlDeviceGetMigMode(struct card *card, unsigned *current, unsigned *pending)
{
    struct info_list list = {1, {{NV2080_CTRL_GPU_INFO_INDEX_GPU_SMC_MODE, 0}}};
    uint32_t status =
        control(card->subdevice, NV2080_CTRL_CMD_GPU_GET_INFO_V2, &list, GPU_INFO_LIST_BYTES);
    *current = *pending = list.entries[0].data == 1;
    return nvml_result(status);
}

int nvmlDeviceGetComputeMode(struct card *card, unsigned *mode)
{
    return nvml_result(
        control(card->subdevice, NV2080_CTRL_CMD_GPU_QUERY_COMPUTE_MODE_RULES, mode, sizeof *mode));
}

/* A GPU's place among all the host's, from the bus that makeGpus in test/support/driver.ts gives
 * it. */
static unsigned place_of(const struct card *card)
{
    return (card->info.bus - 0x18U) / 7;
}

/* Each pair of GPUs shares a PCIe switch, and each four a CPU. */
int nvmlDeviceGetTopologyCommonAncestor(struct card *card, struct card *other, int *level)
{
    unsigned differing = place_of(card) ^ place_of(other);
    *level = differing < 2   ? NVML_TOPOLOGY_SINGLE
             : differing < 4 ? NVML_TOPOLOGY_NODE
                             : NVML_TOPOLOGY_SYSTEM;
    return nvml_result(NV_OK);
}

/* NVLink joins the GPUs that have NVL in their names. */
int nvmlDeviceGetP2PStatus(struct card *card, struct card *other, int capability, int *status)
{
    char name[96] = "", other_name[96] = "";
    uint32_t failure = read_name(card, name, sizeof name);
    if (!failure)
        failure = read_name(other, other_name, sizeof other_name);
    bool is_linked = strstr(name, "NVL") && strstr(other_name, "NVL");
    *status = capability == NVML_P2P_CAPS_INDEX_NVLINK && is_linked ? NVML_P2P_STATUS_OK
                                                                    : NVML_P2P_STATUS_NOT_SUPPORTED;
    return nvml_result(failure);
}
