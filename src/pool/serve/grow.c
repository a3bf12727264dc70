/*
 * Backs a placement: claims the ranges under `lock`, calls the driver without it, and then commits
 * or puts everything back. A moved chunk keeps its old mapping until that one's fences pass.
 */
#include "pool/block/cache.h"

#include <stdlib.h>

enum { SPLITS_PER_CARVE = 2 };

struct growth {
    struct request *request;
    struct extent *extent;
    uintptr_t start;
    struct list reused; /* loose ranges that were free */
    struct plan plan;
};

/* Before the plan, so that no donor is taken from inside the placement. */
static ebb_status claim_free_parts(struct growth *growth, struct placement *placement)
{
    uintptr_t end = placement->start + growth->request->span;

    EBB_TRY(ebb_ranges_reserve(&growth->request->pool->heap.ranges, SPLITS_PER_CARVE));
    for (struct range *range = placement->first; range && range->addr < end; range = range->next) {
        if (range->kind != RANGE_FREE)
            continue;
        bool is_first = range == placement->first;
        range = ebb_range_carve(range, placement->start, end);
        list_append(&growth->reused, &range->link);
        if (is_first)
            placement->first = range;
    }
    return EBB_OK;
}

static void return_free_parts(struct growth *growth)
{
    LIST_EACH(struct range, range, &growth->reused, link)
        ebb_range_make_free(range);
}

static int by_falling_donor(const void *left, const void *right)
{
    const struct mapping *a = ((const struct step *)left)->donor;
    const struct mapping *b = ((const struct step *)right)->donor;
    uintptr_t a_addr = a ? a->addr : 0;
    uintptr_t b_addr = b ? b->addr : 0;

    return (a_addr < b_addr) - (a_addr > b_addr);
}

static int by_rising_target(const void *left, const void *right)
{
    const struct step *a = left;
    const struct step *b = right;

    return (a->addr > b->addr) - (a->addr < b->addr);
}

/* Carves from the top down, as a carved range goes on to be the lowest part. */
static ebb_status claim_steps(struct growth *growth)
{
    ebb_pool *pool = growth->request->pool;
    struct step *steps = growth->plan.steps;
    size_t count = growth->plan.count;

    for (size_t i = 0; i < count; i++)
        if (!(steps[i].mapping = ebb_host_alloc(1, sizeof(struct mapping))))
            return ebb_fail_host();
    EBB_TRY(ebb_ranges_reserve(&pool->heap.ranges, (2 * count + 1) * SPLITS_PER_CARVE));
    pool->heap.ranges.promised += SPLITS_PER_CARVE;
    if (!count)
        return EBB_OK;
    for (struct step *step = steps + count; step-- > steps;)
        step->target = ebb_range_carve(step->target, step->addr, step->addr + step->bytes);
    qsort(steps, count, sizeof *steps, by_falling_donor);
    for (struct step *step = steps; step < steps + count && step->donor; step++)
        step->donor_range =
            ebb_range_carve(step->donor_range, step->donor->addr, mapping_end(step->donor));
    qsort(steps, count, sizeof *steps, by_rising_target);
    return EBB_OK;
}

static ebb_status map_step(ebb_pool *pool, struct step *step)
{
    struct mapping *mapping = step->mapping;

    *mapping = (struct mapping){.addr = step->addr, .bytes = step->bytes};
    if (step->donor)
        mapping->chunk = step->donor->chunk;
    else
        EBB_TRY(ebb_chunk_create(pool, step->bytes, step->location, &mapping->chunk));
    ebb_status status = ebb_chunk_map(pool, mapping->chunk, step->addr);
    step->mapped = status == EBB_OK;
    if (step->mapped)
        mapping->chunk->mapping_count++;
    else if (!step->donor)
        (void)ebb_chunk_release(pool, mapping->chunk);
    return status;
}

