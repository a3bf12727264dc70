/* Commits and decommits a buffer's pages. */
#include "elastic/buffer.h"
#include "pool/export.h"
#include "pool/order.h"

#include <stdlib.h>
#include <string.h>

uintptr_t ebb_pages_find(const ebb_buffer *buffer, struct pages pages, bool committed)
{
    ebb_pool *pool = buffer->pool;

    if (pages.start >= pages.end)
        return pages.end;
    pool_lock(pool);
    const struct range *range = ebb_index_range(&pool->index, buffer->extent, pages.start);
    while (range && range->addr < pages.end && (range->kind == RANGE_LIVE) != committed)
        range = range->next;
    uintptr_t page = range ? max_size(range->addr, pages.start) : pages.end;
    pool_unlock(pool);
    return min_size(page, pages.end);
}

/* Steps `page` through those that are committed, or that are not. */
#define EACH_PAGE(page, buffer, within, committed)                                                 \
    for (uintptr_t page = ebb_pages_find(buffer, within, committed); page < (within).end;          \
         page = ebb_pages_find(buffer, (struct pages){page + (buffer)->page_bytes, (within).end},  \
                               committed))

static bool is_committed(const ebb_buffer *buffer, uintptr_t page)
{
    return ebb_pages_find(buffer, (struct pages){page, page + buffer->page_bytes}, true) == page;
}

static ebb_status is_capturing(const ebb_buffer *buffer, ebb_stream stream, bool *capturing)
{
    ebb_pool *pool = buffer->pool;
    struct stream_call call;

    *capturing = false;
    if (stream == EBB_BUFFER_ANY_STREAM)
        return EBB_OK;
    EBB_TRY(ebb_stream_enter(&pool->streams, pool->device.ordinal, stream, &call));
    *capturing = call.capture != CU_CAPTURE_NONE;
    stream_leave(&call);
    return EBB_OK;
}

static bool has_stale(const ebb_buffer *buffer, struct pages pages)
{
    ebb_pool *pool = buffer->pool;

    pool_lock(pool);
    const struct range *range = ebb_index_range(&pool->index, buffer->extent, pages.start);
    while (range && range->addr < pages.end && range->kind != RANGE_STALE)
        range = range->next;
    bool found = range && range->addr < pages.end;
    pool_unlock(pool);
    return found;
}

/* A page whose chunk went elsewhere is still mapped, and the pool would take that for a shortage.
 */
static ebb_status unmap_old_pages(const ebb_buffer *buffer, struct pages pages)
{
    ebb_pool *pool = buffer->pool;
    struct driver_guard guard;

    if (!has_stale(buffer, pages))
        return EBB_OK;
    EBB_TRY(pool_enter_driver(pool, &guard));
    ebb_status status = ebb_streams_poll(&pool->streams, (struct poll){.patient = true});
    pthread_mutex_lock(&pool->slow_lock);
    if (status == EBB_OK)
        status = ebb_reap(pool);
    pthread_mutex_unlock(&pool->slow_lock);
    ebb_driver_leave(&guard);
    return status;
}

bool ebb_page_try_commit(const ebb_buffer *buffer, uintptr_t page)
{
    struct driver_guard guard;
    struct order order = {
        .pool = buffer->pool,
        .bytes = buffer->page_bytes,
        .span = buffer->page_bytes,
        .alignment = BLOCK_UNIT,
        .flags = EBB_ALLOC_READY,
        .address = page,
        .owner = buffer->owner,
        .scope = buffer->scope,
        .kind = SPACE_LARGE,
    };

    if (!is_committed(buffer, page) &&
        unmap_old_pages(buffer, (struct pages){page, page + order.span}) == EBB_OK &&
        pool_enter_driver(buffer->pool, &guard) == EBB_OK) {
        (void)ebb_order_miss(&order, order.kind);
        ebb_driver_leave(&guard);
    }
    return is_committed(buffer, page);
}

struct commit {
    const ebb_buffer *buffer;
    ebb_request request;
    void **added;
    size_t added_count;
    size_t added_capacity;
};

