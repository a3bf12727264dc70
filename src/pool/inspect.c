/* Describes blocks: one around a pointer, or all of them. */
#include "pool/block/cache.h"

#include <stdlib.h>

static ebb_block_state state_of(const struct range *range)
{
    if (range->kind == RANGE_LIVE || range->kind == RANGE_FREEING)
        return EBB_BLOCK_LIVE;
    return range->kind == RANGE_FREE ? EBB_BLOCK_FREE : EBB_BLOCK_KEPT;
}

static uint64_t flags_of(const struct range *range)
{
    const struct space *space = range->extent->space;

    return (range->pins ? EBB_BLOCK_PINNED : 0) |
           (space->kind == SPACE_CONTIGUOUS ? EBB_BLOCK_CONTIGUOUS : 0) |
           (space_is_host(space) ? EBB_BLOCK_HOST : 0) |
           (space->scope->asleep ? EBB_BLOCK_ASLEEP : 0) |
           (scope_yields_chunks(space->scope) ? 0 : EBB_BLOCK_SCOPE_ONLY) |
           (space_is_small(space) ? EBB_BLOCK_SMALL : 0);
}

static ebb_block_info describe(ebb_pool *pool, const struct range *range)
{
    ebb_block_info info = {
        .struct_size = sizeof info,
        .base = (void *)range->addr,
        .span_bytes = range->bytes,
        .device = pool->device.ordinal,
        .state = state_of(range),
        .flags = flags_of(range),
        .scope_id = range->extent->space->scope->id,
        .reservation = (void *)range->extent->base,
        .chunks_base = (void *)range_first_mapping(range)->addr,
        .pool = pool,
    };

    if (range_is_block(range))
        info.stream = range->stream;
    if (info.state == EBB_BLOCK_LIVE) {
        info.bytes = range->requested;
        info.owner = pool->blocks.ledger.owners[range->owner]->name;
    } else if (range->kind == RANGE_FREE && range->bin_set != BINS_READY &&
               range->bin_set != BINS_MIXED) {
        const struct stream *bin_set = pool->streams.streams[range->bin_set];
        info.stream = bin_set->kind == STREAM_DEFAULT ? NULL : bin_set->handle;
    }
    EACH_MAPPING(mapping, range) {
        info.chunks_bytes += mapping->bytes;
        info.chunk_count++;
        if (mapping->chunk && mapping->chunk->location == ON_HOST)
            info.flags |= EBB_BLOCK_HOST;
    }
    return info;
}

ebb_status ebb_pool_lookup(ebb_pool *pool, const void *ptr, ebb_block_info *out)
{
    ebb_block_info info;
    struct range *block;

    EBB_REQUIRE_POOL(pool);
    pool_lock(pool);
    ebb_status status = ebb_block_find(pool, ptr, &block);
    if (status == EBB_OK)
        info = describe(pool, block);
    pool_unlock(pool);
    return status == EBB_OK ? ebb_struct_write(out, &info, sizeof info, "ebb_block_info") : status;
}

struct snapshot {
    ebb_block_info *blocks;
    size_t count;
    size_t capacity;
};

static ebb_status take_snapshot(ebb_pool *pool, uint64_t scope_id, struct snapshot *snapshot)
{
    ebb_captures_sweep(pool, false);
    /* No scope has a subheap. */
    if (scope_id)
        ebb_caches_settle(pool);
    else
        ebb_caches_drain(pool);
    for (size_t i = 0; i < pool->heap.index.extent_count; i++) {
        const struct extent *extent = pool->heap.index.extents[i];

        if (scope_id && extent->space->scope->id != scope_id)
            continue;
        for (const struct range *range = extent->first; range; range = range->next) {
            if (!range_has_own_memory(range))
                continue;
            if (!ebb_host_grow(&snapshot->blocks, &snapshot->capacity, snapshot->count + 1,
                               sizeof(ebb_block_info)))
                return ebb_fail_host();
            snapshot->blocks[snapshot->count++] = describe(pool, range);
        }
    }
    return EBB_OK;
}

ebb_status ebb_pool_walk_scope(ebb_pool *pool, uint64_t scope_id, ebb_walk_fn fn, void *context)
{
    struct snapshot snapshot = {0};

    EBB_REQUIRE_POOL(pool);
    EBB_REQUIRE(fn);
    pool_lock_both(pool);
    ebb_status status = take_snapshot(pool, scope_id, &snapshot);
    pool_unlock_both(pool);
    for (size_t i = 0; status == EBB_OK && i < snapshot.count; i++)
        if (!fn(context, &snapshot.blocks[i]))
            break;
    free(snapshot.blocks);
    return status;
}

ebb_status ebb_pool_walk(ebb_pool *pool, ebb_walk_fn fn, void *context)
{
    EBB_REQUIRE_POOL(pool);
    EBB_REQUIRE(fn);
    return ebb_pool_walk_scope(pool, 0, fn, context);
}
