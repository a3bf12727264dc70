/*
 * ebballoc: giving tagged memory back to the driver for a while, and keeping its addresses.
 *
 * A NULL `pool` means the process-wide pools of all devices.
 */
#ifndef EBBALLOC_SLEEP_H
#define EBBALLOC_SLEEP_H

#include <ebballoc/scope.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * A stretch of some threads' work. In every pool, it gives its tag to their blocks that name no
 * scope, and to their new scopes and buffers that name no tag. Its calls are thread-safe, and make
 * no driver call.
 */
typedef struct ebb_region ebb_region;

/** Opens a region inside this thread's, and moves the thread into it. A NULL `tag` means none. */
EBB_API EBB_NODISCARD ebb_status ebb_region_begin(const char *tag, ebb_region **out);

/**
 * Ends a region from ebb_region_begin, and gives up that handle. All threads in it go back to the
 * nearest open region around it. Regions may end in any order, and on any thread.
 */
EBB_API void ebb_region_end(ebb_region *region);

/** A reference to this thread's region, or NULL, to pass to a thread that works for this one. */
EBB_API EBB_NODISCARD ebb_region *ebb_region_current(void);

/** Moves this thread into `region`, which may have ended, or with NULL out of any. */
EBB_API void ebb_region_join(ebb_region *region);

/** The tag of this thread's region, or NULL. It is valid for the life of the process. */
EBB_API const char *ebb_region_tag(void);

/** Gives up a reference from ebb_region_current. Ignores NULL. */
EBB_API void ebb_region_release(ebb_region *region);

/**
 * From now on, gives `tag` in the same way on every thread that is in no region. A NULL `tag` ends
 * that. With a NULL `pool` it makes no driver call, and also reaches pools that are made later.
 */
EBB_API EBB_NODISCARD ebb_status ebb_set_tag(ebb_pool *pool, const char *tag);

/** Whether a block that this thread allocates now, naming no scope, gets a tag. */
EBB_API bool ebb_pool_is_tagging(ebb_pool *pool);

/** Whether this process has ever given a tag to a region or to ebb_set_tag. */
EBB_API bool ebb_tags_are_used(void);

enum ebb_sleep_flags {
    /* Save nothing. The contents are undefined afterwards, even if the sleep fails. */
    EBB_SLEEP_DISCARD = 1 << 0,
};

/**
 * Waits for the work queued in the caller's context, and in the primary contexts of the device and
 * its enabled peers. Then it copies the tag's memory to the host, and
 * gives it back to the driver. Until the wake, its blocks can be freed, but no work may touch them
 * and nothing can be allocated under the tag. Like cudaFree, it is illegal beside a capture.
 *
 * Does no harm if the tag is asleep. Returns EBB_ERR_STATE for a pinned or exported block,
 * EBB_ERR_HOST_MEMORY if the copy has no room, and EBB_ERR_INVALID for an unknown tag.
 * After a failure the tag is awake and intact, unless even undoing the sleep failed: then it is
 * asleep, with nothing lost, and the message says so.
 */
EBB_API EBB_NODISCARD ebb_status ebb_sleep(ebb_pool *pool, const char *tag, uint64_t flags);

typedef struct ebb_span {
    const void *ptr;
    size_t bytes;
} ebb_span;

/**
 * ebb_sleep that does the opposite for some bytes: with EBB_SLEEP_DISCARD only these are saved, and
 * without it only these are lost. Spans may overlap, and come in any order. One that does not begin
 * and end in live blocks of the tag gives EBB_ERR_INVALID.
 */
EBB_API EBB_NODISCARD ebb_status ebb_sleep_except(ebb_pool *pool, const char *tag, uint64_t flags,
                                                  const ebb_span *spans, size_t count);

/**
 * ebb_sleep for every tag and for the memory that has none, so that the pool holds nothing on the
 * device. Until the next wake of any tag, which brings the untagged memory back too, nothing can be
 * allocated.
 */
EBB_API EBB_NODISCARD ebb_status ebb_sleep_all(ebb_pool *pool);

enum ebb_wake_flags {
    /* Keep the pinned host memory for the next sleep. A wake without this flag frees it. */
    EBB_WAKE_KEEP_HOST = 1 << 0,
};

/**
 * Backs the same addresses again and restores their contents. Any stream can use them at once.
 *
 * Does no harm if the tag is awake. If memory is short it uses idle chunks and asks the pressure
 * callbacks, and then returns EBB_ERR_NO_MEMORY, as it does if an owner would pass its limit. After
 * any failure the tag is asleep and intact. To find that memory it calls ebb_pool_trim, and so can
 * break a capture where a trim can.
 */
EBB_API EBB_NODISCARD ebb_status ebb_wake(ebb_pool *pool, const char *tag, uint64_t flags);

/** ebb_wake for all that is asleep. */
EBB_API EBB_NODISCARD ebb_status ebb_wake_all(ebb_pool *pool, uint64_t flags);

/**
 * ebb_sleep and ebb_wake at once, on both directions of the bus. The waking tag takes memory only
 * as the other gives it up, so the two need not fit together. Without EBB_WAKE_KEEP_HOST, it also
 * hands its host memory to the other as it wakes. A failure undoes both halves.
 */
EBB_API EBB_NODISCARD ebb_status ebb_swap(ebb_pool *pool, const char *to_sleep,
                                          uint64_t sleep_flags, const char *to_wake,
                                          uint64_t wake_flags);

typedef struct ebb_host_view ebb_host_view;

/**
 * Gives the host address of sleeping bytes, with no copy. It is pinned memory, and what is written
 * there before the wake reaches the device. The address is valid until the view is closed: after
 * the wake it shows what the wake restored. A forked child cannot use it.
 *
 * Returns EBB_ERR_STATE if the bytes are awake or were not saved.
 */
EBB_API EBB_NODISCARD ebb_status ebb_host_view_open(ebb_pool *pool, ebb_span span, void **data,
                                                    ebb_host_view **out);

/** Makes no driver call, and works after the pool's end. Ignores NULL. */
EBB_API void ebb_host_view_close(ebb_host_view *view);

/** The tag of the live block around `ptr`, or "" if it has none. Fails as ebb_lookup does. */
EBB_API EBB_NODISCARD ebb_status ebb_tag_of(ebb_pool *pool, const void *ptr,
                                            char tag[EBB_MAX_NAME + 1]);

typedef struct ebb_tag_info {
    size_t struct_size;
    size_t live_bytes;
    size_t held_bytes;   /* device memory under its addresses */
    size_t asleep_bytes; /* what a wake needs */
    size_t host_bytes;   /* pinned for its contents, or kept for its next sleep */
    bool asleep;
} ebb_tag_info;

EBB_API EBB_NODISCARD ebb_status ebb_describe_tag(ebb_pool *pool, const char *tag,
                                                  ebb_tag_info *out);

#ifdef __cplusplus
}
#endif

#endif
