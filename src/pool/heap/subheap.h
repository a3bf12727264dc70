/*
 * A *subheap* is one stream's own heap for small blocks, under that stream's `lock` alone.
 *
 * It is made of *runs*: free ranges that it has taken out of the pool's bins. In its extent a run
 * is one range, RANGE_SUBHEAP. The blocks and free ranges inside it form a ring with a sentinel,
 * and go back into the extent as they are when the subheap closes. Until then only the stream uses
 * them, so of their fences they keep only `seq`. block/subheaps.c says when a subheap opens and
 * closes.
 */
#ifndef EBB_POOL_HEAP_SUBHEAP_H
#define EBB_POOL_HEAP_SUBHEAP_H

#include "pool/heap/heap.h"

enum { SUBHEAP_BUCKET_BITS = 10, SUBHEAP_MAX_BLOCKS = 2 << SUBHEAP_BUCKET_BITS };

struct subheap {
    ebb_owner *owner;
    size_t alignment; /* of every address and size in it */
    size_t live_bytes;
    size_t live_blocks;
    size_t free_bytes;
    uint64_t takes;
    struct range *spare;

    /* These need the pool's `lock` too in order to change. */
    size_t counted_bytes; /* by the ledger; never less than live_bytes */
    size_t peak_bytes;    /* of live_bytes; never less than counted_bytes */
    size_t counted_blocks;
    uint64_t counted_takes;
    uint64_t refills;
    uint64_t takes_at_miss;
    uint64_t takes_at_sweep; /* of the background thread */
    bool behind_all;         /* some of its memory came from behind the all-stream fence */
    struct list runs;        /* their sentinels */

    struct range *buckets[1 << SUBHEAP_BUCKET_BITS];
    struct bins bins;
};

#define EACH_INNER_RANGE(item, sentinel)                                                           \
    for (struct range *item = (sentinel)->next; item != (sentinel); item = item->next)

/* Returns 0 if it has no room, or no struct to spare. */
uintptr_t ebb_subheap_take(struct subheap *subheap, size_t bytes, size_t unused, cu_stream stream,
                           void *user_data);

/* Its block that starts there, or NULL. */
struct range *ebb_subheap_find(struct subheap *subheap, uintptr_t addr);

/* False if none of its blocks starts there. */
bool ebb_subheap_put(struct subheap *subheap, uintptr_t addr, uint64_t seq);

/* The rest need the pool's `lock` as well. */

/* Gives it structs for its next splits, and reserves those for carving and adding so many runs. */
ebb_status ebb_subheap_stock(struct subheap *subheap, struct range_store *store, size_t runs);

/* Makes a loose range a run, which it joins to the runs of the same `stream` beside it. */
void ebb_subheap_add_run(struct subheap *subheap, struct range *run, uint16_t stream);

/* Gives up the free ranges that cover a whole chunk. False if host memory ran out first. */
bool ebb_subheap_shed(struct subheap *subheap, ebb_pool *pool, struct list *loose);

/* Puts its ranges back into their extents, and hands each one over loose, the blocks first. */
typedef void (*subheap_visitor)(void *context, struct range *range, bool is_block);
void ebb_subheap_dissolve(struct subheap *subheap, struct heap *heap, subheap_visitor visit,
                          void *context);

#endif
