/* The pool's limit and its owners': the least of what the user has set and what quotas leave. */
#include "pool/block/cache.h"

#include <ebballoc/caching.h>

static size_t least_held_limit(const ebb_pool *pool)
{
    const struct ledger *ledger = &pool->blocks.ledger;
    size_t limit = pool->backing.users_limit;

    for (size_t i = 0; i < ledger->now.owner_count; i++)
        limit = min_size(limit, quota_held_limit(&ledger->owners[i]->quota));
    return limit;
}

/* Needs slow_lock and `lock`. True if the pool's limit has changed, and held is over it. */
static bool apply_quota(ebb_owner *owner)
{
    ebb_pool *pool = owner->pool;
    size_t before = pool->backing.limit_bytes;

    ebb_caches_clear(pool);
    owner->limit_bytes = min_size(owner->users_limit, quota_live_limit(&owner->quota));
    pool->backing.limit_bytes = least_held_limit(pool);
    return pool->backing.limit_bytes != before &&
           pool->backing.held_bytes > pool->backing.limit_bytes;
}

/* Needs `lock`. Whether no other owner has a block that is awake. */
static bool is_alone(const ebb_owner *owner)
{
    const struct ledger *ledger = &owner->pool->blocks.ledger;

    ebb_caches_drain(owner->pool);
    for (size_t i = 0; i < ledger->now.owner_count; i++)
        if (ledger->owners[i] != owner && owner_awake_bytes(ledger->owners[i]))
            return false;
    return true;
}

ebb_status ebb_pool_set_limit(ebb_pool *pool, size_t bytes)
{
    EBB_REQUIRE_POOL(pool);
    if (bytes == 0)
        return ebb_fail(EBB_ERR_INVALID,
                        "a limit of 0 bytes leaves no room; EBB_NO_LIMIT lifts it");
    pool_lock_both(pool);
    pool->backing.users_limit = bytes;
    pool->backing.limit_bytes = least_held_limit(pool);
    bool over = pool->backing.held_bytes > bytes;
    pool_unlock_both(pool);
    return over ? ebb_pool_trim(pool) : EBB_OK;
}

ebb_status ebb_owner_set_quota(ebb_owner *owner, size_t bytes, bool bounds_held)
{
    EBB_REQUIRE(owner);
    ebb_pool *pool = owner->pool;
    EBB_REQUIRE_POOL(pool);
    pool_lock_both(pool);
    owner->quota.is_set = bytes != EBB_NO_LIMIT;
    owner->quota.bytes = bytes;
    owner->quota.bounds_held = bounds_held && owner->quota.is_set && is_alone(owner);
    bool over = apply_quota(owner);
    pool_unlock_both(pool);
    ebb_status status = over ? ebb_pool_trim(pool) : EBB_OK;
    return status == EBB_ERR_TIMEOUT ? EBB_OK : status; /* the pool's thread finishes the work */
}

void ebb_quota_count_foreign(ebb_owner *owner, const void *base, ptrdiff_t change)
{
    ebb_pool *pool = owner->pool;
    struct quota *quota = &owner->quota;

    pool_lock(pool);
    bool is_inside = ebb_index_extent(&pool->heap.index, (uintptr_t)base) != NULL;
    *(is_inside ? &quota->inside_bytes : &quota->outside_bytes) += (size_t)change;
    bool is_set = quota->is_set;
    pool_unlock(pool);
    if (!is_set)
        return;
    pool_lock_both(pool);
    bool over = apply_quota(owner);
    pool_unlock_both(pool);
    if (over)
        (void)ebb_pool_trim(pool); /* the pool's thread finishes what this cannot */
}

/* The pool's limit binds every owner, so a quota has it only until another needs the room. */
static bool give_way(ebb_owner *owner, const ebb_owner *asker)
{
    if (!owner->quota.bounds_held || (owner == asker && is_alone(owner)))
        return false;
    owner->quota.bounds_held = false;
    apply_quota(owner);
    return true;
}

bool ebb_quotas_give_way(ebb_pool *pool, const ebb_owner *asker)
{
    const struct ledger *ledger = &pool->blocks.ledger;
    bool gave_way = false;

    pool_lock_both(pool);
    for (size_t i = 0; i < ledger->now.owner_count; i++)
        gave_way |= give_way(ledger->owners[i], asker);
    pool_unlock_both(pool);
    return gave_way;
}

/* Needs `lock`. */
static bool fits_beside_held(const ebb_owner *owner, size_t bytes)
{
    return !owner->quota.bounds_held ||
           bytes <= sub_or_zero(quota_held_limit(&owner->quota), owner->pool->backing.held_bytes);
}

bool ebb_quota_make_room(ebb_owner *owner, size_t bytes, bool may_trim)
{
    ebb_pool *pool = owner->pool;

    pool_lock(pool);
    ebb_caches_drain(pool);
    bool fits = bytes <= sub_or_zero(quota_live_limit(&owner->quota), owner_awake_bytes(owner));
    bool is_crowded = fits && !fits_beside_held(owner, bytes);
    pool_unlock(pool);

    if (is_crowded) {
        /* What a trim fails to give back shows in held. */
        if (may_trim)
            (void)ebb_pool_trim(pool);
        pool_lock_both(pool);
        fits = fits_beside_held(owner, bytes) || give_way(owner, owner);
        pool_unlock_both(pool);
    }
    return fits;
}

/* Needs `lock`. */
static ebb_bound find_bound(const ebb_owner *owner, size_t bytes, size_t card_free, size_t *limit)
{
    const struct backing *backing = &owner->pool->backing;

    if (bytes > sub_or_zero(owner->limit_bytes, owner_awake_bytes(owner))) {
        bool by_quota = owner->limit_bytes < owner->users_limit;

        *limit = by_quota ? owner->quota.bytes : owner->limit_bytes;
        return by_quota ? EBB_BOUND_QUOTA : EBB_BOUND_OWNER;
    }
    if (sub_or_zero(backing->limit_bytes, backing->held_bytes) <= card_free) {
        bool by_quota = backing->limit_bytes < backing->users_limit &&
                        backing->limit_bytes == quota_held_limit(&owner->quota);

        *limit = by_quota ? owner->quota.bytes : backing->limit_bytes;
        return by_quota ? EBB_BOUND_QUOTA : EBB_BOUND_POOL;
    }
    *limit = owner->pool->device.total_bytes;
    return EBB_BOUND_CARD;
}

ebb_status ebb_owner_find_bound(ebb_owner *owner, size_t bytes, size_t card_free_bytes,
                                ebb_bound *out, size_t *out_limit)
{
    EBB_REQUIRE(owner);
    EBB_REQUIRE(out);
    EBB_REQUIRE(out_limit);
    ebb_pool *pool = owner->pool;
    EBB_REQUIRE_POOL(pool);
    pool_lock(pool);
    ebb_caches_drain(pool);
    *out = find_bound(owner, bytes, card_free_bytes, out_limit);
    pool_unlock(pool);
    return EBB_OK;
}
