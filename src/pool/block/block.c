/* Finding, marking, pinning and ending blocks. */
#include "pool/block/cache.h"

#include <ebballoc/pin.h>

#include <stdlib.h>
#include <string.h>

/* A deferred free cannot ask a stream that may be gone which one it was. */
static uint16_t keep_origin(const ebb_owner *owner, struct stream *stream)
{
    if (!stream || stream->long_lived || !owner_may_defer(owner))
        return NO_STREAM;
    stream->users++;
    return stream->index;
}

void ebb_block_enter(struct range *block, const ebb_owner *owner, struct stream *stream,
                     bool behind_all)
{
    ebb_pool *pool = owner->pool;

    block->kind = RANGE_LIVE;
    block->behind_all = behind_all;
    block->freed_in_capture = false;
    block->born_at = pool->blocks.captures_noted;
    block->origin = keep_origin(owner, stream);
    block->owner = owner->index;
    block->cached_by = NO_STREAM;
    block->extent->space->scope->blocks++;
    ebb_index_add(&pool->heap.index, block);
}

ebb_status ebb_block_find(ebb_pool *pool, const void *ptr, struct range **out)
{
    uintptr_t addr = (uintptr_t)ptr;
    struct range *block = ebb_index_block_around(&pool->heap.index, addr);

    if (block && block->kind == RANGE_SUBHEAP) {
        ebb_subheap_close(pool, pool->streams.streams[block->cached_by]);
        block = ebb_index_block_around(&pool->heap.index, addr);
    }
    if (block && block->kind == RANGE_LIVE && ebb_cache_forget(pool, block)) {
        *out = block;
        return EBB_OK;
    }
    if (!ptr)
        return ebb_fail(EBB_ERR_NULL_POINTER, "the device pointer is null");
    if (!ebb_index_extent(&pool->heap.index, addr))
        return ebb_fail(EBB_ERR_FOREIGN_POINTER, "%p is not an address of this pool on device %d",
                        ptr, pool->device.ordinal);
    return ebb_fail(EBB_ERR_NOT_ALLOCATED, "%p is in no live block: was it already freed?", ptr);
}

static void drop_uses(struct range *block)
{
    if (!block->uses)
        return;
    for (unsigned i = 0; i < block->uses->count; i++)
        block->uses->streams[i]->users--;
    free(block->uses);
    block->uses = NULL;
}

void ebb_block_let_go(ebb_pool *pool, struct range *block)
{
    if (block->kind != RANGE_KEPT || block->pins || block->graphs)
        return;
    ebb_index_remove(&pool->heap.index, block);
    block->extent->space->scope->blocks--;
    block->kind = RANGE_LOOSE;
    ebb_range_stamp(block);
    if (pool->blocks.shared.chunk_count)
        ebb_remains_note(block->extent, block->addr, range_end(block));
    if (!ebb_alias_deactivate(block))
        ebb_range_recycle(block);
}

void ebb_block_end(ebb_pool *pool, struct range *block, struct fences fences)
{
    block->fences = fences;
    ebb_ledger_discharge(pool, block);
    drop_uses(block);
    if (block->origin)
        pool->streams.streams[block->origin]->users--;
    block->kind = RANGE_KEPT;
    pool->blocks.ledger.is_recycling |= block->bytes > SMALL_BLOCK_BYTES;
    if (pool->blocks.ledger.owners[block->owner]->caching)
        ebb_reach_keep(pool, block);
    ebb_block_let_go(pool, block);
}

static ebb_status add_use(ebb_pool *pool, const void *ptr, const struct stream_call *call)
{
    struct range *block;

    EBB_TRY(ebb_block_find(pool, ptr, &block));
    ebb_notify_block(pool, EBB_EVENT_USE, block, call->handle, false);
    unsigned count = block->uses ? block->uses->count : 0;
    for (unsigned i = 0; i < count; i++)
        if (block->uses->streams[i] == call->stream)
            return EBB_OK;

    struct stream_uses *uses =
        ebb_host_alloc(1, sizeof *uses + (count + 1) * sizeof(struct stream *));
    if (!uses)
        return ebb_fail_host();
    if (count)
        memcpy(uses->streams, block->uses->streams, count * sizeof(struct stream *));
    uses->streams[count] = call->stream;
    uses->count = count + 1;
    call->stream->users++;
    free(block->uses);
    block->uses = uses;
    return EBB_OK;
}

ebb_status ebb_use_on_peer(ebb_pool *pool, const void *ptr, int device, ebb_stream stream)
{
    struct stream_call call;

    EBB_REQUIRE_POOL(pool);
    if (device != pool->device.ordinal)
        EBB_TRY(ebb_device_check_ordinal(pool->device.driver, device));
    EBB_TRY(ebb_stream_enter(&pool->streams, device, stream, &call));
    pool_lock(pool);
    ebb_status status = add_use(pool, ptr, &call);
    pool_unlock(pool);
    stream_leave(&call);
    return status;
}

ebb_status ebb_use_on(ebb_pool *pool, const void *ptr, ebb_stream stream)
{
    EBB_REQUIRE_POOL(pool);
    return ebb_use_on_peer(pool, ptr, pool->device.ordinal, stream);
}

ebb_status ebb_block_pin(struct range *block)
{
    const ebb_scope *scope = block->extent->space->scope;

    if (scope->asleep)
        return ebb_fail(EBB_ERR_STATE, "the block at %p is asleep with \"%s\"", (void *)block->addr,
                        scope->tag);
    if (block->pins == UINT16_MAX)
        return ebb_fail(EBB_ERR_STATE, "the block at %p has the most pins that it can, %d",
                        (void *)block->addr, UINT16_MAX);
    block->pins++;
    return EBB_OK;
}

ebb_status ebb_pin(ebb_pool *pool, const void *ptr)
{
    struct range *block;

    EBB_REQUIRE_POOL(pool);
    pool_lock(pool);
    ebb_status status = ebb_block_find(pool, ptr, &block);
    if (status == EBB_OK)
        status = ebb_block_pin(block);
    pool_unlock(pool);
    return status;
}

ebb_status ebb_unpin(ebb_pool *pool, const void *ptr)
{
    ebb_status status = EBB_OK;

    EBB_REQUIRE_POOL(pool);
    pool_lock(pool);
    struct range *block = ebb_index_block_around(&pool->heap.index, (uintptr_t)ptr);
    if (block && block->pins) {
        block->pins--;
        ebb_block_let_go(pool, block);
    } else if ((status = ebb_block_find(pool, ptr, &block)) == EBB_OK) {
        status = ebb_fail(EBB_ERR_STATE, "the block at %p is not pinned", (void *)block->addr);
    }
    pool_unlock(pool);
    return status;
}

void ebb_notify_block(ebb_pool *pool, ebb_event_kind kind, const struct range *block,
                      cu_stream stream, bool any_stream)
{
    ebb_notify(pool, (ebb_event){.kind = kind,
                                 .ptr = (void *)block->addr,
                                 .bytes = block->requested,
                                 .stream = stream,
                                 .owner = pool->blocks.ledger.owners[block->owner]->name,
                                 .scope_id = block->extent->space->scope->id,
                                 .any_stream = any_stream});
}
