/*
 * Owners, statistics and measures. Allocation keeps one set of running peaks, which is folded
 * into every open measure when one begins or is read. So measures cost an allocation nothing.
 */
#include "pool/block/cache.h"

#include <stdlib.h>
#include <string.h>

ebb_status ebb_check_name(const char *name, const char *what)
{
    size_t length = strnlen(name, EBB_MAX_NAME + 1);

    if (length == 0 || length > EBB_MAX_NAME)
        return ebb_fail(EBB_ERR_INVALID, "the %s \"%.64s\" has to be 1 to %d bytes long", what,
                        name, EBB_MAX_NAME);
    return EBB_OK;
}

static ebb_status find_or_add_owner(ebb_pool *pool, const char *name, ebb_owner **out)
{
    struct ledger *ledger = &pool->blocks.ledger;

    for (size_t i = 0; i < ledger->now.owner_count; i++) {
        if (strcmp(ledger->owners[i]->name, name) == 0) {
            *out = ledger->owners[i];
            return EBB_OK;
        }
    }
    if (ledger->now.owner_count == EBB_MAX_OWNERS)
        return ebb_fail(EBB_ERR_INVALID, "cannot add the owner \"%s\": a pool has at most %d", name,
                        EBB_MAX_OWNERS);
    ebb_owner *owner = ebb_host_alloc(1, sizeof *owner);
    if (!owner)
        return ebb_fail_host();
    owner->pool = pool;
    memcpy(owner->name, name, strlen(name) + 1);
    owner->index = (uint8_t)ledger->now.owner_count++;
    owner->limit_bytes = owner->users_limit = EBB_NO_LIMIT;
    *out = ledger->owners[owner->index] = owner;
    return EBB_OK;
}

ebb_status ebb_pool_owner(ebb_pool *pool, const char *name, ebb_owner **out)
{
    EBB_REQUIRE(out);
    *out = NULL;
    EBB_REQUIRE_POOL(pool);
    EBB_REQUIRE(name);
    EBB_TRY(ebb_check_name(name, "owner's name"));
    pool_lock(pool);
    ebb_status status = find_or_add_owner(pool, name, out);
    pool_unlock(pool);
    return status;
}

ebb_status ebb_owner_set_limit(ebb_owner *owner, size_t bytes)
{
    EBB_REQUIRE(owner);
    EBB_REQUIRE_POOL(owner->pool);
    pool_lock(owner->pool);
    ebb_caches_clear(owner->pool);
    owner->users_limit = bytes;
    owner->limit_bytes = min_size(bytes, quota_live_limit(&owner->quota));
    pool_unlock(owner->pool);
    return EBB_OK;
}

ebb_status ebb_ledger_init(ebb_pool *pool)
{
    pool->blocks.ledger.lifetime.pool = pool;
    list_append(&pool->blocks.ledger.measures, &pool->blocks.ledger.lifetime.link);
    return find_or_add_owner(pool, "default", &pool->blocks.default_owner);
}

void ebb_ledger_destroy(ebb_pool *pool)
{
    struct ledger *ledger = &pool->blocks.ledger;

    LIST_EACH(ebb_measure, measure, &ledger->measures, link)
        if (measure != &ledger->lifetime)
            free(measure);
    for (size_t i = 0; i < ledger->now.owner_count; i++)
        free(ledger->owners[i]);
}

static bool is_within_limit(const ebb_owner *owner, size_t bytes)
{
    return owner_awake_bytes(owner) + owner->growing_bytes + bytes <= owner->limit_bytes;
}

bool ebb_ledger_admits(ebb_pool *pool, const ebb_owner *owner, size_t bytes)
{
    const struct ledger *ledger = &pool->blocks.ledger;

    if (!is_within_limit(owner, bytes))
        ebb_caches_settle(pool);
    else if (ledger->now.live_bytes + bytes > ledger->running.need_bytes ||
             owner->live_bytes + bytes > ledger->running.owner_need[owner->index])
        ebb_caches_settle_for_peak(pool);
    return is_within_limit(owner, bytes);
}

static void note_need(struct ledger *ledger)
{
    ledger->running.need_bytes = ledger->now.live_bytes;
    for (size_t i = 0; i < ledger->now.owner_count; i++)
        ledger->running.owner_share[i] = ledger->owners[i]->live_bytes;
}

void ebb_ledger_add(ebb_pool *pool, ebb_owner *owner, size_t bytes)
{
    struct ledger *ledger = &pool->blocks.ledger;
    size_t *owner_need = &ledger->running.owner_need[owner->index];

    ledger->now.live_bytes += bytes;
    owner->live_bytes += bytes;
    ledger->recent_need = max_size(ledger->recent_need, ledger->now.live_bytes);
    demand_note_rise(&ledger->demand, ledger->now.live_bytes);
    *owner_need = max_size(*owner_need, owner->live_bytes);
    if (ledger->now.live_bytes > ledger->running.need_bytes)
        note_need(ledger);
}

