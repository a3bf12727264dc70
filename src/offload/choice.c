/*
 * Chooses what lives on the host when a loop does not fit. A request that spills is the newest of
 * a step, and so among the hottest. So at the step's end, cold blocks take its place there.
 */
#include "offload/move.h"

#include <ebballoc/offload.h>

/* As fractions of the peak. */
enum {
    WASTE = 64,     /* left for parts of chunks; that much more after each step that still spills */
    MOST_WASTE = 4, /* a spill beyond that has another cause */
    HYSTERESIS = 32,
};

/* In steps without a spill, before blocks come back. It doubles whenever that was too soon. */
enum { FIRST_PATIENCE = 4, MOST_DOUBLINGS = 14 };

struct hints {
    const ebb_span *cold;
    size_t count;
    size_t budget;
};

/* NULL unless the span is all of a live block. */
static struct range *block_of(const ebb_pool *pool, const ebb_span *span)
{
    struct range *block = ebb_index_block(&pool->heap.index, (uintptr_t)span->ptr);

    return block && block->kind == RANGE_LIVE && span->bytes >= block_used_bytes(block) ? block
                                                                                        : NULL;
}

/* Not the other blocks that have spilled: their successors should find room on the device. */
static size_t bytes_kept_on_host(const struct move *move)
{
    size_t bytes = 0;

    for (size_t i = 0; i < move->block_count; i++)
        if (space_is_host(move->blocks[i]->extent->space))
            bytes += range_host_bytes(move->blocks[i]);
    for (size_t i = 0; i < move->pool->heap.index.extent_count; i++) {
        const struct extent *extent = move->pool->heap.index.extents[i];

        if (extent->space->scope->flags & EBB_SCOPE_HOST ||
            (extent->withholding_count && !space_is_host(extent->space)))
            for (const struct range *range = extent->first; range; range = range->next)
                bytes += range_is_block(range) ? range_host_bytes(range) : 0;
    }
    return bytes;
}

/* How much has to be on the host for the peak, and `extra` more, to fit. */
static size_t excess(const ebb_pool *pool, size_t budget, size_t extra)
{
    const struct counts *now = &pool->blocks.ledger.now;
    const struct spill_history *history = &pool->serve.spill_history;
    size_t wanted = history->peak_bytes + history->peak_bytes / WASTE +
                    2 * pool->config.chunk_bytes + history->waste_bytes + extra;

    return sub_or_zero(wanted, pool->backing.held_bytes + budget + now->asleep_bytes);
}

static void learn_from_spill(ebb_pool *pool, size_t budget, size_t on_host)
{
    struct spill_history *history = &pool->serve.spill_history;
    size_t lacking = excess(pool, budget, 0);

    if (history->has_returned && history->doublings < MOST_DOUBLINGS)
        history->doublings++;
    else if (on_host >= lacking && history->waste_bytes < history->peak_bytes / MOST_WASTE)
        history->waste_bytes += history->peak_bytes / WASTE;
    history->has_returned = false;
    history->is_short = true;
    history->quiet_steps = 0;
}

/* Sets the move's direction and size. */
static void decide(struct move *move, size_t budget)
{
    ebb_pool *pool = move->pool;
    struct spill_history *history = &pool->serve.spill_history;
    size_t on_host = bytes_kept_on_host(move);

    history->peak_bytes = max_size(history->peak_bytes, pool->blocks.ledger.demand.step_high);
    pool->blocks.ledger.demand.step_high = pool->blocks.ledger.now.live_bytes;
    if (atomic_exchange(&history->has_spilled, false))
        learn_from_spill(pool, budget, on_host);
    else
        history->quiet_steps++;

    size_t least = excess(pool, budget, 0);
    size_t most = excess(pool, budget, history->peak_bytes / HYSTERESIS);
    bool is_settled = history->quiet_steps >= (unsigned)FIRST_PATIENCE << history->doublings;
    if (history->is_short && !is_settled && on_host < least) {
        move->to = ON_HOST;
        move->wanted_bytes = least - on_host;
    } else if (is_settled && on_host > most) {
        move->to = ON_DEVICE;
        move->wanted_bytes = on_host - most;
        history->has_returned = true;
    }
    /* Each of a program's optimizers gets its turn before the peak is measured anew. */
    if (history->quiet_steps >= 2U * FIRST_PATIENCE << history->doublings) {
        history->quiet_steps = 0;
        history->peak_bytes = 0;
        history->is_short = false;
    }
}

static ebb_status select_cold(struct move *move, const void *context)
{
    const struct hints *hints = context;

    for (size_t i = 0; i < hints->count; i++) {
        struct range *block = block_of(move->pool, &hints->cold[i]);

        if (block && ebb_move_check(block) == EBB_OK)
            EBB_TRY(ebb_move_add(move, block));
    }
    decide(move, hints->budget);
    if (!move->wanted_bytes)
        move->block_count = 0;
    return EBB_OK;
}

static ebb_status read_budget(ebb_pool *pool, size_t *budget)
{
    struct driver_guard guard;

    EBB_TRY(pool_enter_driver(pool, &guard));
    pool_lock_slow(pool);
    ebb_status status = ebb_chunk_budget(pool, budget);
    pool_unlock_slow(pool);
    ebb_driver_leave(&guard);
    return status;
}

static ebb_status end_step(ebb_pool *pool, struct hints hints)
{
    struct move move = {.pool = pool, .is_optional = true};

    EBB_REQUIRE_POOL(pool);
    if (!pool->serve.spill_history.has_ever_spilled)
        return EBB_OK;
    EBB_TRY(read_budget(pool, &hints.budget));
    ebb_status status = ebb_moves_run(&move, 1, select_cold, &hints, NULL);
    return move.is_stuck || status == EBB_ERR_DRIVER || status == EBB_ERR_INTERRUPTED ? status
                                                                                      : EBB_OK;
}

ebb_status ebb_safe_point(ebb_pool *pool, const ebb_span *cold, size_t count)
{
    struct hints hints = {.cold = cold, .count = count};

    if (count)
        EBB_REQUIRE(cold);
    if (pool)
        return end_step(pool, hints);
    for (int device = 0; device < EBB_MAX_DEVICES; device++)
        if ((pool = ebb_device_pool_if_any(device)) && !pool->forked)
            EBB_TRY(end_step(pool, hints));
    return EBB_OK;
}