static ebb_status execute(ebb_pool *pool, const struct plan *plan)
{
    for (size_t i = 0; i < plan->count; i++)
        EBB_TRY(map_step(pool, &plan->steps[i]));
    for (size_t i = 0; i < plan->count;) {
        const struct step *first = &plan->steps[i];
        uintptr_t end = first->addr;

        while (i < plan->count && plan->steps[i].addr == end &&
               plan->steps[i].location == first->location)
            end += plan->steps[i++].bytes;
        EBB_TRY(ebb_chunk_grant_access(pool, first->addr, end - first->addr));
    }
    return EBB_OK;
}

static void install(struct growth *growth, struct step *step)
{
    ebb_extent_set_mapping(growth->extent, step->mapping, step->mapping);
    step->mapping = NULL;
}

/* What was mapped gets a pending unmap, so one that fails too is tried again later. */
static void roll_back(struct growth *growth)
{
    for (size_t i = 0; i < growth->plan.count; i++) {
        struct step *step = &growth->plan.steps[i];

        if (step->donor)
            ebb_range_make_free(step->donor_range);
        if (step->mapped) {
            install(growth, step);
            ebb_range_defer_unmap(step->target);
        } else {
            ebb_range_make_unmapped(step->target);
        }
    }
    return_free_parts(growth);
}

static void commit_step(struct growth *growth, struct step *step)
{
    ebb_pool *pool = growth->request->pool;
    struct fences *fences = &step->target->fences;

    if (step->donor) {
        struct range *old = step->donor_range;
        old->fences =
            ebb_fences_pending_for(&pool->streams, mapping_fences(step->donor, old->fences),
                                   growth->request->donor_stream);
        *fences = old->fences;
        ebb_range_defer_unmap(old);
        pool->blocks.ledger.now.moved_chunks++;
    }
    step->mapping->stamp = fences->seq;
    /* What the block leaves of the chunk goes to its stream, to compete in the same best fit. */
    if (growth->request->stream_index != NO_STREAM)
        ebb_fences_add(fences, growth->request->stream_index, 0);
    ebb_notify_mapping(pool, EBB_EVENT_MAP, growth->extent, step->mapping);
    install(growth, step);
}

static void note_waste(struct space *space, uint16_t own)
{
    const ebb_pool *pool = space->pool;

    space->waste = waste_at_growth(pool->backing.held_bytes, pool->blocks.ledger.now.live_bytes,
                                   space->kind == SPACE_LARGE,
                                   ebb_others_have_free(space, own, 2 * pool->config.chunk_bytes));
}

static void commit(struct growth *growth, struct range *first)
{
    uintptr_t end = growth->start + growth->request->span;
    struct range *below = NULL;
    struct range *above = NULL;
    bool created = false;

    ebb_ledger_note_held(growth->request->pool);
    ebb_alias_note_growth(growth->request, &growth->plan);
    ebb_huge_note_growth(growth->request, &growth->plan);
    for (size_t i = 0; i < growth->plan.count; i++) {
        created |= !growth->plan.steps[i].donor;
        commit_step(growth, &growth->plan.steps[i]);
    }
    if (first->addr < growth->start) {
        below = first;
        first = ebb_range_split(below, growth->start);
    }
    for (struct range *part = first;; part = first->next) {
        if (range_end(part) > end)
            above = ebb_range_split(part, end);
        if (part != first)
            ebb_range_absorb_next(first);
        if (range_end(first) == end)
            break;
    }
    ebb_request_fulfil(growth->request, first);
    if (created)
        note_waste(growth->extent->space, growth->request->stream_index);
    if (below)
        ebb_range_make_free(below);
    if (above)
        ebb_range_make_free(above);
}

/* Called with `lock` held, which it drops for the driver calls. */
static ebb_status back(struct growth *growth, struct range *first)
{
    struct request *request = growth->request;
    ebb_pool *pool = request->pool;

    request->owner->growing_bytes += request->bytes;
    pool_unlock(pool);
    ebb_status status = execute(pool, &growth->plan);
    pool_lock(pool);
    request->owner->growing_bytes -= request->bytes;
    /* Blocks may have been parked meanwhile, and must not count towards a peak. */
    ebb_caches_settle_for_peak(pool);
    pool->heap.ranges.promised -= SPLITS_PER_CARVE;
    if (status == EBB_OK)
        commit(growth, first);
    else
        roll_back(growth);
    return status;
}

