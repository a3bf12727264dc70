/* What a block was asked for with, read where the block is, so that no cache or subheap ends. */
#include "pool/block/cache.h"

#include <ebballoc/caching.h>

struct query {
    const ebb_owner *owner;
    uintptr_t addr;
    bool clears;
    ebb_block_record record;
};

static void read_block(struct query *query, struct range *block)
{
    query->record.bytes = block->requested;
    query->record.unused_bytes = block->unused;
    query->record.stream = block->stream;
    query->record.user_data = block->user_data;
    if (query->clears)
        block->user_data = NULL;
}

static void read_slot(struct query *query, struct cache_slot *slot)
{
    query->record.bytes = slot->bytes;
    query->record.unused_bytes = slot->unused;
    query->record.stream = slot->block->stream;
    query->record.user_data = slot->user_data;
    if (query->clears)
        slot->user_data = NULL;
}

static void search_stream(struct query *query, struct stream *stream)
{
    spin_lock(&stream->lock);
    struct subheap *subheap = stream_subheap(stream);
    struct range *block = subheap ? ebb_subheap_find(subheap, query->addr) : NULL;
    struct cache_slot *slot = block ? NULL : cache_find_live(stream, query->addr);

    if (block && subheap->owner == query->owner)
        read_block(query, block);
    else if (slot && slot->owner == query->owner)
        read_slot(query, slot);
    spin_unlock(&stream->lock);
}

static void search_pool(struct query *query, ebb_pool *pool)
{
    pool_lock(pool);
    struct range *block = ebb_index_block_around(&pool->heap.index, query->addr);
    if (block && block->cached_by != NO_STREAM)
        search_stream(query, pool->streams.streams[block->cached_by]);
    else if (block && block->kind == RANGE_LIVE && block->addr == query->addr &&
             block->owner == query->owner->index)
        read_block(query, block);
    pool_unlock(pool);
}

static ebb_status look_up(ebb_owner *owner, const void *ptr, cu_stream hint, bool clears,
                          ebb_block_record *out)
{
    struct query query = {owner, (uintptr_t)ptr, clears, {.struct_size = sizeof query.record}};

    EBB_REQUIRE(owner);
    EBB_REQUIRE_POOL(owner->pool);
    EBB_REQUIRE(ptr);
    EBB_REQUIRE(out);
    /* It is checked first, as a refusal must leave the block's user_data alone. */
    if (out->struct_size != sizeof *out)
        EBB_TRY(ebb_struct_write(out, &query.record, sizeof *out, "ebb_block_record"));
    struct stream *likely = stream_guess(&owner->pool->streams, hint);
    if (likely)
        search_stream(&query, likely);
    if (!query.record.bytes)
        search_pool(&query, owner->pool);
    if (out->struct_size != sizeof *out)
        return ebb_struct_write(out, &query.record, sizeof *out, "ebb_block_record");
    *out = query.record;
    return EBB_OK;
}

ebb_status ebb_owner_read_record(ebb_owner *owner, const void *ptr, ebb_stream hint,
                                 ebb_block_record *out)
{
    return look_up(owner, ptr, hint, false, out);
}

ebb_status ebb_owner_take_record(ebb_owner *owner, const void *ptr, ebb_stream hint,
                                 ebb_block_record *out)
{
    return look_up(owner, ptr, hint, true, out);
}
