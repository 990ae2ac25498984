/* Fills the usage file with arbitrary bytes. Every reader must terminate and stay in bounds. */
#include "fixture.h"
#include "limiter/throttle/policy/budget.h"
#include "shm/ledger.h"
#include "shm/shares.h"

#include <stdlib.h>
#include <string.h>

#define PIECE sizeof(uint64_t)

static struct fixture slice;

static void clean_up(void)
{
    fixture_remove(&slice);
}

/* Each 10 bytes of input give a section of the file, an offset in it, and 8 bytes to write. */
static void scribble(const uint8_t *data, size_t size)
{
    uint8_t *const parts[] = {(uint8_t *)slice.usage, (uint8_t *)slice.usage->gpus,
                              (uint8_t *)slice.usage->slots, (uint8_t *)slice.usage->shares};
    for (size_t i = 0; i < GS_COUNT(parts); i++)
        memset(parts[i], 0, 256 * PIECE);
    for (; size >= 2 + PIECE; data += 2 + PIECE, size -= 2 + PIECE)
        memcpy(parts[data[0] % GS_COUNT(parts)] + (size_t)data[1] * PIECE, data + 2, PIECE);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static struct gs_region region;
    if (!region.usage) {
        fixture_create(&slice, 1000 * MIB);
        atexit(clean_up);
        region = fixture_attach(&slice);
        gs_slots_acquire(&region);
    }
    scribble(data, size);

    uint64_t before = gs_ledger_used(&region, 0);
    uint64_t limit = gs_ledger_limit(&region, 0);
    if (gs_ledger_charge(&region, 0, limit + 1))
        abort();
    gs_ledger_note_peak(&region, 0);
    gs_shares_find_client(&region, (uint32_t)before);
    struct gs_share *row = gs_shares_find(&region, 0);
    if (row)
        gs_shares_copy(&region, GS_SHARE_HELD, 1, row);
    gs_shares_disown(&region, 0, 0, MIB);
    gs_ledger_release(&region, 0, MIB);

    struct gs_budget *budget = (struct gs_budget *)slice.usage->gpus[0].throttle;
    uint64_t now = 1800000000 * GS_SECOND;
    gs_budget_charge(budget, now - GS_MS, now, GS_MS, 0.3);
    if (gs_budget_debt_ns(budget, now) > GS_MAX_DEBT_NS ||
        gs_budget_count_once(&budget->window_charged_until, now - GS_MS, now) > GS_MS)
        abort();
    return 0;
}