void ebb_ledger_subtract(ebb_pool *pool, ebb_owner *owner, size_t bytes)
{
    struct ledger *ledger = &pool->blocks.ledger;

    ledger->now.live_bytes -= bytes;
    owner->live_bytes -= bytes;
    demand_note_fall(&ledger->demand, ledger->now.live_bytes);
}

void ebb_ledger_charge(ebb_pool *pool, const struct range *block)
{
    struct ledger *ledger = &pool->blocks.ledger;
    ebb_owner *owner = ledger->owners[block->owner];

    ledger->now.allocations++;
    ledger->now.live_blocks++;
    owner->live_blocks++;
    ebb_ledger_add(pool, owner, block->requested);
}

void ebb_ledger_count_asleep(ebb_pool *pool, const struct range *block, bool asleep)
{
    size_t *bytes = &pool->blocks.ledger.owners[block->owner]->asleep_bytes;

    *bytes = asleep ? *bytes + block->requested : *bytes - block->requested;
    ebb_notify_block(pool, asleep ? EBB_EVENT_SLEEP : EBB_EVENT_WAKE, block, block->stream, false);
}

void ebb_ledger_discharge(ebb_pool *pool, const struct range *block)
{
    struct ledger *ledger = &pool->blocks.ledger;
    ebb_owner *owner = ledger->owners[block->owner];

    if (owner->asleep_bytes && block->extent->space->scope->dormant &&
        !space_is_host(block->extent->space))
        ebb_ledger_count_asleep(pool, block, false);
    ledger->now.live_blocks--;
    owner->live_blocks--;
    ebb_ledger_subtract(pool, owner, block->requested);
}

void ebb_ledger_note_held(ebb_pool *pool)
{
    struct ledger *ledger = &pool->blocks.ledger;

    ledger->running.held_bytes = max_size(ledger->running.held_bytes, pool->backing.held_bytes);
    ledger->running.host_bytes = max_size(ledger->running.host_bytes, pool->backing.host_bytes);
}

static void fold(struct peaks *peaks, const struct ledger *ledger)
{
    const struct peaks *running = &ledger->running;
    size_t owners = ledger->now.owner_count;

    if (running->need_bytes > peaks->need_bytes) {
        peaks->need_bytes = running->need_bytes;
        memcpy(peaks->owner_share, running->owner_share, owners * sizeof(size_t));
    }
    peaks->held_bytes = max_size(peaks->held_bytes, running->held_bytes);
    peaks->host_bytes = max_size(peaks->host_bytes, running->host_bytes);
    for (size_t i = 0; i < owners; i++)
        peaks->owner_need[i] = max_size(peaks->owner_need[i], running->owner_need[i]);
}

static ebb_stats current_stats(const ebb_pool *pool)
{
    const struct counts *now = &pool->blocks.ledger.now;
    const struct backing *backing = &pool->backing;

    return (ebb_stats){
        .live_bytes = now->live_bytes,
        .live_blocks = now->live_blocks,
        .asleep_bytes = now->asleep_bytes,
        .owner_count = now->owner_count,
        .allocations = now->allocations,
        .failed_allocations = now->failed_allocations,
        .moved_chunks = now->moved_chunks,
        .growth_ns = now->growth_ns,
        .limit_bytes = backing->limit_bytes,
        .held_bytes = backing->held_bytes,
        .host_bytes = backing->host_bytes,
        .create_calls = backing->create_calls,
        .map_calls = backing->map_calls,
        .set_access_calls = backing->set_access_calls,
        .unmap_calls = backing->unmap_calls,
        .release_calls = backing->release_calls,
        .host_waits = backing->host_waits,
        .reserved_bytes = pool->heap.reserved_bytes,
        .small_bytes = pool->heap.small_bytes,
        .stream_waits = pool->heap.stream_waits,
        .chunk_bytes = pool->config.chunk_bytes,
    };
}

ebb_status ebb_measure_begin(ebb_pool *pool, ebb_measure **out)
{
    EBB_REQUIRE(out);
    *out = NULL;
    EBB_REQUIRE_POOL(pool);
    struct ledger *ledger = &pool->blocks.ledger;
    ebb_measure *measure = ebb_host_alloc(1, sizeof *measure);
    if (!measure)
        return ebb_fail_host();

    pool_lock(pool);
    pool->blocks.refills_overlap = false;
    ebb_caches_settle(pool);
    LIST_EACH(ebb_measure, open, &ledger->measures, link)
        fold(&open->peaks, ledger);
    note_need(ledger);
    ledger->running.held_bytes = ledger->running.host_bytes = 0;
    ebb_ledger_note_held(pool);
    for (size_t i = 0; i < ledger->now.owner_count; i++)
        ledger->running.owner_need[i] = ledger->owners[i]->live_bytes;
    measure->pool = pool;
    measure->at_begin = current_stats(pool);
    list_append(&ledger->measures, &measure->link);
    pool_unlock(pool);
    *out = measure;
    return EBB_OK;
}

