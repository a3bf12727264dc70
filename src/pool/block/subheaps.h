/*
 * When a stream has a subheap (heap/subheap.h), and how the ledger counts it. Needs the pool's
 * `lock`.
 *
 * A stream gets one while it makes small requests quickly that its cache cannot serve. Anything
 * else that needs one of its blocks or all of its memory closes it, and the count starts again.
 *
 * The ledger counts a subheap at its highest live bytes since it was last *settled*, so requests
 * below that level cannot set a peak. As for parked blocks, whoever needs exact figures settles.
 * Threads whose refills overlap would settle each other's subheaps at every request, so there
 * each subheap is counted with some slack, and need has it.
 */
#ifndef EBB_POOL_BLOCK_SUBHEAPS_H
#define EBB_POOL_BLOCK_SUBHEAPS_H

#include "pool/heap/subheap.h"
#include "pool/pool.h"

static inline size_t subheap_slack(const ebb_pool *pool)
{
    return pool->blocks.refills_overlap ? SUBHEAP_SLACK_BYTES : 0;
}

/* Counts such a request, and returns the subheap that is to serve it, or NULL. */
struct subheap *ebb_subheap_for(ebb_pool *pool, struct stream *stream, ebb_owner *owner,
                                size_t alignment);

/* Makes the ledger count what it has taken, and up to `slack`. Needs the stream's `lock` too. */
void ebb_subheap_charge(ebb_pool *pool, struct subheap *subheap, size_t slack);

/* Leaves at most `slack` bytes counted that are not live. */
void ebb_subheap_settle(ebb_pool *pool, struct stream *stream, size_t slack);

/* Makes its blocks and free ranges ordinary ones. Does nothing if the stream has none. */
void ebb_subheap_close(ebb_pool *pool, struct stream *stream);

/*
 * For a miss: gives up its idle chunks, and closes if the rest is mostly free. Reopening would cost
 * the pool's lock for each of its blocks. A busy one keeps a few chunks from other streams, or
 * threads would keep taking each other's.
 */
void ebb_subheap_make_way(ebb_pool *pool, struct stream *stream, bool for_own_miss);

/* The same after a settling, but it closes if it is unused or the pool's requests have slowed. */
void ebb_subheap_sweep(ebb_pool *pool, struct stream *stream);

#endif
