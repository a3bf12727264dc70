/* Opens and closes pools. */
#include "pool/backing/staging.h"
#include "pool/block/cache.h"
#include "pool/block/export.h"

#include <stdlib.h>

#define MAX_CHUNK_BYTES (4 * GIB)

static ebb_status set_chunk_size(ebb_pool *pool, size_t bytes)
{
    size_t granularity = pool->device.granularity;

    if (bytes % granularity || bytes > MAX_CHUNK_BYTES)
        return ebb_fail(EBB_ERR_INVALID,
                        "a chunk size of %zu bytes is not a multiple of %s, up to %s", bytes,
                        ebb_size_text(granularity).text, ebb_size_text(MAX_CHUNK_BYTES).text);
    pool->config.chunk_bytes = bytes ? bytes : round_up(DEFAULT_CHUNK_BYTES, granularity);
    pool->policy.huge.bytes = bytes ? 0 : CELLS_PER_HUGE_CHUNK * pool->config.chunk_bytes;
    return EBB_OK;
}

static ebb_status set_source(ebb_pool *pool, const ebb_source *given)
{
    ebb_source *source = &pool->config.source;

    if (!given)
        return EBB_OK;
    EBB_TRY(ebb_struct_read(source, sizeof *source, given, "ebb_source"));
    EBB_REQUIRE(source->acquire);
    EBB_REQUIRE(source->release);
    if (source->segment_bytes % BLOCK_UNIT || source->segment_bytes > EBB_MAX_BYTES)
        return ebb_fail(EBB_ERR_INVALID, "segment_bytes, %zu, is not a size that 256 divides",
                        source->segment_bytes);
    if (source->charged_to) {
        EBB_REQUIRE_POOL(source->charged_to->pool);
        if (source->charged_to->pool->device.ordinal != pool->device.ordinal)
            return ebb_fail(EBB_ERR_INVALID, "the source is charged to an owner on another device");
    }
    if (!source->segment_bytes)
        source->segment_bytes = 2 * MIB;
    pool->config.spill_bytes = 0;
    return EBB_OK;
}

static void init_fields(ebb_pool *pool, const ebb_pool_options *options)
{
    static _Atomic uint64_t pools_opened;
    pthread_mutexattr_t spinning;

    pool->config.flags = options->flags;
    pool->config.release_delay_ns = ms_to_ns(options->release_delay_ms);
    pool->config.wait_timeout_ns = ms_to_ns(options->wait_timeout_ms);
    pool->config.spill_bytes = min_size(options->spill_bytes, EBB_MAX_BYTES);
    pool->backing.limit_bytes = pool->backing.users_limit = options->limit_bytes;
    pool->backing.peers = (uint64_t)1 << pool->device.ordinal;
    pool->heap.base_scope.pool = pool;
    pool->heap.base_scope.is_default = true;
    pool->blocks.default_scope = &pool->heap.base_scope;
    pool->serial = ++pools_opened;
    pthread_mutex_init(&pool->backing.turnstile.mutex, NULL);
    pthread_mutex_init(&pool->backing.slow_lock.mutex, NULL);
    pthread_mutexattr_init(&spinning);
    pthread_mutexattr_settype(&spinning, PTHREAD_MUTEX_ADAPTIVE_NP);
    pthread_mutex_init(&pool->lock.mutex, &spinning);
    pthread_mutexattr_destroy(&spinning);
    pool->backing.recall = ebb_shared_release;
    list_init(&pool->backing.unreleased);
    list_init(&pool->backing.reserve);
    list_init(&pool->backing.in_transit);
    list_init(&pool->backing.stagings);
    list_init(&pool->heap.spaces);
    list_init(&pool->heap.donor_spaces);
    list_init(&pool->heap.pending_unmaps);
    list_init(&pool->blocks.aliases);
    list_init(&pool->blocks.shared.listed);
    list_init(&pool->blocks.shared.unpinned);
    list_init(&pool->heap.scopes);
    list_init(&pool->blocks.captures);
    list_init(&pool->serve.pressure_callbacks);
    list_init(&pool->blocks.ledger.measures);
}

static ebb_status init_parts(ebb_pool *pool, const ebb_pool_options *options)
{
    EBB_TRY(ebb_streams_init(&pool->streams, &pool->device));
    EBB_TRY(set_chunk_size(pool, options->chunk_bytes));
    if (options->spill_bytes)
        EBB_TRY(ebb_device_require_host_chunks(&pool->device, "spill"));
    EBB_TRY(set_source(pool, options->source));
    EBB_TRY(ebb_index_init(&pool->heap.index));
    EBB_TRY(ebb_ledger_init(pool));
    return ebb_worker_start(pool);
}

