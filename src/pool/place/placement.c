/* Chooses a block's addresses: for a miss, those that need the fewest new mappings. */
#include "pool/pool.h"

struct search {
    const struct request *request;
    struct placement best;
    size_t cost;
    size_t room;
};

static bool is_usable(const struct request *request, const struct range *range)
{
    return request_may_reuse(request, range) || (range && range->kind == RANGE_UNMAPPED);
}

/* The bytes to back in an unmapped range, if chunks were always whole. */
static size_t cost_in(const struct range *unmapped, uintptr_t start, uintptr_t end)
{
    const struct extent *extent = unmapped->extent;
    size_t chunk = extent->space->pool->config.chunk_bytes;
    uintptr_t low = extent->base + round_down(start - extent->base, chunk);
    uintptr_t high = extent->base + round_up(end - extent->base, chunk);

    return min_size(high, range_end(unmapped)) - max_size(low, unmapped->addr);
}

static void consider(struct search *search, struct range *near, uintptr_t start, size_t room)
{
    const struct request *request = search->request;
    uintptr_t end = start + request->span;
    size_t cost = 0;

    while (is_usable(request, near) && near->addr > start)
        near = near->prev;
    while (is_usable(request, near) && range_end(near) <= start)
        near = near->next;
    if (request->defragmenting && !(near && near->prev && range_is_block(near->prev)))
        return;
    for (const struct range *range = near;; range = range->next) {
        if (!is_usable(request, range))
            return;
        if (range->kind == RANGE_UNMAPPED)
            cost += cost_in(range, start, end);
        if (range_end(range) >= end)
            break;
    }
    if (!search->best.first || cost < search->cost || (cost == search->cost && room < search->room))
        *search = (struct search){request, {near, start}, cost, room};
}

static bool is_under_a_chunk(const struct range *neighbour, size_t chunk)
{
    return neighbour && range_is_block(neighbour) && neighbour->bytes < chunk;
}

static enum outgrown find_outgrown(const struct request *request, struct space *space)
{
    size_t chunk = request->pool->config.chunk_bytes;
    size_t least = growing_buffer_outgrown_from(request->span, chunk);
    struct bins *bins = space_bins(space, request->stream_index);
    const struct range *old = bins && least ? ebb_bins_fit(bins, least, 1) : NULL;

    if (!old)
        return OUTGROWN_NONE;
    return is_under_a_chunk(old->prev, chunk) || is_under_a_chunk(old->next, chunk)
               ? OUTGROWN_OBSTRUCTED
               : OUTGROWN_CLEAR;
}

bool ebb_placement_should_keep_clear(const struct request *request)
{
    const struct space *space = request->scope->spaces[SPACE_LARGE];

    return space && growing_buffer_needs_clearing(&space->growing_buffer) &&
           scope_yields_chunks(request->scope) &&
           max_size(request->span, request->alignment) < request->pool->config.chunk_bytes;
}

struct placement ebb_placement_unmapped(const struct request *request, struct space *space,
                                        size_t gap)
{
    size_t chunk = request->pool->config.chunk_bytes;
    struct search search = {.request = request};

    LIST_EACH(struct range, unmapped, &space->unmapped, link) {
        uintptr_t base = unmapped->extent->base;
        uintptr_t start =
            align_up(base + round_up(unmapped->addr + gap - base, chunk), request->alignment);

        if (start + request->span + gap <= range_end(unmapped))
            consider(&search, unmapped, start, unmapped->bytes);
    }
    return search.best;
}

static bool should_defragment(const struct request *request, const struct range *fit)
{
    const struct space *space = fit->extent->space;

    return waste_avoids_island(space->waste, space->unmapped_count, fit->bytes, request->span,
                               request->pool->config.chunk_bytes) &&
           request->first_try && range_is_gap(fit->prev) && range_is_gap(fit->next) &&
           request->donor_stream != NO_STREAM && scope_yields_chunks(space->scope);
}

static void consider_gap(struct search *search, struct range *unmapped)
{
    const struct request *request = search->request;
    struct range *low = unmapped;
    struct range *high = unmapped;

    while (request_may_reuse(request, low->prev))
        low = low->prev;
    while (request_may_reuse(request, high->next))
        high = high->next;
    consider(search, low, align_up(low->addr, request->alignment), unmapped->bytes);
    if (high != unmapped && range_end(high) - unmapped->extent->base >= request->span)
        consider(search, high, round_down(range_end(high) - request->span, request->alignment),
                 unmapped->bytes);
}

