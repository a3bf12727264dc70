#include "pool/block/cache.h"

enum { LARGE_SLOT = CACHE_SLOTS - 1 };

/* Empties the slot, and returns its block if that was parked. Needs the stream's `lock`. */
static struct range *vacate(struct stream *stream, struct cache_slot *slot)
{
    struct range *block = slot->block;
    uint64_t seq = slot->seq;

    if (!block)
        return NULL;
    block->unused = slot->unused;
    block->user_data = slot->user_data;
    *slot = (struct cache_slot){0};
    block->cached_by = NO_STREAM;
    if (!seq)
        return NULL;
    cache_count_parked(stream, -1);
    block->fences =
        (struct fences){{stream->index}, block->behind_all ? stream->index : NO_STREAM, seq};
    return block;
}

/* Which block a slot has changes only under the pool's lock. */
static struct cache_slot *slot_for(struct stream *stream, const struct range *block)
{
    if (block->bytes > SMALL_BLOCK_BYTES)
        return &stream->cache[LARGE_SLOT];
    for (unsigned i = 0; i < LARGE_SLOT; i++)
        if (!stream->cache[i].block)
            return &stream->cache[i];
    return &stream->cache[stream->next_slot++ % LARGE_SLOT];
}

/* By index, so that the order of draining does not depend on which stream came first. */
void ebb_cache_enlist(ebb_pool *pool, struct stream *stream)
{
    struct stream **at = &pool->blocks.caches;

    if (stream->has_cache)
        return;
    while (*at && (*at)->index < stream->index)
        at = &(*at)->next_cache;
    stream->next_cache = *at;
    stream->has_cache = true;
    *at = stream;
}

void ebb_cache_remember(ebb_pool *pool, struct stream *stream, struct range *block)
{
    struct cache_slot *slot = slot_for(stream, block);

    ebb_cache_enlist(pool, stream);
    spin_lock(&stream->lock);
    struct range *evicted = vacate(stream, slot);
    *slot = (struct cache_slot){
        .addr = block->addr,
        .bytes = block->requested,
        .unused = block->unused,
        .user_data = block->user_data,
        .owner = pool->blocks.ledger.owners[block->owner],
        .scope = block->extent->space->scope,
        .block = block,
    };
    spin_unlock(&stream->lock);
    block->cached_by = stream->index;
    if (evicted)
        ebb_block_end(pool, evicted, evicted->fences);
}

bool ebb_cache_forget(ebb_pool *pool, struct range *block)
{
    if (block->cached_by == NO_STREAM)
        return true;
    struct stream *stream = pool->streams.streams[block->cached_by];
    struct cache_slot *slot = stream->cache;

    spin_lock(&stream->lock);
    while (slot->block != block)
        slot++;
    bool was_parked = vacate(stream, slot) != NULL;
    spin_unlock(&stream->lock);
    if (was_parked)
        ebb_block_end(pool, block, block->fences);
    return !was_parked;
}

static void empty_slots(ebb_pool *pool, struct stream *stream, bool live_too)
{
    struct range *parked[CACHE_SLOTS];
    unsigned count = 0;

    spin_lock(&stream->lock);
    for (struct cache_slot *slot = stream->cache; slot < stream->cache + CACHE_SLOTS; slot++)
        if ((slot->seq || live_too) && (parked[count] = vacate(stream, slot)))
            count++;
    pool->blocks.ledger.now.allocations += stream->cache_hits;
    stream->cache_hits = 0;
    spin_unlock(&stream->lock);
    for (unsigned i = 0; i < count; i++)
        ebb_block_end(pool, parked[i], parked[i]->fences);
}

void ebb_cache_drop_large(ebb_pool *pool, struct stream *stream)
{
    if (stream->cache[LARGE_SLOT].block)
        ebb_cache_forget(pool, stream->cache[LARGE_SLOT].block);
}

void ebb_caches_settle(ebb_pool *pool)
{
    EACH_CACHE(stream, pool) {
        empty_slots(pool, stream, false);
        ebb_subheap_settle(pool, stream, 0);
    }
}

void ebb_caches_settle_for_peak(ebb_pool *pool)
{
    EACH_CACHE(stream, pool) {
        if (stream->parked)
            empty_slots(pool, stream, false);
        ebb_subheap_settle(pool, stream, subheap_slack(pool));
    }
}

void ebb_caches_make_way(ebb_pool *pool, struct stream *stream)
{
    ebb_caches_settle_for_peak(pool);
    EACH_CACHE(other, pool)
        ebb_subheap_make_way(pool, other, other == stream);
}

void ebb_caches_sweep(ebb_pool *pool)
{
    pool->blocks.refills_overlap = false;
    ebb_caches_settle(pool);
    EACH_CACHE(stream, pool)
        ebb_subheap_sweep(pool, stream);
}

bool ebb_caches_drain(ebb_pool *pool)
{
    bool had_subheap = false;

    pool->blocks.refills_overlap = false;
    EACH_CACHE(stream, pool) {
        if (stream->parked)
            empty_slots(pool, stream, false);
        had_subheap |= stream->subheap != NULL;
        ebb_subheap_close(pool, stream);
    }
    return had_subheap;
}

void ebb_cache_empty_slots(ebb_pool *pool, struct stream *stream)
{
    empty_slots(pool, stream, true);
}

void ebb_cache_clear(ebb_pool *pool, struct stream *stream)
{
    empty_slots(pool, stream, true);
    ebb_subheap_close(pool, stream);
}

void ebb_caches_clear(ebb_pool *pool)
{
    EACH_CACHE(stream, pool)
        ebb_cache_clear(pool, stream);
}