ebb_status ebb_pool_open(const struct driver *driver, int device, const ebb_pool_options *options,
                         ebb_pool **out)
{
    bool shareable = !(options->flags & EBB_POOL_NO_SHARING) && !options->source;
    ebb_pool *pool = ebb_host_alloc_lines(sizeof *pool);

    if (!pool)
        return ebb_fail_host();
    ebb_status status = ebb_device_open(driver, device, shareable, &pool->device);
    if (status != EBB_OK) {
        free(pool);
        return status;
    }
    init_fields(pool, options);
    status = init_parts(pool, options);
    if (status == EBB_OK)
        *out = pool;
    else
        ebb_pool_close(pool);
    return status;
}

/* Needs `lock`. Ending a block merges its neighbours, so each search starts afresh. */
static void end_all_blocks(ebb_pool *pool, const struct extent *extent)
{
    size_t bit;

    while (ebb_bitmap_floor(&extent->block_starts, extent->bytes / BLOCK_UNIT - 1, &bit)) {
        struct range *block = ebb_index_block(&pool->heap.index, extent->base + bit * BLOCK_UNIT);

        block->pins = 0;
        if (block->kind == RANGE_LIVE)
            ebb_block_end(pool, block, (struct fences){0});
        else
            ebb_block_let_go(pool, block);
    }
}

/* Nobody has said which streams use the live blocks, so it waits for them all. */
static ebb_status quiesce(ebb_pool *pool)
{
    pool_lock(pool);
    ebb_captures_sweep(pool, false);
    ebb_caches_clear(pool);
    bool in_use = pool->heap.index.count || !list_is_empty(&pool->blocks.captures);
    pool_unlock(pool);
    return in_use ? ebb_streams_synchronize(&pool->streams) : EBB_OK;
}

ebb_status ebb_pool_empty(ebb_pool *pool)
{
    ebb_shared_forget_importers(pool);
    if (ebb_streams_driver_gone(&pool->streams))
        return EBB_OK;
    EBB_TRY(quiesce(pool));
    struct extension *extension = pool->extension;
    /* Blocks end even if that fails, as those that sleep may have lost their contents. */
    ebb_status status = extension ? extension->empty(extension) : EBB_OK;
    pool_lock(pool);
    ebb_captures_sweep(pool, true);
    for (size_t i = 0; i < pool->heap.index.extent_count; i++)
        end_all_blocks(pool, pool->heap.index.extents[i]);
    LIST_EACH(ebb_scope, scope, &pool->heap.scopes, link) {
        scope->awaits_close |= !scope->closed;
        scope->closed = !scope->is_default;
    }
    pool_unlock(pool);
    EBB_TRY(status);
    EBB_TRY(ebb_pool_trim(pool));

    pool_lock(pool);
    size_t extents = pool->heap.index.extent_count;
    pool_unlock(pool);
    if (extents)
        return ebb_fail(EBB_ERR_STATE, "a stream that is capturing still has work on the pool");
    return EBB_OK;
}

void ebb_pool_close(ebb_pool *pool)
{
    struct extension *extension = pool->extension;

    ebb_watch_drop_pool(pool);
    ebb_worker_stop(pool);
    if (extension)
        extension->close(extension);
    /* Spaces outlive the last trim only if they were on a source, or the driver is gone. */
    EACH_SPACE(space, pool)
        ebb_space_destroy(space);
    ebb_scopes_destroy(pool);
    LIST_EACH(struct chunk, chunk, &pool->backing.reserve, link)
        free(chunk);
    ebb_stagings_forget(pool);
    ebb_remains_close(pool);
    ebb_pressure_destroy(pool);
    ebb_ledger_destroy(pool);
    ebb_index_destroy(&pool->heap.index);
    ebb_ranges_destroy(&pool->heap.ranges);
    ebb_streams_destroy(&pool->streams);
    ebb_device_close(&pool->device);
    pthread_mutex_destroy(&pool->lock.mutex);
    pthread_mutex_destroy(&pool->backing.slow_lock.mutex);
    pthread_mutex_destroy(&pool->backing.turnstile.mutex);
    free(pool->backing.observers);
    free(pool);
}

int ebb_pool_device(const ebb_pool *pool)
{
    return pool ? pool->device.ordinal : -1;
}

const struct device *ebb_pool_device_of(const ebb_pool *pool)
{
    return &pool->device;
}
