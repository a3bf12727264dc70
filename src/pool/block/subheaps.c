#include "pool/block/subheaps.h"

#include <stdlib.h>

/* Observers must see every call. On a source, ranks must get the same places whatever the time. */
static bool may_have_subheaps(const ebb_pool *pool)
{
    return !(pool->backing.observed & (EBB_EVENT_ALLOC | EBB_EVENT_FREE)) &&
           !pool->config.source.acquire;
}

static void set_subheap(struct stream *stream, struct subheap *subheap)
{
    spin_lock(&stream->lock);
    stream->subheap = subheap;
    spin_unlock(&stream->lock);
}

/* Without host memory the stream goes on as before. */
static void open_subheap(struct stream *stream, ebb_owner *owner, size_t alignment)
{
    struct subheap *subheap = ebb_host_alloc_lines(sizeof *subheap);

    if (!subheap)
        return;
    subheap->owner = owner;
    subheap->alignment = alignment;
    list_init(&subheap->runs);
    stream->users++;
    set_subheap(stream, subheap);
}

struct subheap *ebb_subheap_for(ebb_pool *pool, struct stream *stream, ebb_owner *owner,
                                size_t alignment)
{
    struct subheap *subheap = stream->subheap;

    if (!may_have_subheaps(pool))
        return NULL;
    if (!subheap && hit_rate_count(&stream->hit_rate) &&
        hit_rate_was_high(&stream->hit_rate, pool->blocks.ledger.now.allocations, pool_now(pool))) {
        open_subheap(stream, owner, alignment);
        subheap = stream->subheap;
    }
    return subheap && subheap->owner == owner && subheap->alignment == alignment ? subheap : NULL;
}

void ebb_subheap_charge(ebb_pool *pool, struct subheap *subheap, size_t slack)
{
    subheap->refills++;
    if (subheap->live_bytes <= subheap->counted_bytes)
        return;
    /* Need must stay within the sum of the streams' own peaks. */
    subheap->peak_bytes = max_size(subheap->peak_bytes, subheap->live_bytes);
    size_t counted = min_size(subheap->live_bytes + slack, subheap->peak_bytes);
    ebb_ledger_add(pool, subheap->owner, counted - subheap->counted_bytes);
    subheap->counted_bytes = counted;
}

static void settle(ebb_pool *pool, struct subheap *subheap, size_t slack)
{
    struct counts *now = &pool->blocks.ledger.now;
    size_t counted = min_size(subheap->counted_bytes, subheap->live_bytes + slack);
    size_t more_blocks = subheap->live_blocks - subheap->counted_blocks; /* wraps for fewer */

    ebb_ledger_subtract(pool, subheap->owner, subheap->counted_bytes - counted);
    now->live_blocks += more_blocks;
    subheap->owner->live_blocks += more_blocks;
    now->allocations += subheap->takes - subheap->counted_takes;
    subheap->counted_bytes = counted;
    subheap->counted_blocks = subheap->live_blocks;
    subheap->counted_takes = subheap->takes;
}

void ebb_subheap_settle(ebb_pool *pool, struct stream *stream, size_t slack)
{
    if (!stream->subheap)
        return;
    spin_lock(&stream->lock);
    settle(pool, stream->subheap, slack);
    spin_unlock(&stream->lock);
}

struct closing {
    struct stream *stream;
    const struct subheap *subheap;
};

static void make_ordinary(void *context, struct range *range, bool is_block)
{
    const struct closing *closing = context;
    const struct subheap *subheap = closing->subheap;
    uint16_t index = closing->stream->index;
    bool behind_all = subheap->behind_all || subheap->owner->caching;

    if (subheap->owner->pool->blocks.shared.chunk_count)
        ebb_remains_note(range->extent, range->addr, range_end(range));
    if (is_block) {
        ebb_block_enter(range, subheap->owner, closing->stream, behind_all);
        return;
    }
    range->fences = (struct fences){{index}, behind_all ? index : NO_STREAM, range->fences.seq};
    /* The frees have stamped their own mappings, which keeps the others ready. */
    EACH_MAPPING(mapping, range)
        mapping->idle_since = 0;
    ebb_range_make_free(range);
}

void ebb_subheap_close(ebb_pool *pool, struct stream *stream)
{
    struct subheap *subheap = stream->subheap;

    if (!subheap)
        return;
    set_subheap(stream, NULL);
    settle(pool, subheap, 0);
    ebb_subheap_dissolve(subheap, &pool->heap, make_ordinary, &(struct closing){stream, subheap});
    hit_rate_note_subheap(&stream->hit_rate, subheap->takes, subheap->refills);
    stream->users--;
    free(subheap);
}

void ebb_subheap_make_way(ebb_pool *pool, struct stream *stream, bool for_own_miss)
{
    struct subheap *subheap = stream->subheap;
    struct list loose;

    if (!subheap)
        return;
    list_init(&loose);
    spin_lock(&stream->lock);
    bool keeps_all = !for_own_miss && subheap->takes != subheap->takes_at_miss &&
                     subheap->free_bytes <= SUBHEAP_IDLE_BYTES;
    bool stays = keeps_all || (ebb_subheap_shed(subheap, pool, &loose) &&
                               subheap->free_bytes < subheap->live_bytes);
    subheap->takes_at_miss = subheap->takes;
    spin_unlock(&stream->lock);
    LIST_EACH(struct range, range, &loose, link)
        make_ordinary(&(struct closing){stream, subheap}, range, false);
    if (!stays)
        ebb_subheap_close(pool, stream);
}

void ebb_subheap_sweep(ebb_pool *pool, struct stream *stream)
{
    struct subheap *subheap = stream->subheap;

    if (!subheap)
        return;
    if (!hit_rate_was_high(&stream->hit_rate, pool->blocks.ledger.now.allocations,
                           pool_now(pool)) ||
        subheap->counted_takes == subheap->takes_at_sweep) {
        ebb_subheap_close(pool, stream);
        return;
    }
    subheap->takes_at_sweep = subheap->counted_takes;
    ebb_subheap_make_way(pool, stream, false);
}
