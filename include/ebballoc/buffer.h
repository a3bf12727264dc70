/*
 * ebballoc: buffers that grow and shrink with no copy and no change of address.
 *
 * A buffer is a range of addresses, cut into pages. A committed page has memory, and is a live
 * block of the pool. One thread at a time may use a buffer.
 */
#ifndef EBBALLOC_BUFFER_H
#define EBBALLOC_BUFFER_H

#include <ebballoc/ebballoc.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ebb_buffer ebb_buffer;

/**
 * In place of a stream, in this header alone: new pages are usable at once on any stream, and
 * old ones are freed as by ebb_free_any_stream.
 */
#define EBB_BUFFER_ANY_STREAM ((ebb_stream)UINTPTR_MAX)

typedef struct ebb_buffer_options {
    size_t struct_size;
    size_t page_bytes;  /* a multiple of the granularity, 2 MiB; default the pool's chunk size */
    size_t ahead_bytes; /* ebb_buffer_resize keeps so much more committed, in the background */
    ebb_owner *owner;   /* default: the owner named "default" */
    const char *tag;    /* the name that it sleeps and wakes under; copied */
} ebb_buffer_options;

/** Reserves addresses for `max_bytes`, and commits none. `options` may be NULL. */
EBB_API EBB_NODISCARD ebb_status ebb_buffer_create(ebb_pool *pool, size_t max_bytes,
                                                   const ebb_buffer_options *options,
                                                   ebb_buffer **out);

/**
 * Frees every page behind `stream`, and then the handle. On failure the buffer still exists.
 * Destroying the pool frees the handle too.
 */
EBB_API ebb_status ebb_buffer_destroy(ebb_buffer *buffer, ebb_stream stream);

/** The first address. It never changes. */
EBB_API void *ebb_buffer_data(const ebb_buffer *buffer);

/**
 * Sets the size: the first `bytes` are committed. Growing commits the pages up to there, as
 * ebb_buffer_commit does, and changes nothing if it fails. Shrinking decommits every page beyond
 * `bytes` and `ahead_bytes`; if that fails the size is the new one, and some pages are left.
 */
EBB_API EBB_NODISCARD ebb_status ebb_buffer_resize(ebb_buffer *buffer, size_t bytes,
                                                   ebb_stream stream);

/**
 * Commits every page that the range touches, for work queued on `stream` from now on. Pages that
 * are committed keep their contents; new ones hold undefined bytes. If another stream's earlier
 * work may still use a page's memory, this waits for it.
 * On failure no page has changed. It is legal while `stream` captures, and is not captured.
 */
EBB_API EBB_NODISCARD ebb_status ebb_buffer_commit(ebb_buffer *buffer, size_t offset, size_t bytes,
                                                   ebb_stream stream);

/**
 * Has a background thread commit the range, so that a later ebb_buffer_commit or
 * ebb_buffer_resize finds it done. It stops in silence where memory is short. In a pool with
 * EBB_POOL_NO_THREAD, ebb_pool_maintain does the work.
 */
EBB_API EBB_NODISCARD ebb_status ebb_buffer_commit_ahead(ebb_buffer *buffer, size_t offset,
                                                         size_t bytes);

/**
 * Frees the pages that lie wholly in the range, behind the work queued on `stream` so far.
 * Returns EBB_ERR_STATE if the range begins below the size, or if `stream` is capturing.
 */
EBB_API EBB_NODISCARD ebb_status ebb_buffer_decommit(ebb_buffer *buffer, size_t offset,
                                                     size_t bytes, ebb_stream stream);

/** Whether every byte of the range is committed. False for a range outside the buffer. */
EBB_API bool ebb_buffer_is_committed(const ebb_buffer *buffer, size_t offset, size_t bytes);

typedef struct ebb_buffer_info {
    size_t struct_size;
    size_t bytes; /* the size */
    size_t max_bytes;
    size_t page_bytes;
    size_t committed_bytes;
} ebb_buffer_info;

EBB_API EBB_NODISCARD ebb_status ebb_describe_buffer(const ebb_buffer *buffer,
                                                     ebb_buffer_info *out);

#ifdef __cplusplus
}
#endif

#endif
