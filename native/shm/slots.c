#include "shm/slots.h"

#include "shm/shares.h"

uint64_t gs_own_pid_namespace(void)
{
    struct stat status;
    return gs_stat("/proc/self/ns/pid", &status) ? status.st_ino : 0;
}

static void clear_swap_slot(struct gs_swap_usage *swap, uint32_t index)
{
    struct gs_swap_slot *slot = &swap->slots[index];
    for (int gpu = 0; gpu < GS_MAX_GPUS; gpu++) {
        GS_STORE(slot->gpus[gpu].unmovable_bytes, 0);
        GS_STORE(slot->gpus[gpu].resident_bytes, 0);
        GS_STORE(slot->gpus[gpu].swapped_bytes, 0);
        GS_STORE(slot->gpus[gpu].wanted_bytes, 0);
    }
    GS_STORE(slot->host_bytes, 0);
    GS_STORE(slot->problem, GS_SWAP_NO_PROBLEM);
    GS_STORE(slot->state, GS_SWAP_PAUSED); /* a process starts with no channel */
    GS_ADD(swap->changes, 1);
}

/* The caller holds the slot's lock. `taken` is cleared last, so a half-done job is redone. */
static void clear_slot(struct gs_region *region, uint32_t index)
{
    struct gs_slot *slot = &region->usage->slots[index];
    for (int i = 0; i < GS_SLOT_CLIENTS; i++)
        GS_STORE(slot->clients[i], 0);
    gs_shares_forget_slot(region, index);
    for (int gpu = 0; gpu < GS_MAX_GPUS; gpu++) {
        struct gs_slot_gpu *part = &slot->gpus[gpu];
        GS_STORE(part->used_bytes, 0);
        GS_STORE(part->managed_bytes, 0);
        GS_STORE(part->pending_bytes, 0);
        GS_STORE(part->measured_ns, 0);
        GS_STORE(part->kinds, 0);
        GS_STORE(part->failing, 0);
    }
    if (region->swap)
        clear_swap_slot(region->swap, index);
    GS_STORE(slot->taken, 0);
}

/*
 * A slot is cleared under a read lock. That lock fails while the owner lives, and keeps a new owner
 * out. Unlike a write lock, it does not make the slot look alive to a second process that sweeps,
 * even if the first one is stopped.
 */
bool gs_slots_sweep(struct gs_region *region)
{
    GS_SCOPED_FD int fd = -1;
    bool swept = false;
    for (uint32_t index = 0; index < gs_region_slots(region); index++) {
        struct gs_slot *slot = &region->usage->slots[index];
        if (slot == region->slot || !GS_LOAD(slot->taken))
            continue;
        if (fd < 0)
            fd = gs_region_open(region, "usage", O_RDONLY);
        if (!gs_lock_byte(fd, F_RDLCK, index))
            continue;
        clear_slot(region, index);
        gs_lock_byte(fd, F_UNLCK, index);
        swept = true;
    }
    return swept;
}

bool gs_slots_acquire(struct gs_region *region)
{
    if (region->slot)
        return true;
    gs_slots_sweep(region);

    GS_SCOPED_FD int fd = gs_region_open(region, "usage", O_RDWR);
    for (uint32_t index = 0; fd >= 0 && index < GS_MAX_SLOTS; index++) {
        struct gs_slot *slot = &region->usage->slots[index];
        if (GS_LOAD(slot->taken) || !gs_lock_byte(fd, F_WRLCK, index))
            continue;
        if (!gs_map(1, PROT_NONE, MAP_SHARED, fd))
            return false;
        clear_slot(region, index);
        GS_RAISE(region->usage->slots_used, index + 1);
        GS_STORE(slot->pid, (uint32_t)gs_syscall(SYS_getpid, 0, 0, 0, 0));
        GS_STORE(slot->pid_ns, gs_own_pid_namespace());
        GS_STORE(slot->taken, 1);
        region->slot = slot;
        gs_region_end_fault(region, GS_FAULT_NO_SLOT);
        return true;
    }
    if (fd >= 0)
        gs_region_fault(region, GS_FAULT_NO_SLOT);
    return false;
}
