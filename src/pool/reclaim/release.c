/* Gives memory back to the driver: on request, and after it has idled. */
#include "pool/backing/staging.h"
#include "pool/block/cache.h"

#include <stdlib.h>
#include <string.h>

/* An alias will use it again. A graph may still use what was withheld, and so may a clearing. */
static bool is_needed(const struct range *old)
{
    const struct mapping *mapping = range_first_mapping(old);

    return mapping->alias_count ||
           (mapping_withholds(mapping) && scope_keeps_backed(old->extent->space->scope)) ||
           (mapping->exposed && mapping->chunk->shared->clearing);
}

static bool has_passed(const ebb_pool *pool, const struct range *old)
{
    struct fences pending = ebb_fences_pending(&pool->streams, old->fences);

    return fences_are_empty(&pending);
}

size_t ebb_unmaps_collect(ebb_pool *pool, struct range **batch, size_t capacity)
{
    size_t count = 0;

    LIST_EACH(struct range, old, &pool->heap.pending_unmaps, link) {
        if (has_passed(pool, old) && !is_needed(old))
            batch[count++] = old;
        if (count == capacity)
            break;
    }
    return count;
}

void ebb_unmap_finish(ebb_pool *pool, struct range *old)
{
    struct mapping *mapping = range_first_mapping(old);

    if (mapping->exposed)
        ebb_shared_unmapped(pool, mapping);
    if (mapping->displaced)
        ebb_withhold_forget(old->extent, &mapping->displaced);
    ebb_extent_set_mapping(old->extent, mapping, NULL);
    free(mapping);
    ebb_range_loosen(old);
    ebb_range_make_unmapped(old);
}

static ebb_status unmap(ebb_pool *pool, struct range *old)
{
    struct mapping *mapping = range_first_mapping(old);
    struct chunk *chunk = mapping->chunk;

    pool_lock(pool);
    ebb_notify_mapping(pool, EBB_EVENT_UNMAP, old->extent, mapping);
    pool_unlock(pool);
    if (!mapping->is_unmapped)
        EBB_TRY(ebb_chunk_unmap(pool, old->addr, old->bytes));
    pool_lock(pool);
    uint64_t idle_since = mapping->idle_since;
    ebb_unmap_finish(pool, old);
    pool_unlock(pool);
    return --chunk->mapping_count ? EBB_OK : ebb_chunk_retire(pool, chunk, idle_since);
}

/* With `gives_way` it stops as soon as another thread waits for slow_lock. */
static ebb_status reap_batch(ebb_pool *pool, bool gives_way, size_t *done)
{
    struct range *batch[REAP_BATCH];

    *done = 0;
    if (pool->config.source.acquire)
        return EBB_OK;
    while (!list_is_empty(&pool->backing.unreleased)) {
        struct chunk *chunk = LIST_ITEM(pool->backing.unreleased.next, struct chunk, link);
        list_remove(&chunk->link);
        EBB_TRY(ebb_chunk_release(pool, chunk));
    }
    pool_lock(pool);
    size_t count = ebb_unmaps_collect(pool, batch, REAP_BATCH);
    pool_unlock(pool);
    while (*done < count && !(*done && gives_way && pool_slow_lock_is_awaited(pool)))
        EBB_TRY(unmap(pool, batch[(*done)++]));
    return EBB_OK;
}

ebb_status ebb_reap(ebb_pool *pool)
{
    for (size_t done = REAP_BATCH; done == REAP_BATCH;)
        EBB_TRY(reap_batch(pool, false, &done));
    return EBB_OK;
}

void ebb_reap_quietly(ebb_pool *pool)
{
    char cause[EBB_MESSAGE_BYTES];

    ebb_save_error(cause);
    if (ebb_reap(pool) != EBB_OK)
        ebb_restore_error(cause);
}

/*
 * Oldest first, and no more than are pending now, as misses keep adding some. Nobody waits for the
 * background's unmaps, so there a turn ends early.
 */
static ebb_status reap_in_turns(ebb_pool *pool, bool in_background)
{
    size_t left = 0;
    size_t done;

    pool_lock(pool);
    LIST_EACH(struct range, old, &pool->heap.pending_unmaps, link)
        left++;
    pool_unlock(pool);
    do {
        pool_lock_slow(pool);
        ebb_status status = reap_batch(pool, in_background, &done);
        pool_unlock_slow(pool);
        EBB_TRY(status);
        left = sub_or_zero(left, done);
    } while (done && left);
    return EBB_OK;
}

ebb_status ebb_release_idle(ebb_pool *pool, struct idle_rule rule)
{
    pool_lock_slow(pool);
    ebb_status status = ebb_retire_idle(pool, rule);
    pool_unlock_slow(pool);
    return status == EBB_OK ? reap_in_turns(pool, rule.by_age) : status;
}

struct backlog {
    bool waiting;  /* on events */
    bool stranded; /* on a stream that was capturing at the free */
};

/* Unmaps from after `seq` are other threads' business. */
static struct backlog unmap_backlog(ebb_pool *pool, uint64_t seq)
{
    struct backlog backlog = {0};

    pool_lock(pool);
    LIST_EACH(struct range, old, &pool->heap.pending_unmaps, link) {
        if (old->fences.seq > seq || is_needed(old) || has_passed(pool, old))
            continue;
        if (ebb_fences_will_pass(&pool->streams, old->fences))
            backlog.waiting = true;
        else
            backlog.stranded = true;
    }
    pool_unlock(pool);
    return backlog;
}

