/* Decides when a request gets an alias, and serves it with one. See block/alias_cache.c. */
#include "pool/block/alias_cache.h"

static size_t whole_chunks(const struct request *request)
{
    return round_up(request->span, request->pool->config.chunk_bytes);
}

/* In other scopes, addresses mean something to sleep, graphs and checkpoints. */
static bool allows_alias(const struct request *request)
{
    return request->scope == &request->pool->heap.base_scope && request->kind == SPACE_LARGE &&
           request->donor_stream != NO_STREAM && !request->defragmenting &&
           request->alignment <= request->pool->device.granularity;
}

static struct loop_point point_of(const struct request *request)
{
    const ebb_pool *pool = request->pool;

    return (struct loop_point){request->bytes,
                               pool->blocks.ledger.now.live_bytes / pool->config.chunk_bytes};
}

static void note_move(const struct request *request)
{
    ebb_pool *pool = request->pool;

    recent_moves_note(&pool->policy.recent_moves, point_of(request), pool_now(pool));
}

bool ebb_alias_is_wanted(const struct request *request)
{
    const ebb_pool *pool = request->pool;

    return allows_alias(request) &&
           recent_moves_have(&pool->policy.recent_moves, point_of(request), pool_now(pool));
}

static bool is_all_moves(const struct plan *plan, const struct space *space)
{
    for (size_t i = 0; i < plan->count; i++)
        if (!plan->steps[i].donor || plan->steps[i].donor_range->extent->space != space)
            return false;
    return true;
}

/* Without host memory for the record, the moves are ordinary ones. */
static bool open_alias(const struct request *request, const struct plan *plan)
{
    struct alias *alias = ebb_host_alloc(1, sizeof *alias + plan->count * sizeof alias->pairs[0]);

    if (!alias)
        return false;
    *alias = (struct alias){.span = request->span,
                            .is_active = true,
                            .used_at = pool_now(request->pool),
                            .count = plan->count};
    for (size_t i = 0; i < plan->count; i++) {
        const struct step *step = &plan->steps[i];

        alias->pairs[i] = (struct alias_pair){step->donor, step->donor_range->extent, step->mapping,
                                              step->donor_range};
        step->donor->alias_count++;
        step->mapping->alias_count++;
        step->mapping->alias = alias;
    }
    list_append(&request->pool->blocks.aliases, &alias->link);
    return true;
}

void ebb_alias_note_growth(const struct request *request, const struct plan *plan)
{
    size_t bytes = 0;

    for (size_t i = 0; i < plan->count; i++)
        bytes += max_size(plan->steps[i].bytes, request->pool->config.chunk_bytes);
    if (allows_alias(request) && bytes >= ALIAS_FROM_MOVES * request->pool->config.chunk_bytes &&
        is_all_moves(plan, request->scope->spaces[SPACE_LARGE])) {
        note_move(request);
        if (request->aliased && open_alias(request, plan))
            return;
    }
    for (size_t i = 0; i < plan->count; i++)
        if (plan->steps[i].donor)
            ebb_aliases_end_from(request->pool, plan->steps[i].donor);
}

static struct range *range_at_origin(const ebb_pool *pool, const struct alias_pair *pair)
{
    return ebb_index_range(&pool->heap.index, pair->origin_extent, pair->origin->addr);
}

static struct fences pending_at_origin(const ebb_pool *pool, const struct alias_pair *pair,
                                       const struct range *range)
{
    return ebb_fences_pending(&pool->streams, mapping_fences(pair->origin, range->fences));
}

static bool is_available(const struct request *request, const struct alias *alias)
{
    for (const struct alias_pair *pair = alias->pairs; pair < alias->pairs + alias->count; pair++) {
        const struct range *range = range_at_origin(request->pool, pair);
        if (range->kind != RANGE_FREE || !range_covers(range, pair->origin))
            return false;
        struct fences pending = pending_at_origin(request->pool, pair, range);
        if (!fences_are_only(&pending, request->donor_stream))
            return false;
    }
    return true;
}

/* Work at the targets came before the origins' present fences, so it needs no check. */
static void activate(struct request *request, struct alias *alias)
{
    struct range *block = alias->pairs[0].old;

    for (struct alias_pair *pair = alias->pairs; pair < alias->pairs + alias->count; pair++) {
        ebb_range_loosen(pair->old);
        if (pair->old != block)
            ebb_range_absorb_next(block);
        pair->old = ebb_range_carve(range_at_origin(request->pool, pair), pair->origin->addr,
                                    mapping_end(pair->origin));
        pair->old->fences = pending_at_origin(request->pool, pair, pair->old);
        ebb_fences_join(&block->fences, &pair->old->fences);
        ebb_range_defer_unmap(pair->old);
    }
    alias->is_active = true;
    alias->used_at = pool_now(request->pool);
    note_move(request);
    ebb_request_fulfil(request, block);
}

enum attempt ebb_request_reuse_alias(struct request *request, bool harvested)
{
    ebb_pool *pool = request->pool;

    if (list_is_empty(&pool->blocks.aliases) || !allows_alias(request) ||
        (!harvested &&
         space_may_harvest(request->scope->spaces[SPACE_LARGE], request->stream_index)))
        return ATTEMPT_NO_ROOM;
    LIST_EACH(struct alias, alias, &pool->blocks.aliases, link) {
        if (!alias->is_active && alias->span == whole_chunks(request) &&
            is_available(request, alias)) {
            OR_FAIL(request, ebb_ranges_reserve(&pool->heap.ranges, 2 * alias->count));
            activate(request, alias);
            return ATTEMPT_SERVED;
        }
    }
    return ATTEMPT_NO_ROOM;
}
