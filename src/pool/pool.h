/*
 * The pool, which is made of the layers in the folders beside this file. docs/design.md has their
 * order and the reasons.
 *
 * Locks, in the order in which they are taken; see base/lock.h:
 *   watch.c's           the process's watched streams
 *   turnstile           only on the way to slow_lock
 *   slow_lock           one thread at a time changes mappings and reservations, and may call the
 *                       driver while it holds this
 *   streams.lock
 *   stream->event_lock
 *   lock                all bookkeeping; never held across a driver call or a wait
 *   stream->lock        a stream's sequence numbers, cache and subheap
 * Mappings, extents, spaces and held change only under both slow_lock and lock, so either is
 * enough to read them.
 */
#ifndef EBB_POOL_POOL_H
#define EBB_POOL_POOL_H

#include "base/background.h"
#include "base/host.h"
#include "pool/policy/recent_moves.h"
#include "pool/reclaim/reclaim.h"
#include "pool/serve/serve.h"
#include "pool/tuning.h"

/* What a layer above keeps for a pool. The pool calls it with no lock held. */
struct extension {
    void (*maintain)(struct extension *self);    /* only in a pool with no thread */
    ebb_status (*empty)(struct extension *self); /* just before every block is ended */
    void (*close)(struct extension *self);
};

/* It never changes once the pool is open. */
struct pool_config {
    uint64_t flags;
    uint64_t release_delay_ns;
    uint64_t wait_timeout_ns;
    size_t spill_bytes;
    size_t chunk_bytes;
    ebb_source source;
};

struct policy {
    struct recent_moves recent_moves;
    struct huge_chunks huge;
};

struct ebb_pool {
    struct device device;
    struct pool_config config;
    uint64_t serial; /* no other pool has had it, though one had the address */
    atomic_bool forked;
    struct stream_table streams;

    struct lock lock;
    struct backing backing;
    struct heap heap;
    struct blocks blocks;
    struct policy policy;
    struct serve serve;

    struct background worker;
    _Atomic(struct extension *) extension;
    struct neighbours *neighbours; /* see reclaim/spare.h; NULL if it has the card to itself */
    struct list process_link;
};

static inline void pool_lock_slow(ebb_pool *pool)
{
    lock_take(&pool->backing.turnstile, LOCK_TURNSTILE);
    lock_take(&pool->backing.slow_lock, LOCK_MAPPINGS);
    lock_drop(&pool->backing.turnstile, LOCK_TURNSTILE);
}

/* For the holder of slow_lock. */
static inline bool pool_slow_lock_is_awaited(ebb_pool *pool)
{
    if (!lock_try(&pool->backing.turnstile, LOCK_TURNSTILE))
        return true;
    lock_drop(&pool->backing.turnstile, LOCK_TURNSTILE);
    return false;
}

static inline void pool_unlock_slow(ebb_pool *pool)
{
    lock_drop(&pool->backing.slow_lock, LOCK_MAPPINGS);
}

static inline void pool_lock(ebb_pool *pool)
{
    lock_take(&pool->lock, LOCK_POOL);
}

static inline void pool_unlock(ebb_pool *pool)
{
    if (pool->backing.after_unlock)
        ebb_unlock_and_follow_up(pool);
    else
        lock_drop(&pool->lock, LOCK_POOL);
}

/* No miss has then claimed a part of any chunk, and no release has picked one. */
static inline void pool_lock_both(ebb_pool *pool)
{
    pool_lock_slow(pool);
    pool_lock(pool);
}

static inline void pool_unlock_both(ebb_pool *pool)
{
    pool_unlock(pool);
    pool_unlock_slow(pool);
}

/* The first line of every public function. In a forked child not even the locks are sound. */
#define EBB_REQUIRE_POOL(pool)                                                                     \
    do {                                                                                           \
        EBB_REQUIRE(pool);                                                                         \
        if (atomic_load_explicit(&(pool)->forked, memory_order_relaxed))                           \
            return ebb_fail(EBB_ERR_FORKED, "%s: a forked child cannot use its parent's pool",     \
                            __func__);                                                             \
    } while (0)

#define EACH_SPACE(item, pool) LIST_EACH(struct space, item, &(pool)->heap.spaces, link)

#define EACH_DONOR_SPACE(item, pool)                                                               \
    LIST_EACH(struct space, item, &(pool)->heap.donor_spaces, donor_link)

#define EACH_RANGE_OF(item, extent, mapping)                                                       \
    for (struct range *item =                                                                      \
             ebb_index_range(&(extent)->space->pool->heap.index, extent, (mapping)->addr);         \
         item && item->addr < mapping_end(mapping); item = item->next)

/* Needs slow_lock. */
static inline size_t pool_spill_left(const ebb_pool *pool)
{
    size_t used = pool->backing.host_bytes - pool->backing.reserve_bytes;

    return sub_or_zero(pool->config.spill_bytes, used);
}

static inline ebb_status pool_enter_driver(ebb_pool *pool, struct driver_guard *guard)
{
    return ebb_driver_enter(pool->device.driver, pool->device.context, guard);
}

static inline uint64_t pool_now(const ebb_pool *pool)
{
    return pool->device.driver->now_ns();
}

static inline struct wait pool_wait(const ebb_pool *pool)
{
    const struct driver *driver = pool->device.driver;

    return (struct wait){.now_ns = driver->now_ns,
                         .sleep_ns = driver->sleep_ns,
                         .timeout_ns = pool->config.wait_timeout_ns};
}

/* For calls that give something back: a driver that has shut down has taken it already. */
static inline ebb_status ebb_undo_status(const struct driver *driver, cu_result result,
                                         const char *call)
{
    return result == CU_ERR_DEINITIALIZED ? EBB_OK : ebb_driver_status(driver, result, call);
}

/* Destructors run at exit, after the driver has taken everything back. */
static inline ebb_status forgive_exit(ebb_pool *pool, ebb_status status)
{
    return status == EBB_ERR_DRIVER && ebb_streams_driver_gone(&pool->streams) ? EBB_OK : status;
}

/* Only these pay for ebb_free_deferred: their blocks keep their streams in the table. */
static inline bool owner_may_defer(const ebb_owner *owner)
{
    return owner->caching || owner->pool->config.source.acquire;
}

/* ---- pool.c ---- */

/* `options` has every default filled in. */
ebb_status ebb_pool_open(const struct driver *driver, int device, const ebb_pool_options *options,
                         ebb_pool **out);

/* Gives all memory back. Only after it has succeeded may ebb_pool_close follow. */
ebb_status ebb_pool_empty(ebb_pool *pool);
void ebb_pool_close(ebb_pool *pool);

/* ---- worker.c ---- */

ebb_status ebb_worker_start(ebb_pool *pool);
void ebb_worker_stop(ebb_pool *pool);

/* ---- inspect.c ---- */

ebb_status ebb_pool_lookup(ebb_pool *pool, const void *ptr, ebb_block_info *out);

#endif
