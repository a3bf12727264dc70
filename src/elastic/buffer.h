/*
 * A buffer is a scope with one extent, and each committed page a block at its own address. So the
 * pool counts pages, limits them, orders them on streams, backs them from idle chunks and puts
 * them to sleep as it does any block, and it alone knows which are committed.
 */
#ifndef EBB_ELASTIC_BUFFER_H
#define EBB_ELASTIC_BUFFER_H

#include "elastic/elastic.h"

#include <ebballoc/buffer.h>

struct ebb_buffer {
    ebb_pool *pool;
    struct elastic *elastic;
    ebb_scope *scope;
    ebb_owner *owner;
    const struct extent *extent; /* whole pages; NULL once the pool has taken them */
    uintptr_t base;
    struct fences committers; /* in whose order pages were committed; written under `lock` */
    size_t max_bytes;
    size_t page_bytes;
    size_t ahead_bytes;
    size_t bytes;
    uintptr_t wished_end; /* resizes have asked for the pages up to here */
    struct list link;
};

/* Whole pages. */
struct pages {
    uintptr_t start;
    uintptr_t end;
};

/* ---- buffer.c ---- */

/* Leaves the pages to the pool. The handle then refuses everything but its destruction. */
void ebb_buffer_end(ebb_buffer *buffer);

/* Ends it, and frees the handle. */
void ebb_buffer_forget(ebb_buffer *buffer);

/* ---- pages.c; need no lock ---- */

/* The first page that is committed, or that is not; `pages.end` if there is none. */
uintptr_t ebb_pages_find(const ebb_buffer *buffer, struct pages pages, bool committed);

ebb_status ebb_pages_commit(ebb_buffer *buffer, struct pages pages, ebb_stream stream);
ebb_status ebb_pages_decommit(const ebb_buffer *buffer, struct pages pages, ebb_stream stream);

/* Refuses a stream that cannot decommit. */
ebb_status ebb_pages_check_stream(const ebb_buffer *buffer, ebb_stream stream);

/* Commits a page if that takes neither a wait nor a last resort, and tells whether it is. */
bool ebb_page_try_commit(const ebb_buffer *buffer, uintptr_t page);

/* ---- ahead.c; need no lock ---- */

void ebb_ahead_init(struct ahead *ahead);
void ebb_ahead_stop(struct ahead *ahead);
void ebb_ahead_destroy(struct ahead *ahead);

ebb_status ebb_ahead_wish(const ebb_buffer *buffer, struct pages pages);

/* When this returns, no earlier wish will commit one of these pages any more. */
void ebb_ahead_cancel(const ebb_buffer *buffer, struct pages pages);

/* Serves every wish on the caller's thread. */
void ebb_ahead_serve(struct ahead *ahead);

#endif
