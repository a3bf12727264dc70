/* Takes the chunks from under a sleeping scope's mappings, and puts new ones there. */
#include "pool/pool.h"

/* Needs `lock`. */
static void count_asleep(const struct space *space, size_t bytes, bool asleep)
{
    ebb_stats *now = &space->pool->ledger.now;
    size_t small_bytes = space_is_small(space) ? bytes : 0;

    now->asleep_bytes = asleep ? now->asleep_bytes + bytes : now->asleep_bytes - bytes;
    now->small_bytes = asleep ? now->small_bytes - small_bytes : now->small_bytes + small_bytes;
}

ebb_status ebb_mapping_evict(const struct extent *extent, struct mapping *mapping)
{
    ebb_pool *pool = extent->space->pool;
    struct chunk *chunk = mapping->chunk;

    pool_lock(pool);
    ebb_notify_mapping(pool, EBB_EVENT_UNMAP, extent, mapping);
    pool_unlock(pool);
    ebb_status status = ebb_chunk_unmap(pool, mapping->addr, mapping->bytes);
    pool_lock(pool);
    if (status == EBB_OK) {
        mapping->chunk = NULL;
        count_asleep(extent->space, mapping->bytes, true);
    } else {
        ebb_notify_mapping(pool, EBB_EVENT_MAP, extent, mapping);
    }
    pool_unlock(pool);
    return status != EBB_OK || --chunk->mapping_count ? status : ebb_chunk_release(pool, chunk);
}

ebb_status ebb_mapping_restore(const struct extent *extent, struct mapping *mapping)
{
    ebb_pool *pool = extent->space->pool;
    struct chunk *chunk;

    EBB_TRY(ebb_chunk_create(pool, mapping->bytes, ON_DEVICE, &chunk));
    ebb_status status = ebb_chunk_map(pool, chunk, mapping->addr);
    if (status != EBB_OK) {
        (void)ebb_chunk_release(pool, chunk);
        return status;
    }
    chunk->mapping_count = 1;
    pool_lock(pool);
    mapping->chunk = chunk;
    count_asleep(extent->space, mapping->bytes, false);
    ebb_ledger_note_held(pool);
    pool_unlock(pool);
    return EBB_OK;
}

void ebb_dormant_forget(struct range *stale)
{
    /* Going stale has counted it out of the small bytes a second time. */
    count_asleep(stale->extent->space, stale->bytes, false);
    ebb_stale_forget(stale->extent->space->pool, stale);
}