/* Compares the gaps that have changed last, and earlier ones only while none has room. */
static struct search search_gaps(const struct request *request, struct space *space)
{
    struct search search = {.request = request};
    struct list *end = &space->unmapped;

    while (!search.best.first && end != space->unmapped.next) {
        struct list *start = end;

        for (size_t i = 0; i < MISS_EFFORT && start != space->unmapped.next; i++)
            start = start->prev;
        for (struct list *node = start; node != end; node = node->next)
            consider_gap(&search, LIST_ITEM(node, struct range, link));
        end = start;
    }
    return search;
}

static bool is_a_hit(struct request *request, struct placement placement)
{
    return placement.first->kind == RANGE_FREE &&
           placement.start + request->span <= range_end(placement.first) &&
           !ebb_huge_is_in_the_way(request, placement.first, placement.start);
}

struct placement ebb_placement_of_hit(struct request *request, struct range *fit, bool harvested)
{
    struct placement on_fit = {fit, align_up(fit->addr, request->alignment)};

    request->defragmenting = should_defragment(request, fit);
    if (!request->defragmenting)
        return on_fit;
    /* What other streams have finished with may offer a better place, and only a miss finds out. */
    if (!harvested && space_may_harvest(fit->extent->space, request->stream_index))
        return (struct placement){0};
    struct placement beside = search_gaps(request, fit->extent->space).best;
    if (beside.first && !is_a_hit(request, beside))
        return (struct placement){0};
    request->defragmenting = false;
    return beside.first ? beside : on_fit;
}

struct placement ebb_placement_choose(const struct request *request, struct space *space)
{
    struct search search = search_gaps(request, space);

    if (request->defragmenting || space->whole_only)
        return search.best;
    enum outgrown outgrown = find_outgrown(request, space);
    ebb_growing_buffer_note_miss(&space->growing_buffer, request->span,
                                 request->pool->config.chunk_bytes,
                                 request->pool->blocks.ledger.now.live_bytes, outgrown);
    if (search.best.first && growing_buffer_wants_gap(outgrown, request->span, search.cost)) {
        struct placement roomy = ebb_placement_unmapped(request, space, request->span);
        if (roomy.first)
            return roomy;
    }
    return search.best;
}

/* The caller vouches for graphs, as it restores what they left; other work has to end first. */
static bool is_in_the_way(const struct request *request, const struct range *range)
{
    if (range->kind != RANGE_FREE)
        return range->kind == RANGE_UNMAP_PENDING;
    EACH_MAPPING(mapping, range) {
        struct fences fences = range->fences;

        if (mapping_end(mapping) <= request->address ||
            mapping->addr >= request->address + request->span)
            continue;
        fences.seq = min_size(fences.seq, mapping->stamp);
        fences = ebb_fences_pending_for(&request->pool->streams, fences, request->stream_index);
        if (!fences_are_only(&fences, request->stream_index))
            return true;
    }
    return false;
}

ebb_status ebb_placement_at(const struct request *request, struct placement *out)
{
    const ebb_pool *pool = request->pool;
    const struct extent *extent = ebb_index_extent(&pool->heap.index, request->address);
    uintptr_t end = request->address + request->span;

    if (!extent || extent->space->scope != request->scope || end > extent->base + extent->bytes ||
        extent->space->kind == SPACE_CONTIGUOUS)
        return ebb_fail(EBB_ERR_FOREIGN_POINTER, "%s at %p are not addresses of the scope",
                        ebb_size_text(request->bytes).text, (void *)request->address);
    struct range *first = ebb_index_range(&pool->heap.index, extent, request->address);
    if (extent->space->whole_only && request->span != extent->bytes)
        return ebb_fail(EBB_ERR_INVALID, "the block at %p has to be its whole acquisition",
                        (void *)request->address);

    *out = (struct placement){first, request->address};
    for (const struct range *range = first; range && range->addr < end; range = range->next) {
        if (range_is_block(range) || range->kind == RANGE_WITHHELD)
            return ebb_fail(EBB_ERR_STATE, "cannot allocate %s at %p: the block at %p is there",
                            ebb_size_text(request->bytes).text, (void *)request->address,
                            (void *)range->addr);
        if (is_in_the_way(request, range))
            out->first = NULL;
    }
    return EBB_OK;
}