static ebb_status drain_unmaps(ebb_pool *pool, struct wait wait, bool may_settle)
{
    uint64_t seq = pool->streams.seq;

    for (;;) {
        EBB_TRY(ebb_streams_poll(&pool->streams, (struct poll){.patient = true}));
        struct backlog backlog = unmap_backlog(pool, seq);
        EBB_TRY(reap_in_turns(pool, false));
        if (backlog.waiting) {
            EBB_TRY(ebb_pool_pause(pool, &wait));
        } else if (backlog.stranded && may_settle) {
            EBB_TRY(ebb_streams_settle(&pool->streams, false));
            may_settle = false;
        } else {
            return EBB_OK;
        }
    }
}

ebb_status ebb_drain_unmaps(ebb_pool *pool)
{
    return drain_unmaps(pool, pool_wait(pool), true);
}

ebb_status ebb_await_unmaps(ebb_pool *pool, uint64_t timeout_ns)
{
    struct wait wait = pool_wait(pool);

    wait.timeout_ns = min_size(wait.timeout_ns, timeout_ns);
    ebb_status status = drain_unmaps(pool, wait, false);
    return status == EBB_ERR_TIMEOUT ? EBB_OK : status;
}

/* Brings freed memory out of the caches and out of the graphs that are gone. */
static void gather_freed(ebb_pool *pool, bool thoroughly)
{
    uint64_t now = pool->device.driver->now_ns();

    pool_lock(pool);
    ebb_captures_sweep(pool, false);
    if (thoroughly)
        ebb_caches_drain(pool);
    else
        ebb_caches_sweep(pool);
    ebb_aliases_end(pool, false);
    ebb_demand_advance(&pool->blocks.ledger.demand, pool->blocks.ledger.now.live_bytes, now);
    pool_unlock(pool);
}

static ebb_status tidy(ebb_pool *pool, bool thoroughly)
{
    ebb_streams_sweep(pool, thoroughly);
    pool_lock_slow(pool);
    ebb_status status = ebb_scopes_sweep(pool, thoroughly);
    pool_unlock_slow(pool);
    return status;
}

static ebb_status release_and_wait(ebb_pool *pool, struct idle_rule rule)
{
    EBB_TRY(ebb_stagings_retry(pool));
    EBB_TRY(ebb_shared_settle(pool));
    gather_freed(pool, true);
    size_t retired = 0;
    rule.retired_bytes = &retired;
    EBB_TRY(ebb_release_idle(pool, rule));
    EBB_TRY(ebb_drain_unmaps(pool));
    if (!rule.scope_id) {
        pool_lock(pool);
        ebb_huge_note_trim(pool, retired);
        ebb_demand_forget_above(&pool->blocks.ledger.demand, pool->blocks.ledger.now.live_bytes);
        pool_unlock(pool);
    }
    EBB_TRY(ebb_reserve_release(pool, false));
    return tidy(pool, true);
}

ebb_status ebb_await_ending_graphs(ebb_pool *pool, enum graph_waiter waiter)
{
    struct wait wait = pool_wait(pool);
    uint64_t began = pool_now(pool);

    for (uint64_t waited = 0;; waited = pool_now(pool) - began) {
        pool_lock(pool);
        ebb_captures_sweep(pool, false);
        uint64_t grace = ebb_captures_grace(pool, waiter, waited);
        pool_unlock(pool);
        if (waited >= grace)
            return EBB_OK;
        ebb_status status = ebb_wait_pause(&wait, "a graph to end");
        if (status != EBB_OK)
            return status == EBB_ERR_TIMEOUT ? EBB_OK : status;
    }
}

static ebb_status trim(ebb_pool *pool, struct idle_rule rule)
{
    struct driver_guard guard;

    if (ebb_streams_driver_gone(&pool->streams))
        return EBB_OK;
    EBB_TRY(ebb_await_ending_graphs(pool, GRAPH_WAITER_TRIM));
    EBB_TRY(pool_enter_driver(pool, &guard));
    ebb_status status = release_and_wait(pool, rule);
    ebb_driver_leave(&guard);
    ebb_source_reap(pool);
    return status;
}

ebb_status ebb_pool_trim(ebb_pool *pool)
{
    EBB_REQUIRE_POOL(pool);
    return trim(pool, (struct idle_rule){0});
}

ebb_status ebb_pool_trim_scope(ebb_pool *pool, uint64_t scope_id)
{
    EBB_REQUIRE_POOL(pool);
    if (scope_id == 0)
        return ebb_fail(EBB_ERR_INVALID, "0 is the id of no scope; ebb_pool_trim trims them all");
    return trim(pool, (struct idle_rule){.scope_id = scope_id});
}

static ebb_status maintain(ebb_pool *pool)
{
    EBB_TRY(ebb_stagings_retry(pool));
    gather_freed(pool, false);
    EBB_TRY(ebb_streams_poll(&pool->streams, (struct poll){0}));
    EBB_TRY(ebb_remains_clear(pool));
    if (pool->config.release_delay_ns == EBB_NEVER || pool->config.source.acquire)
        EBB_TRY(reap_in_turns(pool, true));
    else
        EBB_TRY(ebb_release_idle(pool, (struct idle_rule){.ready_only = true, .by_age = true}));
    EBB_TRY(ebb_reserve_release(pool, true));
    return tidy(pool, false);
}

ebb_status ebb_pool_maintain(ebb_pool *pool)
{
    struct driver_guard guard;

    EBB_REQUIRE_POOL(pool);
    EBB_TRY(pool_enter_driver(pool, &guard));
    ebb_status status = maintain(pool);
    ebb_driver_leave(&guard);

    struct extension *extension = pool->extension;
    if (extension && pool->config.flags & EBB_POOL_NO_THREAD)
        extension->maintain(extension);
    return status;
}
