/* The lowest layer: physical memory, the driver calls on it, and what others are told of it. */
#ifndef EBB_POOL_BACKING_BACKING_H
#define EBB_POOL_BACKING_BACKING_H

#include "base/clock.h"
#include "base/list.h"
#include "base/lock.h"
#include "pool/backing/device.h"

#include <ebballoc/inspect.h>

struct chunk {
    cu_handle handle;
    size_t bytes;
    enum location location;
    bool exposed;                /* through any of its mappings */
    struct shared_chunk *shared; /* NULL until its first exposure */
    unsigned mapping_count;      /* more than one while old addresses of a moved chunk stand */
    struct list link;            /* among the unreleased, in reserve or in transit */
    uint64_t idle_since;         /* in the reserve */
};

struct observer {
    uint64_t kinds;
    ebb_observer_fn fn;
    void *context;
};

struct backing {
    /* Held by the thread that is next for slow_lock. A mutex alone lets its last holder back in. */
    struct lock turnstile;

    /* These need slow_lock. */
    struct lock slow_lock;
    _Atomic uint64_t peers; /* a bit for each device with access */
    struct list unreleased; /* chunks */
    struct list in_transit; /* chunks that a move holds in place of a mapping */
    struct list reserve;
    size_t reserve_bytes;
    void (*recall)(ebb_pool *pool, struct chunk *chunk); /* before a shared one's release */

    /* These need `lock`, and the sizes slow_lock too in order to change. */
    size_t limit_bytes; /* the least of the user's and the quotas'; see reclaim/limits.c */
    size_t users_limit;
    size_t held_bytes;
    size_t host_bytes;
    uint64_t create_calls;
    uint64_t map_calls;
    uint64_t set_access_calls;
    uint64_t unmap_calls;
    uint64_t release_calls;
    uint64_t host_waits;
    struct list stagings; /* that could not be closed */
    uint64_t observed;    /* the kinds that any observer wants */
    struct observer *observers;
    size_t observer_count;
    size_t observer_capacity;
    void (*after_unlock)(void); /* what an observer has put off until `lock` is dropped */
};

/* ---- chunk.c: driver calls; need slow_lock and a driver guard, and not `lock` ---- */

ebb_status ebb_chunk_create(ebb_pool *pool, size_t bytes, enum location where, struct chunk **out);

/* Counts the chunk out of held, or keeps it for a later try. */
ebb_status ebb_chunk_release(ebb_pool *pool, struct chunk *chunk);
ebb_status ebb_chunk_map(ebb_pool *pool, const struct chunk *chunk, uintptr_t addr);
ebb_status ebb_chunk_unmap(ebb_pool *pool, uintptr_t addr, size_t bytes);
ebb_status ebb_chunk_grant_access(ebb_pool *pool, uintptr_t addr, size_t bytes);

/* The same for other devices than the pool's peers, with a bit for each. */
ebb_status ebb_chunk_grant(ebb_pool *pool, uint64_t devices, uintptr_t addr, size_t bytes);
ebb_status ebb_chunk_access_status(const ebb_pool *pool, cu_result result);

/* How many more bytes of device memory the limit and the card allow. */
ebb_status ebb_chunk_budget(ebb_pool *pool, size_t *out);

/*
 * An integrated GPU counts the page cache as used, and still gives it. So before a shortage rests
 * on the budget, try an allocation. If that works, only the ceiling and cuMemCreate bound growth.
 */
bool ebb_chunk_try_beyond_budget(ebb_pool *pool, size_t bytes);
size_t ebb_chunk_ceiling(const ebb_pool *pool);

/* ---- reserve.c: host chunks that wait for another use; need what chunk.c does ---- */

/* Releases a chunk that has lost its last mapping, or keeps it. `idle_since` may be 0 for now. */
ebb_status ebb_chunk_retire(ebb_pool *pool, struct chunk *chunk, uint64_t idle_since);

/* If it has none of that size, it gives NULL and releases as many bytes. */
ebb_status ebb_reserve_take(ebb_pool *pool, size_t bytes, struct chunk **out);

/* Takes slow_lock itself. */
ebb_status ebb_reserve_release(ebb_pool *pool, bool by_age);

/* ---- observer.c ---- */

/* Whether this thread is running one, and so holds a pool's `lock`. */
bool ebb_is_in_observer(void);

/* Needs `lock`. */
void ebb_notify(ebb_pool *pool, ebb_event event);

/* pool_unlock, where there is an `after_unlock`. */
void ebb_unlock_and_follow_up(ebb_pool *pool);

/* ---- pause.c ---- */

/* Pauses a loop that waits for the GPU, and counts it once. Needs no lock. */
ebb_status ebb_pool_pause(ebb_pool *pool, struct wait *wait);

#endif
