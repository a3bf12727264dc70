/*
 * A stream's *cache* remembers its latest blocks. Freeing one of them on the same stream *parks*
 * it there, and an equal request takes it again, both under the stream's own lock alone.
 *
 * The ledger counts a parked block as live. Taking it again therefore cannot set a new peak, and
 * whoever needs exact figures settles the caches first. Whoever needs the memory drains them, which
 * closes the streams' subheaps too.
 *
 * Only the latest large block stays, and only until another is freed: then taking it again is
 * what best fit would do anyway. Keeping more raised held by up to 1.5% on real traces.
 */
#ifndef EBB_POOL_BLOCK_CACHE_H
#define EBB_POOL_BLOCK_CACHE_H

#include "pool/block/subheaps.h"

/* Blocks that the cache may hand to any equal request of their stream. */
static inline bool cache_may_have(const struct stream_call *call, uint64_t flags, uintptr_t address)
{
    return call->stream && call->capture == CU_CAPTURE_NONE && !address &&
           !(flags & EBB_ALLOC_CONTIGUOUS);
}

static inline struct subheap *stream_subheap(const struct stream *stream)
{
    return atomic_load_explicit(&stream->subheap, memory_order_relaxed);
}

static inline void cache_count_parked(struct stream *stream, int change)
{
    unsigned parked = atomic_load_explicit(&stream->parked, memory_order_relaxed);

    atomic_store_explicit(&stream->parked, parked + (unsigned)change, memory_order_relaxed);
}

/* These two need the stream's `lock`, and return the block's address or 0. */
static inline uintptr_t cache_take_parked(struct stream *stream, const ebb_request *args,
                                          const ebb_owner *owner, const ebb_scope *scope)
{
    uintptr_t misaligned = args->alignment ? args->alignment - 1 : 0;

    for (struct cache_slot *slot = stream->cache; slot < stream->cache + CACHE_SLOTS; slot++) {
        if (slot->bytes == args->bytes && slot->seq && slot->owner == owner &&
            slot->scope == scope && !(slot->addr & misaligned)) {
            slot->seq = 0;
            slot->unused = args->unused_bytes;
            slot->user_data = args->user_data;
            cache_count_parked(stream, -1);
            stream->cache_hits++;
            return slot->addr;
        }
    }
    return 0;
}

static inline uintptr_t cache_take_in_subheap(struct stream *stream, const ebb_request *args,
                                              const ebb_owner *owner, const ebb_scope *scope)
{
    struct subheap *subheap = stream_subheap(stream);

    if (!subheap || args->bytes > SMALL_BLOCK_BYTES || subheap->owner != owner ||
        scope != &owner->pool->heap.base_scope ||
        subheap->alignment != max_size(args->alignment, BLOCK_UNIT) ||
        subheap->live_bytes + args->bytes > subheap->counted_bytes)
        return 0;
    return ebb_subheap_take(subheap, args->bytes, args->unused_bytes, args->stream,
                            args->user_data);
}

static inline uintptr_t cache_take(struct stream *stream, const ebb_request *args,
                                   const ebb_owner *owner, const ebb_scope *scope)
{
    bool has_parked = atomic_load_explicit(&stream->parked, memory_order_relaxed);

    if (!has_parked && !stream_subheap(stream))
        return 0;
    spin_lock(&stream->lock);
    uintptr_t addr = cache_take_in_subheap(stream, args, owner, scope);
    if (!addr && has_parked)
        addr = cache_take_parked(stream, args, owner, scope);
    spin_unlock(&stream->lock);
    return addr;
}

/* These two need the stream's `lock`. */
static inline struct cache_slot *cache_find_live(struct stream *stream, uintptr_t addr)
{
    for (struct cache_slot *slot = stream->cache; slot < stream->cache + CACHE_SLOTS; slot++)
        if (slot->addr == addr && !slot->seq)
            return slot;
    return NULL;
}

static inline bool cache_park(struct stream *stream, uintptr_t addr, uint64_t seq)
{
    struct subheap *subheap = stream_subheap(stream);

    if (subheap && ebb_subheap_put(subheap, addr, seq))
        return true;
    struct cache_slot *slot = cache_find_live(stream, addr);
    if (!slot)
        return false;
    slot->seq = seq;
    cache_count_parked(stream, 1);
    return true;
}

/* The rest need the pool's `lock`. */

#define EACH_CACHE(item, pool)                                                                     \
    for (struct stream *item = (pool)->blocks.caches; item; item = item->next_cache)

void ebb_cache_enlist(ebb_pool *pool, struct stream *stream);
void ebb_cache_remember(ebb_pool *pool, struct stream *stream, struct range *block);

/* Takes a live block out of its cache. If it was parked, ends it and returns false. */
bool ebb_cache_forget(ebb_pool *pool, struct range *block);

/* Forgets the cache's large block, or ends it if it is parked. */
void ebb_cache_drop_large(ebb_pool *pool, struct stream *stream);

/* Ends the parked blocks, and makes the live figures and the count of allocations exact. */
void ebb_caches_settle(ebb_pool *pool);

/* The same, but subheaps that are refilled at the same moment keep some slack; see subheaps.h. */
void ebb_caches_settle_for_peak(ebb_pool *pool);

/* That too, for a miss on `stream`, which may be NULL. The subheaps give up their idle chunks. */
void ebb_caches_make_way(ebb_pool *pool, struct stream *stream);

/* For the background thread. It settles all, and leaves only busy subheaps open. */
void ebb_caches_sweep(ebb_pool *pool);

/* Ends the parked blocks and closes the subheaps. False if there was no subheap. */
bool ebb_caches_drain(ebb_pool *pool);

/* Ends the stream's parked blocks, and forgets its live ones. */
void ebb_cache_empty_slots(ebb_pool *pool, struct stream *stream);

/* That too, and closes its subheap. */
void ebb_cache_clear(ebb_pool *pool, struct stream *stream);
void ebb_caches_clear(ebb_pool *pool);

#endif
