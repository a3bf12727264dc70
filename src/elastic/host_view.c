/* Finds sleeping bytes in their tag's stash. */
#include "elastic/tag.h"

/* A call that failed may have left some of its runs on the device. */
static bool is_saved(const struct tag *tag)
{
    for (size_t i = 0; i < tag->run_count; i++)
        if (!tag->runs[i].saved)
            return false;
    return tag->run_count > 0;
}

static ebb_status open_view(struct tag *tag, ebb_span span, void **data, ebb_host_view **out)
{
    uintptr_t start = (uintptr_t)span.ptr;
    size_t index = ebb_pieces_find(tag, start);
    struct driver_guard guard;

    if (!is_saved(tag))
        return ebb_fail(EBB_ERR_STATE, "the block at %p is not asleep", span.ptr);
    if (index == tag->piece_count || tag->pieces[index].start > start ||
        span.bytes > tag->pieces[index].end - start)
        return ebb_fail(EBB_ERR_STATE, "the sleep has not saved the %zu bytes at %p", span.bytes,
                        span.ptr);
    EBB_TRY(pool_enter_driver(tag->pool, &guard));
    ebb_status status = ebb_stash_view(&tag->stash, out);
    ebb_driver_leave(&guard);
    if (status == EBB_OK)
        *data = (*out)->base + tag->pieces[index].offset + (start - tag->pieces[index].start);
    return status;
}

ebb_status ebb_host_view_open(ebb_pool *pool, ebb_span span, void **data, ebb_host_view **out)
{
    struct wait wait = {0};
    struct tag *tag;
    bool claimed;

    EBB_REQUIRE(data);
    EBB_REQUIRE(out);
    *data = NULL;
    *out = NULL;
    EBB_TRY(ebb_tag_at(pool, span.ptr, &tag));
    for (;;) {
        EBB_TRY(ebb_tag_try_claim(tag, &claimed));
        if (claimed)
            break;
        EBB_TRY(ebb_tag_await_user(&wait));
    }
    ebb_status status = open_view(tag, span, data, out);
    tag->user = NULL;
    return status;
}
