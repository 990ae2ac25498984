#include "shm/shares.h"

#define STATE_MASK ((1U << GS_SHARE_HOLDER_SHIFT) - 1)

/*
 * The driver reuses handles, so memory that its owner has freed gets a new identity. The client
 * half of that is 0, which no real client handle is.
 */
#define ORPHAN_IDENTITY(generation) ((generation)&0xffffffffULL)

#define SEEN_BITS 16
_Static_assert((1 << SEEN_BITS) > GS_MAX_SHARES, "the set of identities never fills");

/*
 * A hash set of identities, with linear probing. Only the buckets of the current epoch are in use,
 * so incrementing the epoch empties the set.
 */
struct gs_seen {
    uint64_t epoch;
    struct {
        uint64_t epoch;
        uint64_t identity;
    } buckets[1 << SEEN_BITS];
};

/* Returns false if the identity was in the set already. */
static bool insert_seen(struct gs_seen *seen, uint64_t identity)
{
    uint64_t at = (identity * 0x9e3779b97f4a7c15ULL) >> (64 - SEEN_BITS);
    for (; seen->buckets[at].epoch == seen->epoch; at = (at + 1) % (1 << SEEN_BITS))
        if (seen->buckets[at].identity == identity)
            return false;
    seen->buckets[at].epoch = seen->epoch;
    seen->buckets[at].identity = identity;
    return true;
}

uint64_t gs_shares_orphaned_bytes(struct gs_region *region, int gpu)
{
    uint32_t count = gs_shares_count(region);
    if (count == 0)
        return 0;
    /* With no memory for the set, every row counts. That can only overstate the use. */
    if (!region->seen)
        region->seen = gs_grow(NULL, 0, sizeof *region->seen);
    if (region->seen)
        region->seen->epoch++;

    uint64_t bytes = 0;
    for (uint32_t index = 0; index < count; index++) {
        struct gs_share *row = &region->usage->shares[index];
        if ((GS_LOAD(row->state) & STATE_MASK) != GS_SHARE_HELD || GS_LOAD(row->owner) != 0 ||
            GS_LOAD(row->gpu) != gpu)
            continue;
        uint64_t size = GS_LOAD(row->bytes);
        if (size && (!region->seen || insert_seen(region->seen, GS_LOAD(row->identity))))
            bytes = gs_sum(bytes, size);
    }
    return bytes;
}

void gs_shares_list_client(struct gs_region *region, uint32_t client, bool listed)
{
    for (int i = 0; i < GS_SLOT_CLIENTS; i++)
        if (GS_CAS(region->slot->clients[i], listed ? 0 : client, listed ? client : 0))
            return;
}

static bool lists_client(const struct gs_region *region, uint32_t index, uint32_t client)
{
    for (int i = 0; client && i < GS_SLOT_CLIENTS; i++)
        if (GS_LOAD(region->usage->slots[index].clients[i]) == client)
            return true;
    return false;
}

int gs_shares_find_client(const struct gs_region *region, uint32_t client)
{
    for (uint32_t index = 0; index < gs_region_slots(region); index++)
        if (lists_client(region, index, client))
            return (int)index;
    return -1;
}

struct gs_share *gs_shares_find(struct gs_region *region, uint64_t name)
{
    for (uint32_t index = 0; index < gs_shares_count(region); index++) {
        struct gs_share *row = &region->usage->shares[index];
        if ((GS_LOAD(row->state) & STATE_MASK) == GS_SHARE_HELD && GS_LOAD(row->name) == name)
            return row;
    }
    return NULL;
}

static void store_size(struct gs_share *row, int gpu, uint64_t bytes)
{
    GS_STORE(row->gpu, (uint16_t)gpu);
    GS_STORE(row->bytes, bytes);
}

void gs_shares_set_size(struct gs_region *region, struct gs_share *row, int gpu, uint64_t bytes)
{
    store_size(row, gpu, bytes);
    GS_ADD(region->usage->generation, 1);
}

/* `owner` is read first and written last, so a reader that finds it 0 also sees the new identity.
 */