void ebb_measure_end(ebb_measure *measure)
{
    if (!measure || measure->pool->forked)
        return;
    pool_lock(measure->pool);
    list_remove(&measure->link);
    pool_unlock(measure->pool);
    free(measure);
}

static void subtract_counts(ebb_stats *stats, const ebb_stats *earlier)
{
    stats->allocations -= earlier->allocations;
    stats->failed_allocations -= earlier->failed_allocations;
    stats->create_calls -= earlier->create_calls;
    stats->map_calls -= earlier->map_calls;
    stats->set_access_calls -= earlier->set_access_calls;
    stats->unmap_calls -= earlier->unmap_calls;
    stats->release_calls -= earlier->release_calls;
    stats->moved_chunks -= earlier->moved_chunks;
    stats->stream_waits -= earlier->stream_waits;
    stats->host_waits -= earlier->host_waits;
    stats->growth_ns -= earlier->growth_ns;
}

static void lock_up_to_date(ebb_measure *measure)
{
    pool_lock(measure->pool);
    ebb_caches_settle(measure->pool);
    fold(&measure->peaks, &measure->pool->blocks.ledger);
}

ebb_status ebb_measure_stats(ebb_measure *measure, ebb_stats *out)
{
    EBB_REQUIRE(measure);
    ebb_pool *pool = measure->pool;
    EBB_REQUIRE_POOL(pool);
    lock_up_to_date(measure);
    ebb_stats stats = current_stats(pool);
    stats.need_bytes = measure->peaks.need_bytes;
    /* Growth in progress on another thread is in held already, and in the peak only later. */
    stats.peak_held_bytes = max_size(measure->peaks.held_bytes, stats.held_bytes);
    stats.peak_host_bytes = max_size(measure->peaks.host_bytes, stats.host_bytes);
    pool_unlock(pool);
    subtract_counts(&stats, &measure->at_begin);
    return ebb_struct_write(out, &stats, sizeof stats, "ebb_stats");
}

ebb_status ebb_measure_owner_stats(ebb_measure *measure, size_t index, ebb_owner_stats *out)
{
    ebb_owner_stats stats = {0};

    EBB_REQUIRE(measure);
    ebb_pool *pool = measure->pool;
    EBB_REQUIRE_POOL(pool);
    lock_up_to_date(measure);
    size_t count = pool->blocks.ledger.now.owner_count;
    if (index < count) {
        const ebb_owner *owner = pool->blocks.ledger.owners[index];
        stats = (ebb_owner_stats){
            .name = owner->name,
            .live_bytes = owner->live_bytes,
            .need_bytes = measure->peaks.owner_need[index],
            .share_of_need_bytes = measure->peaks.owner_share[index],
            .limit_bytes = owner->limit_bytes,
            .live_blocks = owner->live_blocks,
            .asleep_bytes = owner->asleep_bytes,
        };
    }
    pool_unlock(pool);
    if (index >= count)
        return ebb_fail(EBB_ERR_INVALID, "there is no owner %zu: the pool has %zu", index, count);
    return ebb_struct_write(out, &stats, sizeof stats, "ebb_owner_stats");
}

ebb_status ebb_pool_stats(ebb_pool *pool, ebb_stats *out)
{
    EBB_REQUIRE_POOL(pool);
    return ebb_measure_stats(&pool->blocks.ledger.lifetime, out);
}

ebb_status ebb_pool_owner_stats(ebb_pool *pool, size_t index, ebb_owner_stats *out)
{
    EBB_REQUIRE_POOL(pool);
    return ebb_measure_owner_stats(&pool->blocks.ledger.lifetime, index, out);
}

/* The owner's own bytes may be more than that, as they may have spilled. */
static size_t usable_beside(const ebb_owner *owner, size_t taken)
{
    const struct ledger *ledger = &owner->pool->blocks.ledger;
    size_t held = owner->pool->backing.held_bytes;

    for (size_t i = 0; i < ledger->now.owner_count; i++)
        if (i != owner->index)
            taken += owner_awake_bytes(ledger->owners[i]) + ledger->owners[i]->growing_bytes;
    return max_size(sub_or_zero(held, taken), owner_awake_bytes(owner));
}

ebb_status ebb_owner_usable_bytes(ebb_owner *owner, size_t *out)
{
    size_t kept = 0;

    EBB_REQUIRE(owner);
    EBB_REQUIRE(out);
    ebb_pool *pool = owner->pool;
    EBB_REQUIRE_POOL(pool);
    pool_lock(pool);
    ebb_caches_settle(pool);
    LIST_EACH(ebb_scope, scope, &pool->heap.scopes, link)
        if (scope->made_by && !scope->asleep && !(scope->flags & EBB_SCOPE_HOST))
            kept += ebb_scope_free_bytes(scope);
    *out = usable_beside(owner, kept);
    pool_unlock(pool);
    return EBB_OK;
}

size_t ebb_observe_usable_bytes(const ebb_owner *owner)
{
    return owner ? usable_beside(owner, 0) : 0;
}
