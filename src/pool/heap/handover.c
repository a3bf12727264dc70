/* Passes free memory from one stream to another. */
#include "pool/pool.h"

/* A stream that is behind gets only what it asks for of another's, as it may stay behind. */
static struct fences pending_for(const ebb_pool *pool, struct fences fences, uint16_t taker)
{
    return ebb_fences_pending_for(&pool->streams, fences,
                                  fences.exempt == CONTEXT_STREAM ? taker : NO_STREAM);
}

static bool is_done(const ebb_pool *pool, struct fences fences, uint16_t taker)
{
    fences = pending_for(pool, fences, taker);
    return fences_are_only(&fences, taker);
}

/* Loosens the runs of whole mappings that are done, out of a range that as a whole is not. */
static void pick_done_mappings(struct range *range, uint16_t taker, struct list *picked)
{
    ebb_pool *pool = range->extent->space->pool;

    for (uintptr_t top = range_end(range); range->kind == RANGE_FREE && top > range->addr;) {
        uintptr_t bottom = top;
        uint64_t seq = 0;
        const struct mapping *mapping = NULL;

        while (bottom > range->addr) {
            mapping = extent_mapping(range->extent, bottom - 1);
            if (!is_done(pool, mapping_fences(mapping, range->fences), taker))
                break;
            seq = max_size(seq, mapping_fences(mapping, range->fences).seq);
            bottom = max_size(mapping->addr, range->addr);
        }
        if (bottom < top) {
            if (ebb_ranges_reserve(&pool->heap.ranges, 2) != EBB_OK)
                return;
            struct range *part = ebb_range_carve(range, bottom, top);
            part->fences.seq = seq;
            list_append(picked, &part->link);
        }
        top = bottom == top ? mapping->addr : bottom;
    }
}

static void pick(struct space *space, struct bins *bins, uint16_t taker, struct list *picked)
{
    ebb_pool *pool = space->pool;
    struct list partly;

    list_init(&partly);
    for (struct range *range = ebb_bins_first(bins, 0), *next; range; range = next) {
        next = ebb_bins_next(bins, range);
        if (range->fences.seq == FREED_IN_CAPTURE)
            continue;
        bool done = is_done(pool, range->fences, taker);
        if (done || range->bytes > pool->config.chunk_bytes) {
            ebb_range_loosen(range);
            list_append(done ? picked : &partly, &range->link);
        }
    }
    /* Carving files ranges in the same bins, so it cannot happen in the loop above. */
    LIST_EACH(struct range, range, &partly, link) {
        ebb_range_file_free(range);
        if (!space->whole_only)
            pick_done_mappings(range, taker, picked);
    }
}

static bool borders_on(const struct range *range, uint16_t taker)
{
    return (range->prev && range->prev->kind == RANGE_FREE && range->prev->bin_set == taker) ||
           (range->next && range->next->kind == RANGE_FREE && range->next->bin_set == taker);
}

static void hand_over(struct space *space, struct list *picked, uint16_t taker)
{
    LIST_EACH(struct range, range, picked, link) {
        struct fences others = range->fences;
        bool was_its_own = taker != NO_STREAM && ebb_fences_remove(&others, taker);
        range->fences = pending_for(space->pool, range->fences, taker);
        if (taker != NO_STREAM && (was_its_own || borders_on(range, taker)))
            ebb_fences_add(&range->fences, taker, 0);
        ebb_range_make_free(range);
    }
}

bool ebb_others_have_free(struct space *space, uint16_t own, size_t bytes)
{
    for (size_t other = BINS_READY; space_next_bin_set(space, &other);)
        if (other != own && ebb_bins_fit(space_bins(space, other), bytes, 1))
            return true;
    return false;
}

void ebb_harvest(struct space *space, uint16_t taker)
{
    struct list picked;

    list_init(&picked);
    for (size_t other = BINS_READY; space_next_bin_set(space, &other);)
        if (other != taker)
            pick(space, space_bins(space, other), taker, &picked);
    hand_over(space, &picked, taker);
}

void ebb_harvest_mixed(struct space *space, uint16_t taker)
{
    struct list picked;

    list_init(&picked);
    pick(space, &space->mixed, taker, &picked);
    hand_over(space, &picked, taker);
}

