/* Giving memory back to the driver. It has no state of its own. */
#ifndef EBB_POOL_RECLAIM_RECLAIM_H
#define EBB_POOL_RECLAIM_RECLAIM_H

#include "pool/block/block.h"

/* ---- idle.c; needs slow_lock, and not `lock` ---- */

struct idle_rule {
    bool ready_only; /* leave what still has work pending */
    bool by_age;     /* leave what has not idled for the release delay */
    bool contiguous_only;
    bool host_only;
    size_t *retired_bytes; /* if not NULL: counts them, on from its value */
    size_t device_bytes;   /* if not 0: only device memory, and stop after this much */
    uint64_t scope_id;     /* if not 0: only this scope */
    uintptr_t address;     /* if not 0: only the mapping that starts there */
    const char *tag;       /* if not NULL: only its scopes, and their chunks even in their sleep */
};

/* Queues the unmaps of idle mappings, and forgets those whose memory has gone to sleep. */
ebb_status ebb_retire_idle(ebb_pool *pool, struct idle_rule rule);

/* ---- release.c ---- */

/* Picks pending unmaps that may happen now. Needs slow_lock and `lock`. */
size_t ebb_unmaps_collect(ebb_pool *pool, struct range **batch, size_t capacity);

/* Makes one of them unmapped, once its memory is gone. Needs the same. */
void ebb_unmap_finish(ebb_pool *pool, struct range *old);

/* Makes the pending unmaps whose fences have passed. Needs slow_lock and a driver guard. */
ebb_status ebb_reap(ebb_pool *pool);

/* The same after a failure, whose message it keeps. */
void ebb_reap_quietly(ebb_pool *pool);

/* Waits a moment for the report that the graphs of closed scopes have ended. Needs no lock. */
ebb_status ebb_await_ending_graphs(ebb_pool *pool, enum graph_waiter waiter);

/* Retires by `rule` and reaps, letting other threads in between. Needs a guard and no lock. */
ebb_status ebb_release_idle(ebb_pool *pool, struct idle_rule rule);

/* Waits until no unmap is pending, as far as waiting can help. Needs a guard and no lock. */
ebb_status ebb_drain_unmaps(ebb_pool *pool);

/* The same for at most `timeout_ns`, with no fence that breaks captures. Giving up is no error. */
ebb_status ebb_await_unmaps(ebb_pool *pool, uint64_t timeout_ns);

/* ---- segments.c; needs no lock, and no driver guard may be open ---- */

/* NULL if the source, or the quota that it is charged to, has no room. */
void *ebb_source_acquire(ebb_pool *pool, size_t bytes, const struct stream_call *call);
void ebb_source_release(ebb_pool *pool, void *base, size_t bytes);

/* Gives retired acquisitions whose fences have passed back to the source. */
void ebb_source_reap(ebb_pool *pool);

/* ---- limits.c; needs no lock ---- */

/* Takes quotas off the pool's limit for a shortage of `asker`, which may be NULL. False if none. */
bool ebb_quotas_give_way(ebb_pool *pool, const ebb_owner *asker);

/* Whether it has room for so much more foreign memory. Idle chunks make way if it `may_trim`. */
bool ebb_quota_make_room(ebb_owner *owner, size_t bytes, bool may_trim);

/* Counts foreign memory, with or without a quota. It may lie in the owner's own pool. */
void ebb_quota_count_foreign(ebb_owner *owner, const void *base, ptrdiff_t change);

/* ---- dormant.c: mappings of sleeping scopes; need what chunk.c does ---- */

/*
 * Takes the chunk from under a mapping that no queued work uses. The addresses keep their ranges.
 * With `hand_on` it is left unreleased, for a restore or else the next reap.
 */
ebb_status ebb_mapping_evict(const struct extent *extent, struct mapping *mapping, bool hand_on);

/* Puts an unreleased or new chunk under it, within the pool's limit. The caller grants access. */
ebb_status ebb_mapping_restore(const struct extent *extent, struct mapping *mapping);

/* Takes the tag's blocks off their owners' limits, or puts them back. Needs `lock` alone. */
void ebb_tag_set_dormant(ebb_pool *pool, const char *tag, bool dormant);

/* Puts them back, or gives EBB_ERR_NO_MEMORY if a limit has no room. Needs `lock` alone. */
ebb_status ebb_tag_admit(ebb_pool *pool, const char *tag);

/* Finishes the pending unmap of a range with no chunk. Needs slow_lock and `lock`. */
void ebb_dormant_forget(struct range *old);

#endif
