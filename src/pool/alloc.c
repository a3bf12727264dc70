/* Checks a request, and serves it from the cache or from backed free ranges. */
#include "pool/block/cache.h"
#include "pool/block/region.h"

#include <string.h>

#define MAX_ALIGNMENT GIB
#define GROUP_FLAGS (EBB_ALLOC_ACROSS_STREAMS | EBB_ALLOC_UNTAGGED)
#define KNOWN_FLAGS                                                                                \
    (EBB_ALLOC_READY | EBB_ALLOC_CONTIGUOUS | EBB_ALLOC_NO_CALLBACKS | EBB_ALLOC_SPARE |           \
     GROUP_FLAGS)

static bool names_group(const ebb_request *args)
{
    return args->scope && args->scope->flags & EBB_SCOPE_PER_STREAM;
}

static ebb_status check_request(ebb_pool *pool, const ebb_request *args)
{
    size_t alignment = args->alignment;

    if (args->bytes > EBB_MAX_BYTES)
        return ebb_fail(EBB_ERR_OVERFLOW, "%zu bytes overflow the largest size, 64 TiB",
                        args->bytes);
    if (args->unused_bytes > args->bytes)
        return ebb_fail(EBB_ERR_INVALID, "unused_bytes, %zu, is more than the request's %zu",
                        args->unused_bytes, args->bytes);
    if (alignment && (!is_power_of_two(alignment) || alignment > MAX_ALIGNMENT))
        return ebb_fail(EBB_ERR_INVALID, "alignment %zu is not a power of two up to 1 GiB",
                        alignment);
    if (args->flags & ~(uint64_t)KNOWN_FLAGS)
        return ebb_fail(EBB_ERR_INVALID, "unknown request flags %#llx",
                        (unsigned long long)args->flags);
    if ((args->owner && args->owner->pool != pool) || (args->scope && args->scope->pool != pool))
        return ebb_fail(EBB_ERR_INVALID, "the request's owner or scope belongs to another pool");
    if (args->address &&
        (!args->scope || (uintptr_t)args->address % max_size(alignment, BLOCK_UNIT)))
        return ebb_fail(EBB_ERR_INVALID, "address %p needs a scope, and has to be aligned",
                        args->address);
    if (args->flags & EBB_ALLOC_CONTIGUOUS &&
        (pool->config.source.acquire || args->address ||
         (args->scope && args->scope->flags & EBB_SCOPE_HOST)))
        return ebb_fail(EBB_ERR_UNSUPPORTED, "a contiguous block cannot lie at a given address, "
                                             "in a host scope or in a foreign source");
    if (args->flags & EBB_ALLOC_SPARE &&
        (!args->scope || args->address || args->flags & EBB_ALLOC_CONTIGUOUS))
        return ebb_fail(EBB_ERR_INVALID, "EBB_ALLOC_SPARE needs a scope, and takes neither an "
                                         "address nor EBB_ALLOC_CONTIGUOUS");
    if (args->flags & GROUP_FLAGS && !names_group(args))
        return ebb_fail(EBB_ERR_INVALID, "EBB_ALLOC_ACROSS_STREAMS and EBB_ALLOC_UNTAGGED need a "
                                         "scope with EBB_SCOPE_PER_STREAM");
    return EBB_OK;
}

static void choose_class(struct request *request)
{
    const ebb_pool *pool = request->pool;

    request->span = align_up(request->bytes, min_size(request->alignment, MAX_PADDING_UNIT));
    bool small = max_size(request->span, request->alignment) <= SMALL_BLOCK_BYTES;
    if (request->flags & EBB_ALLOC_CONTIGUOUS) {
        request->kind = SPACE_CONTIGUOUS;
        request->span = align_up(request->span, pool->device.granularity);
    } else if (request->scope->flags & EBB_SCOPE_HOST) {
        request->kind = small ? SPACE_HOST_SMALL : SPACE_HOST_LARGE;
    } else {
        request->kind = small ? SPACE_SMALL : SPACE_LARGE;
    }
    if (pool->config.source.no_split)
        request->span = round_up(request->span, pool->config.source.segment_bytes);
}

/* A graph runs later and on any stream, so only its own scope's pending frees are safe for it. */
static ebb_status join_capture(struct request *request)
{
    struct capture *capture;

    request->donor_stream = NO_STREAM;
    if (request->call.capture == CU_CAPTURE_INVALIDATED)
        return EBB_OK;
    EBB_TRY(ebb_capture_of(request->pool, request->call.handle, &capture));
    request->capture = ebb_capture_number(capture);
    pool_lock(request->pool);
    ebb_status status = ebb_capture_scope(capture, &request->scope);
    pool_unlock(request->pool);
    return status;
}

