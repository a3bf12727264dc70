/* Serves a request from backed free ranges. */
#include "pool/block/cache.h"

static ebb_status check_awake(const struct request *request)
{
    /* Nor under a new tag: its work may use a library's workspace, which has none. */
    if (request->pool->heap.base_scope.asleep)
        return ebb_fail(EBB_ERR_STATE, "cannot allocate: the whole pool is asleep");
    if (request->scope->asleep)
        return ebb_fail(EBB_ERR_STATE, "cannot allocate in \"%s\": it is asleep",
                        request->scope->tag);
    return EBB_OK;
}

enum attempt ebb_request_admit(struct request *request)
{
    OR_FAIL(request, check_awake(request));
    return ebb_ledger_admits(request->pool, request->owner, request->bytes)
               ? ATTEMPT_NO_ROOM
               : ATTEMPT_OVER_OWNER_LIMIT;
}

/* Another owner's block must not end the wait for a caching owner's readers. */
bool ebb_request_is_behind_all(const struct request *request, const struct range *range)
{
    return request->owner->caching ||
           (range->fences.exempt && request->pool->streams.all_through < range->fences.seq);
}

void ebb_request_fulfil(struct request *request, struct range *block)
{
    ebb_pool *pool = request->pool;

    ebb_block_enter(block, request->owner, request->call.stream,
                    ebb_request_is_behind_all(request, block));
    block->born_in = request->capture;
    block->requested = request->bytes;
    block->unused = request->unused;
    block->user_data = request->user_data;
    block->stream = request->call.handle;
    request->result = block->addr;
    ebb_ledger_charge(pool, block);
    if (pool->blocks.shared.chunk_count)
        ebb_remains_note(block->extent, block->addr, range_end(block));

    /* Observers must see every call, and a spilled block must not pass for device memory. */
    if (pool->backing.observed & (EBB_EVENT_ALLOC | EBB_EVENT_FREE))
        ebb_notify_block(pool, EBB_EVENT_ALLOC, block, request->call.handle, !request->call.stream);
    else if (cache_may_have(&request->call, request->flags, request->address) &&
             block->extent->space->kind == request->kind)
        ebb_cache_remember(pool, request->call.stream, block);
}

static struct range *fit_in(struct space *space, uint16_t bin_set, const struct request *request,
                            size_t effort)
{
    struct bins *bins = space_bins(space, bin_set);
    struct range *range = bins ? ebb_bins_fit(bins, request->span, effort) : NULL;

    if (!range)
        return NULL;
    bool fits = align_up(range->addr, request->alignment) + request->span <= range_end(range);
    if (space->whole_only)
        return fits && range->bytes == request->span ? range : NULL;
    return fits ? range
                : ebb_bins_fit(bins, request->span + request->alignment - BLOCK_UNIT, effort);
}

struct range *ebb_request_find_fit(const struct request *request, struct space *space,
                                   size_t effort)
{
    struct range *range = fit_in(space, request->stream_index, request, effort);

    if (!range && request->stream_index != BINS_READY)
        range = fit_in(space, BINS_READY, request, effort);
    return range;
}

enum attempt ebb_request_hit(struct request *request, enum space_kind kind, bool thorough)
{
    struct space *space = request->scope->spaces[kind];

    ATTEMPT(ebb_request_admit(request));
    struct range *fit =
        space ? ebb_request_find_fit(request, space, thorough ? SIZE_MAX : HIT_EFFORT) : NULL;
    struct placement at =
        fit ? ebb_placement_of_hit(request, fit, thorough) : (struct placement){0};
    if (!at.first)
        return ATTEMPT_NO_ROOM;
    if (ebb_huge_is_in_the_way(request, at.first, at.start))
        return ATTEMPT_HUGE_IN_THE_WAY;
    OR_FAIL(request, ebb_ranges_reserve(&request->pool->heap.ranges, 2));
    ebb_request_fulfil(request, ebb_range_carve(at.first, at.start, at.start + request->span));
    return ATTEMPT_SERVED;
}