bool ebb_harvest_fit(struct space *space, uint16_t taker, size_t bytes)
{
    ebb_pool *pool = space->pool;

    if (!pool->streams.fences_all || space->whole_only ||
        ebb_ranges_reserve(&pool->heap.ranges, 2) != EBB_OK)
        return false;
    for (size_t other = BINS_READY; space_next_bin_set(space, &other);) {
        struct range *range = ebb_bins_fit(space_bins(space, other), bytes, 1);

        if (!range || other == taker || range->fences.seq == FREED_IN_CAPTURE)
            continue;
        struct fences pending = ebb_fences_pending_for(&pool->streams, range->fences, taker);
        if (fences_are_only(&pending, taker)) {
            range = ebb_range_carve(range, range->addr, range->addr + bytes);
            range->fences = pending;
            ebb_range_file_free(range);
            return true;
        }
    }
    return false;
}

/*
 * The range's fences if they are pending on `giver`; else none. With a `seq` it is for a wait
 * between streams that covers so much. That cannot stand for the all-stream fence: waiting for
 * every stream would deadlock beside a kernel that spins.
 */
static struct fences fences_pending_on(const struct range *range, const struct stream *giver,
                                       uint64_t seq)
{
    const ebb_pool *pool = range->extent->space->pool;
    struct fences fences = ebb_fences_pending(&pool->streams, range->fences);
    struct fences without = fences;

    bool covered =
        seq == NO_SEQ ? fences.seq != FREED_IN_CAPTURE : fences.seq <= seq && !fences.exempt;
    if (covered && ebb_fences_remove(&without, giver->index))
        return fences;
    return (struct fences){0};
}

static bool is_of_use(const struct space *space, const ebb_scope *user)
{
    const ebb_scope *scope = space->scope;

    if (scope == user)
        return !scope->asleep;
    return scope_yields_chunks(scope) && !((scope->flags ^ user->flags) & EBB_SCOPE_HOST);
}

/* Counts the giver's free bytes, and moves their ranges to `taken` unless that is NULL. */
static size_t find_pending(ebb_pool *pool, const struct stream *giver, uint64_t seq,
                           const ebb_scope *user, struct list *taken)
{
    size_t bytes = 0;

    EACH_SPACE(space, pool) {
        struct bins *bin_sets[] = {space_bins(space, giver->index), &space->mixed};

        for (size_t i = 0; i < COUNT_OF(bin_sets) && is_of_use(space, user); i++) {
            for (struct range *range = bin_sets[i] ? ebb_bins_first(bin_sets[i], 0) : NULL, *next;
                 range; range = next) {
                struct fences fences = fences_pending_on(range, giver, seq);

                next = ebb_bins_next(bin_sets[i], range);
                if (fences_are_empty(&fences))
                    continue;
                bytes += range->bytes;
                if (taken) {
                    ebb_range_loosen(range);
                    range->fences = fences;
                    list_append(taken, &range->link);
                }
            }
        }
    }
    return bytes;
}

size_t ebb_pending_bytes(ebb_pool *pool, const struct stream *stream, const ebb_scope *user)
{
    return find_pending(pool, stream, NO_SEQ, user, NULL);
}

ebb_status ebb_wait_and_take(ebb_pool *pool, const struct stream_call *call, struct stream *other,
                             const ebb_scope *user, bool *has_taken)
{
    struct fences behind_wait = {0};
    struct list taken;
    uint64_t covered;

    pool_lock(pool);
    *has_taken = find_pending(pool, other, FREED_IN_CAPTURE - 1, user, NULL) > 0;
    pool_unlock(pool);
    if (!*has_taken)
        return EBB_OK;
    EBB_TRY(ebb_stream_wait_for(&pool->streams, call, other, &covered));
    /* A fence behind the wait stands for the other stream's too. */
    EBB_TRY(ebb_fence(&pool->streams, call, &behind_wait));

    list_init(&taken);
    pool_lock(pool);
    pool->heap.stream_waits++;
    find_pending(pool, other, covered, user, &taken);
    LIST_EACH(struct range, range, &taken, link) {
        ebb_fences_remove(&range->fences, other->index);
        ebb_fences_join(&range->fences, &behind_wait);
        ebb_range_stamp(range);
        ebb_range_make_free(range);
    }
    pool_unlock(pool);
    return EBB_OK;
}