static ebb_status serve(struct request *request)
{
    ebb_pool *pool = request->pool;
    struct stream *stream = request->call.stream;

    choose_class(request);
    if (stream) {
        request->stream_index = stream->index;
        request->donor_stream =
            pool->config.flags & EBB_POOL_NO_ALIASES ? NO_STREAM : stream->index;
    }
    if (request->call.capture != CU_CAPTURE_NONE)
        EBB_TRY(join_capture(request));
    if (!request->address) {
        bool overlaps = stream && stream_subheap(stream) &&
                        atomic_load_explicit(&pool->blocks.is_refilling, memory_order_relaxed);
        pool_lock(pool);
        pool->blocks.refills_overlap |= overlaps;
        if (request->kind == SPACE_LARGE && ebb_placement_should_keep_clear(request))
            request->kind = SPACE_SMALL;
        if (ebb_request_is_time_to_collect(request)) {
            pool_unlock(pool);
            ebb_request_collect(request);
            pool_lock(pool);
        }
        if (stream && request->span > SMALL_BLOCK_BYTES)
            ebb_cache_drop_large(pool, stream);
        enum attempt outcome = ebb_request_hit_subheap(request);
        if (outcome == ATTEMPT_NO_ROOM)
            outcome = ebb_request_hit(request, request->kind, false);
        if (outcome == ATTEMPT_NO_ROOM)
            outcome = ebb_request_reuse_alias(request, false);
        pool_unlock(pool);
        if (outcome == ATTEMPT_SERVED)
            return EBB_OK;
        if (outcome == ATTEMPT_FAILED)
            return request->failure;
    } else {
        /* Its user places the scope's blocks, and so vouches for the graphs. */
        pool_lock(pool);
        ebb_reach_release(pool, (struct reach_rule){.scope_id = request->scope->id,
                                                    .start = request->address,
                                                    .end = request->address + request->span});
        pool_unlock(pool);
    }
    return ebb_request_serve_slowly(request);
}

static ebb_status allocate_in(ebb_scope *scope, const ebb_request *args, void **out)
{
    ebb_pool *pool = scope->pool;
    struct stream_call call = {0};
    ebb_status status = EBB_OK;

    if (!(args->flags & EBB_ALLOC_READY))
        EBB_TRY(ebb_stream_enter(&pool->streams, pool->device.ordinal, args->stream, &call));

    ebb_owner *owner = args->owner ? args->owner : pool->blocks.default_owner;
    if (cache_may_have(&call, args->flags, (uintptr_t)args->address))
        *out = (void *)cache_take(call.stream, args, owner, scope);
    if (!*out) {
        struct request request = {
            .pool = pool,
            .bytes = args->bytes,
            .unused = args->unused_bytes,
            .user_data = args->user_data,
            .alignment = max_size(args->alignment, BLOCK_UNIT),
            .flags = args->flags,
            .address = (uintptr_t)args->address,
            .owner = owner,
            .scope = scope,
            .call = call,
            .first_try = !(args->flags & EBB_ALLOC_SPARE),
            .may_split = !(args->flags & EBB_ALLOC_SPARE),
        };
        status = serve(&request);
        *out = (void *)request.result;
    }
    stream_leave(&call);
    return status;
}

/* The block would sleep with the scope, so that has to have the tag in force. */
static ebb_status borrow_from(ebb_scope *lender, const ebb_request *args, void **out)
{
    ebb_scope *usual;

    EBB_TRY(pool_default_scope(lender->pool, &usual));
    if (strcmp(lender->tag, usual->tag) != 0)
        return ebb_fail(EBB_ERR_NO_MEMORY, "a scope with another tag has nothing to spare");
    return allocate_in(lender, args, out);
}

static ebb_status borrow_from_group(const ebb_request *args, void **out)
{
    EACH_MEMBER(member, args->scope) {
        if (member->stream != args->stream && !(args->flags & EBB_ALLOC_ACROSS_STREAMS))
            continue;
        ebb_status status = borrow_from(member, args, out);
        if (status != EBB_ERR_NO_MEMORY)
            return status;
    }
    return ebb_fail(EBB_ERR_NO_MEMORY, "the scope has no %zu bytes to spare", args->bytes);
}

static ebb_status allocate(ebb_pool *pool, const ebb_request *args, void **out)
{
    ebb_scope *scope = args->scope;

    EBB_REQUIRE_POOL(pool);
    EBB_TRY(check_request(pool, args));
    if (args->bytes == 0)
        return EBB_OK;
    if (!scope)
        EBB_TRY(pool_default_scope(pool, &scope));
    else if (args->flags & EBB_ALLOC_SPARE)
        return names_group(args) ? borrow_from_group(args, out) : borrow_from(scope, args, out);
    else if (names_group(args))
        EBB_TRY(ebb_group_member(scope, args, &scope));
    return allocate_in(scope, args, out);
}

ebb_status ebb_alloc(ebb_pool *pool, size_t bytes, ebb_stream stream, void **out)
{
    EBB_REQUIRE(out);
    *out = NULL;
    return allocate(pool, &(ebb_request){.bytes = bytes, .stream = stream}, out);
}

ebb_status ebb_alloc_with(ebb_pool *pool, const ebb_request *request, void **out)
{
    ebb_request known;

    EBB_REQUIRE(out);
    *out = NULL;
    EBB_REQUIRE(request);
    if (request->struct_size != sizeof known) {
        EBB_TRY(ebb_struct_read(&known, sizeof known, request, "ebb_request"));
        request = &known;
    }
    return allocate(pool, request, out);
}
