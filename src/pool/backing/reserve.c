/*
 * Host chunks with no mapping. Creating one takes 25 times as long as mapping it, so they wait out
 * the release delay here. They count as host memory, but the reserve makes way before that grows.
 */
#include "pool/pool.h"

static struct chunk *take(ebb_pool *pool, struct chunk *chunk)
{
    list_remove(&chunk->link);
    pool->backing.reserve_bytes -= chunk->bytes;
    return chunk;
}

ebb_status ebb_chunk_retire(ebb_pool *pool, struct chunk *chunk, uint64_t idle_since)
{
    if (chunk->location != ON_HOST)
        return ebb_chunk_release(pool, chunk);
    chunk->idle_since = idle_since ? idle_since : pool->device.driver->now_ns() + 1;
    list_append(&pool->backing.reserve, &chunk->link);
    pool->backing.reserve_bytes += chunk->bytes;
    return EBB_OK;
}

ebb_status ebb_reserve_take(ebb_pool *pool, size_t bytes, struct chunk **out)
{
    *out = NULL;
    LIST_EACH(struct chunk, chunk, &pool->backing.reserve, link) {
        if (chunk->bytes == bytes) {
            *out = take(pool, chunk);
            return EBB_OK;
        }
    }
    size_t kept = sub_or_zero(pool->backing.reserve_bytes, bytes);
    LIST_EACH(struct chunk, chunk, &pool->backing.reserve, link)
        if (pool->backing.reserve_bytes > kept)
            EBB_TRY(ebb_chunk_release(pool, take(pool, chunk)));
    return EBB_OK;
}

static struct chunk *find_due(ebb_pool *pool, bool by_age)
{
    uint64_t now = pool->device.driver->now_ns() + 1;

    LIST_EACH(struct chunk, chunk, &pool->backing.reserve, link)
        if (!by_age || now - chunk->idle_since >= pool->config.release_delay_ns)
            return chunk;
    return NULL;
}

ebb_status ebb_reserve_release(ebb_pool *pool, bool by_age)
{
    for (;;) {
        pool_lock_slow(pool);
        struct chunk *chunk = find_due(pool, by_age);
        ebb_status status = chunk ? ebb_chunk_release(pool, take(pool, chunk)) : EBB_OK;
        pool_unlock_slow(pool);
        if (!chunk || status != EBB_OK)
            return status;
    }
}