static enum attempt grow_into(struct request *request, struct placement placement, size_t budget)
{
    struct growth growth = {
        .request = request, .extent = placement.first->extent, .start = placement.start};

    list_init(&growth.reused);
    ebb_status status = claim_free_parts(&growth, &placement);
    bool starts_unmapped = placement.first->kind == RANGE_UNMAPPED;
    if (status == EBB_OK)
        status = ebb_plan(request, placement, budget, &growth.plan);
    request->to_split = growth.plan.to_split;
    if (status == EBB_OK && growth.plan.fits)
        status = claim_steps(&growth);
    if (status == EBB_OK && growth.plan.fits)
        status = back(&growth, starts_unmapped ? growth.plan.steps[0].target : placement.first);
    else
        return_free_parts(&growth);
    for (size_t i = 0; i < growth.plan.count; i++)
        free(growth.plan.steps[i].mapping);
    free(growth.plan.steps);
    OR_FAIL(request, status);
    if (growth.plan.fits)
        return ATTEMPT_SERVED;
    return growth.plan.to_split ? ATTEMPT_HUGE_IN_THE_WAY : ATTEMPT_NO_ROOM;
}

/* With no budget, so that an alias never adds to held. */
static enum attempt grow_aliased(struct request *request, struct space *space)
{
    struct request whole = *request;

    whole.aliased = true;
    whole.span = round_up(request->span, request->pool->config.chunk_bytes);
    struct placement placement = ebb_placement_unmapped(&whole, space, 0);
    enum attempt outcome = placement.first ? grow_into(&whole, placement, 0) : ATTEMPT_NO_ROOM;
    request->result = whole.result;
    request->failure = whole.failure;
    return outcome;
}

static enum attempt try_growing(struct request *request, struct space *space, size_t budget)
{
    struct placement placement = {0};

    ATTEMPT(ebb_request_admit(request));
    if (space && space->kind == SPACE_LARGE) {
        ATTEMPT(ebb_request_reuse_alias(request, true));
        if (ebb_alias_is_wanted(request))
            ATTEMPT(grow_aliased(request, space));
    }
    ebb_request_pace(request, &budget);
    if (request->address)
        OR_FAIL(request, ebb_placement_at(request, &placement));
    else
        placement = ebb_placement_choose(request, space);
    if (!placement.first)
        return request->address || request->defragmenting ? ATTEMPT_NO_ROOM : ATTEMPT_NO_ADDRESSES;
    if (ebb_huge_is_in_the_way(request, placement.first, placement.start))
        return ATTEMPT_HUGE_IN_THE_WAY;
    return grow_into(request, placement, budget);
}

enum attempt ebb_request_grow(struct request *request, struct space *space)
{
    ebb_pool *pool = request->pool;
    size_t budget;

    if (request->no_growth || request->defragmenting)
        budget = 0;
    else if (request->beyond_budget)
        budget = ebb_chunk_ceiling(pool);
    else
        OR_FAIL(request, ebb_chunk_budget(pool, &budget));
    if (space && !space_is_host(space) && request->span > budget + pool->backing.held_bytes)
        return ATTEMPT_NO_ROOM;
    for (bool reaped = false;; reaped = true) {
        pool_lock(pool);
        enum attempt outcome = try_growing(request, space, budget);
        pool_unlock(pool);
        if (outcome == ATTEMPT_FAILED) {
            ebb_reap_quietly(pool);
            /* Others took the card's memory first: that is a shortage like any other. */
            return request->failure == EBB_ERR_NO_MEMORY ? ATTEMPT_NO_ROOM : ATTEMPT_FAILED;
        }
        if (outcome != ATTEMPT_NO_ADDRESSES)
            return outcome;
        OR_FAIL(request,
                reaped ? ebb_space_reserve(space, request->span + request->alignment - BLOCK_UNIT)
                       : ebb_reap(pool));
    }
}
