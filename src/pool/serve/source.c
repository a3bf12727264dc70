/* Pools on a foreign allocator. Each acquisition is an extent with one mapping and no chunk. */
#include "pool/pool.h"

#include <ebballoc/caching.h>

#include <stdlib.h>

static ebb_status adopt(struct request *request, uintptr_t base, size_t bytes, struct fences fences)
{
    ebb_pool *pool = request->pool;
    struct space *space;
    struct extent *extent;

    if (base % BLOCK_UNIT || ebb_index_extent(&pool->heap.index, base))
        return ebb_fail(EBB_ERR_INVALID, "the foreign allocator returned %p, which is %s",
                        (void *)base, base % BLOCK_UNIT ? "not aligned to 256 bytes" : "in use");
    EBB_TRY(ebb_space_get(request->scope, request->kind, &space));
    struct mapping *mapping = ebb_host_alloc(1, sizeof *mapping);
    ebb_status status = mapping ? ebb_space_adopt(space, base, bytes, &extent) : ebb_fail_host();
    if (status != EBB_OK) {
        free(mapping);
        return status;
    }
    *mapping = (struct mapping){.addr = base, .bytes = bytes};
    ebb_extent_set_mapping(extent, mapping, mapping);
    pool->backing.held_bytes += bytes;
    extent->serial = ++pool->backing.create_calls;
    ebb_ledger_note_held(pool);
    ebb_notify_mapping(pool, EBB_EVENT_MAP, extent, mapping);
    ebb_range_loosen(extent->first);
    extent->first->fences = fences;
    ebb_range_stamp(extent->first);
    ebb_range_make_free(extent->first);
    return EBB_OK;
}

static bool has_room(const ebb_pool *pool, size_t bytes)
{
    return pool->backing.held_bytes + bytes <= pool->backing.limit_bytes;
}

static enum attempt acquire(struct request *request, size_t bytes, bool *misaligned)
{
    ebb_pool *pool = request->pool;
    struct fences fences = {0};
    ebb_status status = EBB_OK;

    pool_lock(pool);
    bool fits = has_room(pool, bytes);
    pool_unlock(pool);
    void *memory = fits ? ebb_source_acquire(pool, bytes, &request->call) : NULL;
    if (!memory)
        return ATTEMPT_NO_ROOM;
    uintptr_t base = (uintptr_t)memory;
    *misaligned =
        base % BLOCK_UNIT == 0 && align_up(base, request->alignment) + request->span > base + bytes;

    /* The source may have served it in the stream's order, from memory with work pending. */
    if (request->call.stream && request->call.capture == CU_CAPTURE_NONE)
        status = ebb_fence(&pool->streams, &request->call, &fences);
    pool_lock_both(pool);
    bool adopted = status == EBB_OK && !*misaligned && has_room(pool, bytes) &&
                   (status = adopt(request, base, bytes, fences)) == EBB_OK;
    enum attempt outcome =
        adopted ? ebb_request_hit(request, request->kind, true) : ATTEMPT_NO_ROOM;
    pool_unlock_both(pool);
    if (!adopted)
        ebb_source_release(pool, memory, bytes);
    OR_FAIL(request, status);
    return outcome;
}

enum attempt ebb_request_acquire(struct request *request)
{
    const ebb_source *source = &request->pool->config.source;
    bool misaligned = false;

    /* Most allocators align to far more than they have to, so padding is only a second try. */
    ATTEMPT(acquire(request, round_up(request->span, source->segment_bytes), &misaligned));
    if (!misaligned)
        return ATTEMPT_NO_ROOM;
    if (source->no_split)
        return request_fail(request, ebb_fail(EBB_ERR_UNSUPPORTED,
                                              "the foreign allocator does not align to %zu bytes",
                                              request->alignment));
    size_t padded = request->span + request->alignment - BLOCK_UNIT;
    return acquire(request, round_up(padded, source->segment_bytes), &misaligned);
}

static bool may_be_capturing(ebb_pool *pool)
{
    struct driver_guard guard;

    if (pool_enter_driver(pool, &guard) != EBB_OK)
        return true;
    bool seen = ebb_streams_see_capture(&pool->streams);
    ebb_driver_leave(&guard);
    return seen;
}

/* The source can use another pool's idle chunks only once the driver has them. */
enum attempt ebb_request_acquire_after_trim(struct request *request)
{
    ebb_owner *owner = request->pool->config.source.charged_to;

    if (!owner || request->address || request->flags & EBB_ALLOC_NO_CALLBACKS ||
        request->call.capture != CU_CAPTURE_NONE)
        return ATTEMPT_NO_ROOM;
    /* A trim that fails may still have given back enough. */
    (void)ebb_pool_trim(owner->pool);
    ATTEMPT(ebb_request_acquire(request));
    if (may_be_capturing(owner->pool))
        return ATTEMPT_NO_ROOM;
    OR_FAIL(request, ebb_owner_empty_cache(owner, 0));
    (void)ebb_pool_trim(owner->pool);
    return ebb_request_acquire(request);
}
