/*
 * Serves a request from its stream's subheap, which needs more memory or a higher count for it. A
 * refill takes only free ranges that the stream could use now, and never grows the pool.
 */
#include "pool/block/cache.h"

/* Loosens what the subheap takes of a free range: its lowest part, or its highest. */
static struct range *carve_run(const struct request *request, struct subheap *subheap,
                               struct range *range, bool from_top)
{
    uintptr_t start = align_up(range->addr, subheap->alignment);
    uintptr_t end = round_down(range_end(range), subheap->alignment);

    if (start >= end)
        return NULL;
    size_t bytes = min_size(end - start, SUBHEAP_RUN_BYTES);
    start = from_top ? end - bytes : start;
    subheap->behind_all |= ebb_request_is_behind_all(request, range);
    if (request->pool->blocks.shared.chunk_count)
        ebb_remains_note(range->extent, start, start + bytes);
    return ebb_range_carve(range, start, start + bytes);
}

static bool add_best_fit(const struct request *request, struct subheap *subheap)
{
    struct space *space = request->scope->spaces[SPACE_SMALL];
    struct range *fit = space ? ebb_request_find_fit(request, space, HIT_EFFORT) : NULL;

    if (fit)
        ebb_subheap_add_run(subheap, carve_run(request, subheap, fit, false),
                            request->stream_index);
    return fit != NULL;
}

/* Blocks from before the subheap are freed beside its runs, and merge with them only so. */
static bool add_neighbours(const struct request *request, struct subheap *subheap)
{
    struct list taken;
    size_t count = 0;

    list_init(&taken);
    LIST_EACH(struct range, sentinel, &subheap->runs, link) {
        for (int below = 0; below <= 1; below++) {
            struct range *range = below ? sentinel->twin->prev : sentinel->twin->next;

            if (request_may_reuse(request, range) &&
                ebb_subheap_stock(subheap, &request->pool->heap.ranges, count + 1) == EBB_OK &&
                (range = carve_run(request, subheap, range, below))) {
                list_append(&taken, &range->link);
                count++;
            }
        }
    }
    LIST_EACH(struct range, run, &taken, link)
        ebb_subheap_add_run(subheap, run, request->stream_index);
    return count > 0;
}

static bool take(struct request *request, struct subheap *subheap)
{
    request->result = ebb_subheap_take(subheap, request->bytes, request->unused,
                                       request->call.handle, request->user_data);
    return request->result != 0;
}

/* Needs the stream's `lock`. */
static bool find_room(struct request *request, struct subheap *subheap)
{
    if (ebb_subheap_stock(subheap, &request->pool->heap.ranges, 1) != EBB_OK)
        return false;
    return take(request, subheap) ||
           ((add_best_fit(request, subheap) || add_neighbours(request, subheap)) &&
            take(request, subheap));
}

static enum attempt refill(struct request *request, struct subheap *subheap)
{
    ebb_pool *pool = request->pool;
    struct stream *stream = request->call.stream;

    /* It hands out no more small blocks, and its parked ones would lie between the runs. */
    if (!subheap->refills)
        ebb_cache_empty_slots(pool, stream);
    ATTEMPT(ebb_request_admit(request));
    size_t slack = subheap_slack(pool);
    if (slack && !ebb_ledger_admits(pool, request->owner, request->bytes + slack))
        slack = 0;
    spin_lock(&stream->lock);
    bool is_full = subheap->live_blocks == SUBHEAP_MAX_BLOCKS;
    bool is_served = !is_full && find_room(request, subheap);
    ebb_subheap_charge(pool, subheap, slack);
    spin_unlock(&stream->lock);
    if (is_full)
        ebb_subheap_close(pool, stream);
    return is_served ? ATTEMPT_SERVED : ATTEMPT_NO_ROOM;
}

static bool suits_subheap(const struct request *request)
{
    return request->span <= SMALL_BLOCK_BYTES && request->alignment <= MAX_PADDING_UNIT &&
           request->scope == &request->pool->heap.base_scope &&
           cache_may_have(&request->call, request->flags, request->address);
}

enum attempt ebb_request_hit_subheap(struct request *request)
{
    ebb_pool *pool = request->pool;
    struct stream *stream = request->call.stream;
    struct subheap *subheap =
        suits_subheap(request) ? ebb_subheap_for(pool, stream, request->owner, request->alignment)
                               : NULL;

    if (!subheap)
        return ATTEMPT_NO_ROOM;
    ebb_cache_enlist(pool, stream);
    atomic_store_explicit(&pool->blocks.is_refilling, true, memory_order_relaxed);
    enum attempt outcome = refill(request, subheap);
    atomic_store_explicit(&pool->blocks.is_refilling, false, memory_order_relaxed);
    return outcome;
}
