/* Finds the chunks for a move. Idle ones make way, or on the host are used again. */
#include "elastic/headroom.h"
#include "offload/move.h"
#include "pool/pool.h"
#include "pool/reclaim/spare.h"

#include <string.h>

#define SIZE(bytes) (ebb_size_text(bytes).text)

static ebb_status release_idle(ebb_pool *pool, struct idle_rule rule)
{
    EBB_TRY(ebb_release_idle(pool, rule));
    return ebb_await_unmaps(pool, STALL_NS);
}

static void shorten_to(struct move *move, size_t bytes)
{
    size_t count = 0;

    for (; count < move->claim_count && move->claims[count].mapping->bytes <= bytes; count++)
        bytes -= move->claims[count].mapping->bytes;
    ebb_move_shorten(move, count);
}

/* Past its control group's limit a process is killed, not refused. The emulator refuses in time. */
static ebb_status find_host_room(struct move *move)
{
    ebb_pool *pool = move->pool;

    EBB_TRY(release_idle(pool, (struct idle_rule){.host_only = true}));
    pool_lock_slow(pool);
    size_t reserve = pool->backing.reserve_bytes;
    size_t spill_left = pool_spill_left(pool);
    pool_unlock_slow(pool);
    if (move->is_optional)
        shorten_to(move, spill_left);
    size_t fresh = sub_or_zero(move_bytes(move), reserve);
    size_t room = fresh && strcmp(pool->device.driver->name, "emulated") != 0
                      ? ebb_host_headroom("")
                      : SIZE_MAX;
    if (fresh > room)
        return ebb_fail(EBB_ERR_HOST_MEMORY, "it needs %s of host memory, and there is %s left",
                        SIZE(fresh), SIZE(room));
    return EBB_OK;
}

static ebb_status read_budget(const struct move *move, size_t *budget)
{
    size_t bytes = move_bytes(move);

    pool_lock_slow(move->pool);
    ebb_status status = ebb_chunk_budget(move->pool, budget);
    if (status == EBB_OK && bytes > *budget && ebb_chunk_try_beyond_budget(move->pool, bytes))
        *budget = bytes;
    pool_unlock_slow(move->pool);
    return status;
}

static ebb_status try_to_fit(struct shortfall *shortfall)
{
    size_t budget;

    EBB_TRY(read_budget(shortfall->context, &budget));
    shortfall->served = move_bytes(shortfall->context) <= budget;
    return EBB_OK;
}

static ebb_status find_device_room(struct move *move)
{
    size_t bytes = move_bytes(move);
    size_t budget;

    EBB_TRY(release_idle(move->pool, (struct idle_rule){.device_bytes = bytes}));
    EBB_TRY(read_budget(move, &budget));
    if (move->is_optional) {
        shorten_to(move, budget);
        return EBB_OK;
    }
    if (bytes > budget) {
        EBB_TRY(ebb_spare_ask(move->pool, bytes,
                              &(struct shortfall){.attempt = try_to_fit, .context = move}));
        EBB_TRY(read_budget(move, &budget));
    }
    if (bytes > budget)
        return ebb_fail(EBB_ERR_NO_MEMORY, "it needs %s on device %d, and there is room for %s",
                        SIZE(bytes), move->pool->device.ordinal, SIZE(budget));
    return EBB_OK;
}

/* Needs slow_lock. */
static ebb_status get_chunk(const struct move *move, struct claim *claim)
{
    ebb_pool *pool = move->pool;
    size_t bytes = claim->mapping->bytes;

    if (move->to == ON_DEVICE && bytes > ebb_chunk_ceiling(pool))
        return ebb_fail(EBB_ERR_NO_MEMORY, "others took the memory meanwhile");
    ebb_status status = ebb_chunk_create(pool, bytes, move->to, &claim->other);
    if (status == EBB_ERR_DRIVER && move->to == ON_HOST)
        EBB_TRY(ebb_device_require_host_chunks(&pool->device, "it"));
    if (status != EBB_OK)
        return status == EBB_ERR_NO_MEMORY && move->to == ON_HOST ? EBB_ERR_HOST_MEMORY : status;
    claim->other->mapping_count = 1;
    list_append(&pool->backing.in_transit, &claim->other->link);
    pool_lock(pool);
    ebb_ledger_note_held(pool);
    pool_unlock(pool);
    return EBB_OK;
}

ebb_status ebb_move_get_chunks(struct move *move)
{
    EBB_TRY(move->to == ON_HOST ? find_host_room(move) : find_device_room(move));
    for (size_t i = 0; i < move->claim_count; i++) {
        if (ebb_wait_end(ebb_wait_begin()))
            return ebb_fail(EBB_ERR_INTERRUPTED, "interrupted while making chunks");
        pool_lock_slow(move->pool);
        ebb_status status = get_chunk(move, &move->claims[i]);
        pool_unlock_slow(move->pool);
        EBB_TRY(status);
    }
    return EBB_OK;
}

/* The pool tries a release that fails again later. */
void ebb_move_retire_chunks(struct move *move)
{
    for (size_t i = 0; i < move->claim_count && move->claims[i].other; i++) {
        struct chunk *chunk = move->claims[i].other;

        move->claims[i].other = NULL;
        pool_lock_slow(move->pool);
        list_remove(&chunk->link);
        if (--chunk->mapping_count == 0)
            (void)ebb_chunk_retire(move->pool, chunk, 0);
        pool_unlock_slow(move->pool);
    }
}