static void copy_fields(struct gs_share *row, struct gs_share *like)
{
    uint16_t owner = GS_LOAD(like->owner);
    GS_STORE(row->identity, GS_LOAD(like->identity));
    store_size(row, GS_LOAD(like->gpu), GS_LOAD(like->bytes));
    GS_STORE(row->owner, owner);
}

struct gs_share *gs_shares_copy(struct gs_region *region, enum gs_share_state state, uint64_t name,
                                struct gs_share *like)
{
    uint32_t holder = gs_region_own_index(region) << GS_SHARE_HOLDER_SHIFT;
    for (uint32_t index = 0; index < GS_MAX_SHARES; index++) {
        struct gs_share *row = &region->usage->shares[index];
        if (GS_LOAD(row->state) != GS_SHARE_FREE)
            continue;
        GS_RAISE(region->usage->shares_used, index + 1);
        if (!GS_CAS(row->state, GS_SHARE_FREE, GS_SHARE_FILLING | holder))
            continue;
        GS_STORE(row->name, name);
        copy_fields(row, like);
        GS_STORE(row->state, state == GS_SHARE_HELD ? state | holder : state);
        /* If the owner has freed the memory meanwhile, its scan may have missed this row. */
        if (GS_LOAD(like->owner) == 0)
            copy_fields(row, like);
        GS_ADD(region->usage->generation, 1);
        return row;
    }
    return NULL;
}

struct gs_share *gs_shares_add(struct gs_region *region, enum gs_share_state state, uint64_t name,
                               uint64_t identity, uint32_t owner_slot)
{
    struct gs_share like = {.identity = identity, .owner = (uint16_t)(owner_slot + 1)};
    struct gs_share *row = gs_shares_copy(region, state, name, &like);
    bool own = owner_slot == gs_region_own_index(region);
    if (row && !own && !lists_client(region, owner_slot, (uint32_t)(identity >> 32))) {
        GS_STORE(row->owner, 0); /* the owner died, and was swept before the row existed */
        GS_ADD(region->usage->generation, 1);
    }
    return row;
}

void gs_shares_remove(struct gs_share *row)
{
    GS_STORE(row->state, GS_SHARE_FREE);
}

/*
 * Both functions below scan the table twice. During the first scan, another process may copy a row
 * that the scan has not reached into a row that it has already passed.
 *
 * They also advance the generation before the caller releases the owner's charge. A concurrent sum
 * (ledger.c) could miss both the rows and that charge, and the new generation makes it start again.
 */
void gs_shares_disown(struct gs_region *region, uint64_t identity, int gpu, uint64_t bytes)
{
    uint16_t owner = (uint16_t)(gs_region_own_index(region) + 1);
    uint64_t orphan = 0;
    for (int pass = 0; pass < (orphan ? 2 : 1); pass++) {
        for (uint32_t index = 0; index < gs_shares_count(region); index++) {
            struct gs_share *row = &region->usage->shares[index];
            if (GS_LOAD(row->identity) != identity || GS_LOAD(row->owner) != owner ||
                (GS_LOAD(row->state) & STATE_MASK) < GS_SHARE_HELD)
                continue;
            while (!orphan)
                orphan = ORPHAN_IDENTITY(GS_ADD(region->usage->generation, 1));
            GS_STORE(row->identity, orphan);
            store_size(row, gpu, bytes);
            GS_STORE(row->owner, 0);
        }
    }
    if (orphan)
        GS_ADD(region->usage->generation, 1);
}

void gs_shares_forget_slot(struct gs_region *region, uint32_t index)
{
    for (int pass = 0; pass < 2; pass++) {
        for (uint32_t i = 0; i < gs_shares_count(region); i++) {
            struct gs_share *row = &region->usage->shares[i];
            uint32_t state = GS_LOAD(row->state);
            if (state != GS_SHARE_EXPORTED && state >> GS_SHARE_HOLDER_SHIFT == index)
                GS_CAS(row->state, state, GS_SHARE_FREE);
            if (GS_LOAD(row->owner) == index + 1)
                GS_CAS(row->owner, (uint16_t)(index + 1), 0);
        }
    }
    GS_ADD(region->usage->generation, 1);
}
