/* The life of scopes. */
#include "pool/block/region.h"

#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KNOWN_FLAGS                                                                                \
    (EBB_SCOPE_KEEP_BACKED | EBB_SCOPE_SHARED_BY_GRAPHS | EBB_SCOPE_HOST | EBB_SCOPE_PER_STREAM)

static int by_tag(const void *left, const void *right)
{
    return strcmp(((const ebb_scope *)left)->tag, ((const ebb_scope *)right)->tag);
}

ebb_scope *ebb_scope_find_by_tag(ebb_pool *pool, const char *tag)
{
    ebb_scope key;

    if (!*tag)
        return &pool->heap.base_scope;
    (void)snprintf(key.tag, sizeof key.tag, "%s", tag);
    ebb_scope **found = tfind(&key, &pool->heap.tag_scopes, by_tag);
    return found ? *found : NULL;
}

ebb_status ebb_scope_new(ebb_pool *pool, uint64_t flags, const char *tag, ebb_scope **out)
{
    ebb_scope *scope = ebb_host_alloc(1, sizeof *scope);

    if (!scope)
        return ebb_fail_host();
    scope->pool = pool;
    scope->id = ++pool->heap.last_scope_id;
    scope->flags = flags & ~(uint64_t)EBB_SCOPE_KEEP_BACKED;
    scope->keep_backed = flags & EBB_SCOPE_KEEP_BACKED;
    (void)snprintf(scope->tag, sizeof scope->tag, "%s", tag ? tag : "");
    const ebb_scope *tags_own = ebb_scope_find_by_tag(pool, scope->tag);
    scope->asleep = tags_own && tags_own->asleep;
    list_append(&pool->heap.scopes, &scope->link);
    *out = scope;
    return EBB_OK;
}

ebb_status ebb_scope_of_tag(ebb_pool *pool, const char *tag, ebb_scope **out)
{
    ebb_scope *scope;

    *out = ebb_scope_find_by_tag(pool, tag);
    if (*out || !*tag)
        return EBB_OK;
    EBB_TRY(ebb_scope_new(pool, 0, tag, &scope));
    list_remove(&scope->link);
    if (!tsearch(scope, &pool->heap.tag_scopes, by_tag)) {
        free(scope);
        return ebb_fail_host();
    }
    scope->is_default = scope->unlisted = true;
    *out = scope;
    return EBB_OK;
}

void ebb_scopes_destroy(ebb_pool *pool)
{
    LIST_EACH(ebb_scope, scope, &pool->heap.scopes, link)
        if (!scope->is_default)
            free(scope);
    tdestroy(pool->heap.tag_scopes, free);
}

ebb_status ebb_scope_create(ebb_pool *pool, const ebb_scope_options *options, ebb_scope **out)
{
    ebb_scope_options known;
    ebb_scope *usual;

    EBB_REQUIRE(out);
    *out = NULL;
    EBB_REQUIRE_POOL(pool);
    EBB_TRY(ebb_struct_read(&known, sizeof known, options, "ebb_scope_options"));
    if (known.flags & ~(uint64_t)KNOWN_FLAGS)
        return ebb_fail(EBB_ERR_INVALID, "unknown scope flags %#llx",
                        (unsigned long long)known.flags);
    if (known.flags & EBB_SCOPE_HOST && pool->config.source.acquire)
        return ebb_fail(EBB_ERR_UNSUPPORTED, "a pool on a foreign allocator has no host scopes");
    if (known.flags & EBB_SCOPE_HOST)
        EBB_TRY(ebb_device_require_host_chunks(&pool->device, "a host scope"));
    if (known.tag)
        EBB_TRY(ebb_check_name(known.tag, "tag"));
    EBB_TRY(pool_default_scope(pool, &usual));
    bool awaits_tag = !known.tag && known.flags & EBB_SCOPE_PER_STREAM;
    pool_lock(pool);
    ebb_status status =
        ebb_scope_new(pool, known.flags, known.tag || awaits_tag ? known.tag : usual->tag, out);
    if (status == EBB_OK)
        (*out)->awaits_tag = awaits_tag;
    pool_unlock(pool);
    return status;
}

ebb_status ebb_scope_create_like(const ebb_scope *model, ebb_scope **out)
{
    EBB_REQUIRE(out);
    *out = NULL;
    EBB_REQUIRE(model);
    ebb_pool *pool = model->pool;
    EBB_REQUIRE_POOL(pool);
    pool_lock(pool);
    ebb_status status = ebb_scope_new(pool, model->flags, model->tag, out);
    if (status == EBB_OK) {
        (*out)->keep_backed = model->keep_backed;
        (*out)->awaits_tag = model->awaits_tag;
    }
    pool_unlock(pool);
    return status;
}

