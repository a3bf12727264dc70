/* What a pool takes from its source and gives back, and the quota that this is charged to. */
#include "pool/pool.h"

void *ebb_source_acquire(ebb_pool *pool, size_t bytes, const struct stream_call *call)
{
    const ebb_source *source = &pool->config.source;

    /* Idle chunks make way at once. A refusal would put the block in another segment, and on some
     * ranks only, as they differ in what idles. */
    if (source->charged_to &&
        !ebb_quota_make_room(source->charged_to, bytes, call->capture == CU_CAPTURE_NONE))
        return NULL;
    void *base = source->acquire(source->context, bytes, call->handle);
    if (base && source->charged_to)
        ebb_quota_count_foreign(source->charged_to, base, (ptrdiff_t)bytes);
    return base;
}

void ebb_source_release(ebb_pool *pool, void *base, size_t bytes)
{
    const ebb_source *source = &pool->config.source;

    if (source->charged_to)
        ebb_quota_count_foreign(source->charged_to, base, -(ptrdiff_t)bytes);
    source->release(source->context, base, bytes);
}

void ebb_source_reap(ebb_pool *pool)
{
    while (pool->config.source.acquire) {
        struct range *old;
        uintptr_t base = 0;
        size_t bytes = 0;

        pool_lock_both(pool);
        if (ebb_unmaps_collect(pool, &old, 1)) {
            struct extent *extent = old->extent;

            base = extent->base;
            bytes = extent->bytes;
            ebb_notify_mapping(pool, EBB_EVENT_UNMAP, extent, range_first_mapping(old));
            ebb_unmap_finish(pool, old);
            ebb_extent_destroy(extent);
            pool->backing.held_bytes -= bytes;
            pool->backing.release_calls++;
        }
        pool_unlock_both(pool);
        if (!bytes)
            return;
        ebb_source_release(pool, (void *)base, bytes);
    }
}
