/* ebballoc: owners, which count blocks, and scopes, which keep them apart. */
#ifndef EBBALLOC_SCOPE_H
#define EBBALLOC_SCOPE_H

#include <ebballoc/ebballoc.h>

#ifdef __cplusplus
extern "C" {
#endif

#define EBB_MAX_OWNERS 256
#define EBB_MAX_NAME 63 /* bytes in an owner's name or a tag */

/** Finds or makes the owner called `name`. It lasts as long as the pool. */
EBB_API EBB_NODISCARD ebb_status ebb_pool_owner(ebb_pool *pool, const char *name, ebb_owner **out);

/** Caps the owner's live bytes, less those that are asleep. EBB_NO_LIMIT lifts the cap. */
EBB_API EBB_NODISCARD ebb_status ebb_owner_set_limit(ebb_owner *owner, size_t bytes);

enum ebb_scope_flags {
    /* Freed addresses stay backed, and only this scope reuses them, until it is closed. */
    EBB_SCOPE_KEEP_BACKED = 1 << 0,
    /*
     * Captures allocate in this scope itself, one capture at a time, and reuse one another's
     * freed blocks. So its graphs must not run at the same time, and must be launched after
     * the earlier work of their capture streams. It is kept backed while one of them lives.
     * Whichever capture frees one of its blocks, the scope may reuse the block at once.
     * Without this flag each capture gets a scope of its own.
     */
    EBB_SCOPE_SHARED_BY_GRAPHS = 1 << 1,
    /* Backed by host memory that the device can address. */
    EBB_SCOPE_HOST = 1 << 2,
    /*
     * Each stream handle has addresses of its own, as in a caching allocator's private pool. So a
     * replay that writes to a freed block harms no other stream, and places do not depend on how
     * far streams have come. Without a tag, it takes the one in force at its first tagged request.
     */
    EBB_SCOPE_PER_STREAM = 1 << 3,
};

typedef struct ebb_scope_options {
    size_t struct_size;
    uint64_t flags;  /* ebb_scope_flags */
    const char *tag; /* the name that it sleeps and wakes under; copied */
} ebb_scope_options;

/** A scope has its own addresses, and shares idle chunks with the rest of the pool. */
EBB_API EBB_NODISCARD ebb_status ebb_scope_create(ebb_pool *pool, const ebb_scope_options *options,
                                                  ebb_scope **out);

/** Another scope with the flags and the tag of `model`, whatever tag is in force by now. */
EBB_API EBB_NODISCARD ebb_status ebb_scope_create_like(const ebb_scope *model, ebb_scope **out);

/** Turns EBB_SCOPE_KEEP_BACKED on or off. Addresses that have lost their backing do not regain it.
 */
EBB_API EBB_NODISCARD ebb_status ebb_scope_keep_backed(ebb_scope *scope, bool keep);

/**
 * Makes the graph that `stream` is capturing one of the scope's graphs, as an allocation would. The
 * graph may then use blocks of the scope that are freed before it ends: they stay backed, and only
 * the scope reuses them. The scope needs EBB_SCOPE_SHARED_BY_GRAPHS. With EBB_SCOPE_PER_STREAM this
 * covers the streams that have allocated in it so far.
 */
EBB_API EBB_NODISCARD ebb_status ebb_scope_keep_for_graph(ebb_scope *scope, ebb_stream stream);

/** How many sets of addresses a scope with EBB_SCOPE_PER_STREAM has so far; 0 for any other. */
EBB_API size_t ebb_scope_member_count(const ebb_scope *scope);

/**
 * Lets go of what a graph keeps, for a graph that the driver is never told to destroy. It must not
 * be capturing or running, and must never be launched again. `capture_id` is the one that
 * cuStreamGetCaptureInfo gave. For a graph that keeps nothing in this pool, it does nothing.
 */
EBB_API EBB_NODISCARD ebb_status ebb_pool_forget_graph(ebb_pool *pool, uint64_t capture_id);

/** Gives up the handle. Live blocks stay valid, and the scope ends after the last one. */
EBB_API ebb_status ebb_scope_close(ebb_scope *scope);

/** The number by which ebb_block_info names the scope. Unique in the pool, and never 0. */
EBB_API uint64_t ebb_scope_id(const ebb_scope *scope);

/** ebb_pool_trim for the idle chunks of one scope, which may be closed or have ended. */
EBB_API ebb_status ebb_pool_trim_scope(ebb_pool *pool, uint64_t scope_id);

#ifdef __cplusplus
}
#endif

#endif