static ebb_status add_page(struct commit *commit, uintptr_t page)
{
    void *block;

    if (!ebb_host_grow(&commit->added, &commit->added_capacity, commit->added_count + 1,
                       sizeof block))
        return ebb_fail_host();
    commit->request.address = (void *)page;
    ebb_status status = ebb_alloc_with(commit->buffer->pool, &commit->request, &block);
    if (status == EBB_OK)
        commit->added[commit->added_count++] = block;
    /* The background thread may have come first. */
    return status == EBB_ERR_STATE && is_committed(commit->buffer, page) ? EBB_OK : status;
}

/* A page in a stream's order may have earlier work pending, and so needs a fence. */
static void take_back(const struct commit *commit)
{
    ebb_pool *pool = commit->buffer->pool;
    char cause[EBB_MESSAGE_BYTES];

    memcpy(cause, ebb_last_error(), sizeof cause);
    for (size_t i = 0; i < commit->added_count; i++)
        (void)(commit->request.flags & EBB_ALLOC_READY
                   ? ebb_free_idle(pool, commit->added[i])
                   : ebb_free(pool, commit->added[i], commit->request.stream));
    ebb_set_error("%s", cause);
}

/* So that a hopeless request does not first take all the memory there is. */
static ebb_status check_possible(const ebb_buffer *buffer, struct pages pages)
{
    ebb_pool *pool = buffer->pool;

    pool_lock(pool);
    size_t most = min_size(min_size(pool->device.total_bytes, pool->ledger.now.limit_bytes),
                           buffer->owner->limit_bytes);
    pool_unlock(pool);
    if (pages.end - pages.start > most)
        return ebb_fail(EBB_ERR_NO_MEMORY, "device %d and the limits allow %s at most",
                        pool->device.ordinal, ebb_size_text(most).text);
    return EBB_OK;
}

static ebb_status add_pages(struct commit *commit, struct pages pages, ebb_stream stream)
{
    const ebb_buffer *buffer = commit->buffer;
    bool capturing;

    EBB_TRY(check_possible(buffer, pages));
    EBB_TRY(is_capturing(buffer, stream, &capturing));
    EBB_TRY(unmap_old_pages(buffer, pages));
    if (capturing || stream == EBB_BUFFER_ANY_STREAM)
        commit->request.flags = EBB_ALLOC_READY;
    else
        commit->request.stream = stream;
    EACH_PAGE(page, buffer, pages, false)
    {
        EBB_TRY(add_page(commit, page));
    }
    return EBB_OK;
}

ebb_status ebb_pages_commit(const ebb_buffer *buffer, struct pages pages, ebb_stream stream)
{
    struct commit commit = {
        .buffer = buffer,
        .request = {.struct_size = sizeof(ebb_request),
                    .bytes = buffer->page_bytes,
                    .owner = buffer->owner,
                    .scope = buffer->scope},
    };

    pages.start = ebb_pages_find(buffer, pages, false);
    if (pages.start == pages.end)
        return EBB_OK;
    ebb_status status = add_pages(&commit, pages, stream);
    if (status != EBB_OK) {
        take_back(&commit);
        ebb_set_error("cannot commit %s of the buffer at %p: %s",
                      ebb_size_text(pages.end - pages.start).text, (void *)buffer->extent->base,
                      ebb_last_error());
    }
    free(commit.added);
    return status;
}

ebb_status ebb_pages_check_stream(const ebb_buffer *buffer, ebb_stream stream)
{
    bool capturing;

    EBB_TRY(is_capturing(buffer, stream, &capturing));
    if (capturing)
        return ebb_fail(EBB_ERR_STATE, "a capturing stream cannot decommit a buffer's pages");
    return EBB_OK;
}

ebb_status ebb_pages_decommit(const ebb_buffer *buffer, struct pages pages, ebb_stream stream)
{
    ebb_ahead_cancel(buffer, pages);
    EACH_PAGE(page, buffer, pages, true)
    {
        EBB_TRY(stream == EBB_BUFFER_ANY_STREAM ? ebb_free_any_stream(buffer->pool, (void *)page)
                                                : ebb_free(buffer->pool, (void *)page, stream));
    }
    return EBB_OK;
}