ebb_status ebb_scope_keep_backed(ebb_scope *scope, bool keep)
{
    EBB_REQUIRE(scope);
    ebb_pool *pool = scope->pool;
    EBB_REQUIRE_POOL(pool);
    pool_lock(pool);
    scope->keep_backed = keep;
    EACH_MEMBER(member, scope)
        member->keep_backed = keep;
    pool_unlock(pool);
    return EBB_OK;
}

static ebb_status keep_for_capture(ebb_scope *scope, const struct stream_call *call)
{
    ebb_pool *pool = scope->pool;
    struct capture *capture;

    if (call->capture == CU_CAPTURE_NONE)
        return ebb_fail(EBB_ERR_STATE, "the stream is not capturing a graph");
    if (call->capture == CU_CAPTURE_INVALIDATED)
        return EBB_OK;
    EBB_TRY(ebb_capture_of(pool, call->handle, &capture));
    pool_lock(pool);
    ebb_status status =
        scope->flags & EBB_SCOPE_PER_STREAM ? EBB_OK : ebb_capture_scope(capture, &scope);
    EACH_MEMBER(member, scope)
        if (status == EBB_OK)
            status = ebb_capture_scope(capture, &(ebb_scope *){member});
    pool_unlock(pool);
    return status;
}

ebb_status ebb_scope_keep_for_graph(ebb_scope *scope, ebb_stream stream)
{
    struct stream_call call;

    EBB_REQUIRE(scope);
    ebb_pool *pool = scope->pool;
    EBB_REQUIRE_POOL(pool);
    if (!(scope->flags & EBB_SCOPE_SHARED_BY_GRAPHS))
        return ebb_fail(EBB_ERR_INVALID,
                        "a graph can keep only a scope with EBB_SCOPE_SHARED_BY_GRAPHS");
    EBB_TRY(ebb_stream_enter(&pool->streams, pool->device.ordinal, stream, &call));
    ebb_status status = keep_for_capture(scope, &call);
    stream_leave(&call);
    return status;
}

static void close_one(ebb_scope *scope)
{
    scope->closed = scope->just_closed = true;
    scope->awaits_close = false;
    /* A replay may be under way, and a shortage has to wait for it. */
    if (scope->graphs)
        streams_reissue_seq(&scope->pool->streams);
}

ebb_status ebb_scope_close(ebb_scope *scope)
{
    EBB_REQUIRE(scope);
    ebb_pool *pool = scope->pool;
    EBB_REQUIRE_POOL(pool);
    pool_lock(pool);
    close_one(scope);
    EACH_MEMBER(member, scope)
        close_one(member);
    pool_unlock(pool);
    return EBB_OK;
}

uint64_t ebb_scope_id(const ebb_scope *scope)
{
    return scope ? scope->id : 0;
}

static size_t free_bytes_in(struct space *space)
{
    size_t bin_set = BINS_READY;
    size_t bytes = 0;

    do {
        struct bins *bins = space_bins(space, bin_set);
        for (struct range *range = ebb_bins_first(bins, 0); range;
             range = ebb_bins_next(bins, range))
            bytes += range->bytes;
    } while (space_next_bin_set(space, &bin_set));
    return bytes;
}

size_t ebb_scope_free_bytes(const ebb_scope *scope)
{
    size_t bytes = 0;

    for (int kind = 0; kind < SPACE_KIND_COUNT; kind++)
        if (scope->spaces[kind])
            bytes += free_bytes_in(scope->spaces[kind]);
    return bytes;
}

static bool is_over(const ebb_scope *scope)
{
    return scope->closed && !scope->graphs;
}

static bool has_spaces(const ebb_scope *scope)
{
    for (int kind = 0; kind < SPACE_KIND_COUNT; kind++)
        if (scope->spaces[kind])
            return true;
    return false;
}

ebb_status ebb_scopes_sweep(ebb_pool *pool, bool all)
{
    EACH_SPACE(space, pool) {
        pool_lock(pool);
        bool over = is_over(space->scope);
        pool_unlock(pool);
        /* An open scope keeps its addresses, as its user may allocate at them again. */
        if (!over && !(space->scope->is_default && (all || *space->scope->tag)))
            continue;
        EBB_TRY(ebb_space_unreserve_unused(space));
        pool_lock(pool);
        if (list_is_empty(&space->extents))
            ebb_space_destroy(space);
        pool_unlock(pool);
    }
    pool_lock(pool);
    LIST_EACH(ebb_scope, scope, &pool->heap.scopes, link) {
        if (has_spaces(scope))
            continue;
        if (is_over(scope) && !scope->awaits_close) {
            list_remove(&scope->link);
            free(scope);
        } else if (scope->is_default && !scope->asleep && !scope->dormant) {
            list_remove(&scope->link);
            scope->unlisted = true;
        }
    }
    pool_unlock(pool);
    return EBB_OK;
}
