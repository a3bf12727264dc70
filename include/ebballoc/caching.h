/*
 * ebballoc: standing in for a caching allocator, such as PyTorch's or CuPy's.
 *
 * Those give a freed block only to the stream that allocated it, and unmap nothing until they are
 * emptied or run out. Programs lean on both. A caching owner gives them the same safety, and still
 * shares its memory. This header is for adapters; other programs need none of it.
 */
#ifndef EBBALLOC_CACHING_H
#define EBBALLOC_CACHING_H

#include <ebballoc/scope.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * From now on, a block of this owner serves the stream that frees it at once, and no other stream,
 * process or unmap until the work that every watched stream had queued at the free has ended.
 * If a living graph was captured while the block lived, it serves nobody until that graph ends,
 * until ebb_owner_empty_cache, or until a request would otherwise fail.
 */
EBB_API EBB_NODISCARD ebb_status ebb_owner_set_caching(ebb_owner *owner);

/**
 * Lets go of the owner's freed blocks that graphs may reach: all, or with a `scope_id` those of one
 * scope. A trim then gives them back. Those that were freed in a capture stay.
 */
EBB_API ebb_status ebb_owner_empty_cache(ebb_owner *owner, uint64_t scope_id);

/** What a live block was asked for with, so that an adapter needs no table of its own. */
typedef struct ebb_block_record {
    size_t struct_size;
    size_t bytes; /* 0 if none of the owner's blocks starts there */
    size_t unused_bytes;
    ebb_stream stream;
    void *user_data;
} ebb_block_record;

/**
 * Unlike ebb_lookup, it leaves the block in its stream's cache, and takes only that stream's lock
 * if `hint` names it. Any hint gives the same result, even a stream that is gone.
 */
EBB_API EBB_NODISCARD ebb_status ebb_owner_read_record(ebb_owner *owner, const void *ptr,
                                                       ebb_stream hint, ebb_block_record *out);

/** The same, and sets the block's user_data to NULL. So only one caller ever gets it. */
EBB_API EBB_NODISCARD ebb_status ebb_owner_take_record(ebb_owner *owner, const void *ptr,
                                                       ebb_stream hint, ebb_block_record *out);

/*
 * The next six speak to every pool with a caching owner that `device` can access, present or
 * future. They create no pool. Default and long-lived streams are always watched.
 */

/** ebb_stream_declare_long_lived for a stream that its framework has created. */
EBB_API EBB_NODISCARD ebb_status ebb_watch_stream(int device, ebb_stream stream);

/** Call it before destroying that stream. Does nothing for a stream that is not watched. */
EBB_API ebb_status ebb_unwatch_stream(ebb_stream stream);

/**
 * Watches a stream that may be destroyed at any time, or the per-thread stream, while it is this
 * thread's current one. Only this thread's own calls use the handle. Calls may nest.
 */
EBB_API EBB_NODISCARD ebb_status ebb_enter_stream(int device, ebb_stream stream);

/** Ends that, on the same thread, with a fence behind the stream's work. */
EBB_API ebb_status ebb_leave_stream(ebb_stream stream);

/**
 * Ends it without a fence, for a stream that may be gone. Later frees then serve only their own
 * streams, until it is entered again or until ebb_pool_fence_context.
 */
EBB_API ebb_status ebb_abandon_stream(ebb_stream stream);

/**
 * Says that the graph that `stream` is capturing may reach every caching owner's block that is live
 * now. Call it after the capture's start and before its end. Does nothing outside a capture.
 */
EBB_API EBB_NODISCARD ebb_status ebb_note_capture(int device, ebb_stream stream);

/**
 * Frees a caching owner's or a foreign source's block without touching its stream, which may have
 * been destroyed. The memory serves that stream at once, and others when the pool has met it again,
 * or after ebb_pool_fence_context.
 */
EBB_API ebb_status ebb_free_deferred(ebb_pool *pool, void *ptr);

/**
 * Puts a fence behind the whole context for all that waits for a stream which the pool cannot
 * reach. Does nothing if there is no such memory, or a watched stream is capturing. Like cudaFree
 * it breaks other captures, so call it only when the cache is emptied, or from a pressure callback.
 */
EBB_API ebb_status ebb_pool_fence_context(ebb_pool *pool);

/**
 * Whether a scope that is awake has a chunk's worth of memory, or a source's whole segment, with no
 * live block. It may be closed or have ended; 0 stands for every scope. Calls no driver function.
 */
EBB_API EBB_NODISCARD ebb_status ebb_pool_has_idle(ebb_pool *pool, uint64_t scope_id, bool *out);

/*
 * A *quota* is a framework's own bound on its memory, such as a memory fraction. It stands beside
 * the limits that the user sets, and the least binds. Statistics show the limit that binds.
 */

/**
 * Caps the owner's live bytes, less those that are asleep, together with the memory of sources
 * that are charged to it. EBB_NO_LIMIT lifts the quota. With `bounds_held`, if no other owner has a
 * block that is awake, it caps the pool's held bytes too, until a request runs short that is
 * another owner's or lies beside another's blocks. Idle memory over that cap is given back.
 */
EBB_API EBB_NODISCARD ebb_status ebb_owner_set_quota(ebb_owner *owner, size_t bytes,
                                                     bool bounds_held);

typedef enum ebb_bound {
    EBB_BOUND_CARD = 0,
    EBB_BOUND_POOL = 1,  /* the pool's limit */
    EBB_BOUND_OWNER = 2, /* the limit that the user gave the owner */
    EBB_BOUND_QUOTA = 3,
} ebb_bound;

/** For an error's text: the bound that the owner's request meets first, and its size. */
EBB_API EBB_NODISCARD ebb_status ebb_owner_find_bound(ebb_owner *owner, size_t bytes,
                                                      size_t card_free_bytes, ebb_bound *out,
                                                      size_t *out_limit);

#ifdef __cplusplus
}
#endif

#endif
