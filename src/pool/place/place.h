/* Where a request goes, on which chunks, and whether it waits. Nothing here calls the driver. */
#ifndef EBB_POOL_PLACE_PLACE_H
#define EBB_POOL_PLACE_PLACE_H

#include "pool/block/block.h"
#include "pool/policy/huge_chunks.h"

/* One allocation on its way through the pool. */
struct request {
    ebb_pool *pool;
    size_t bytes;
    size_t unused;
    void *user_data;
    size_t span; /* with padding */
    size_t alignment;
    uint64_t flags;
    uintptr_t address; /* where it has to be, or 0 */
    ebb_owner *owner;
    ebb_scope *scope;
    enum space_kind kind;
    struct stream_call call; /* no stream in a ready allocation */
    uint64_t capture;        /* its number, if the stream is capturing */
    uint16_t stream_index;   /* the stream whose pending frees it may reuse in place */
    uint16_t donor_stream;   /* the stream whose pending frees it may move chunks from */
    bool first_try;          /* only then may it pass over memory that would fit */
    bool defragmenting;      /* it has passed over an island */
    bool fresh_only;         /* no free range: the device has to give what it can first */
    bool no_growth;          /* it takes only chunks that the pool has */
    bool card_has_more;      /* than the driver counts as free */
    bool beyond_budget;      /* it grows until the driver refuses */
    bool aliased;            /* it wants whole chunks, all moved, on addresses of their own */
    bool may_split;          /* it can stop for a huge chunk that is in its way */
    uintptr_t to_split;      /* and has stopped for this one */
    bool may_pace;
    uint64_t pace_seq;       /* it waits for no later work */
    struct stream *paced_by; /* whose work it would rather wait for than grow */
    uintptr_t result;        /* once it is served */
    ebb_status failure;      /* once it has failed */
};

/* Whether it may take a part of this range, which may be NULL, where that lies. */
static inline bool request_may_reuse(const struct request *request, const struct range *range)
{
    return range && range->kind == RANGE_FREE && !request->fresh_only &&
           !range->extent->space->whole_only &&
           (range->bin_set == request->stream_index || range->bin_set == BINS_READY);
}

/* ---- placement.c: where a block goes; needs `lock` ---- */

/* Addresses for the block: unmapped ones, and free ones that the request may use. */
struct placement {
    struct range *first; /* NULL if there is none */
    uintptr_t start;
};

/*
 * Where a block goes that fits this free range: there, or in another one beside other blocks. None,
 * and the request is `defragmenting`, if it takes a miss to get such a place.
 */
struct placement ebb_placement_of_hit(struct request *request, struct range *fit, bool harvested);

/* Whether a large block would be in the way of a growing buffer, and goes with the small ones. */
bool ebb_placement_should_keep_clear(const struct request *request);

struct placement ebb_placement_choose(const struct request *request, struct space *space);

/* Unmapped addresses from the start of a cell, with `gap` more of them on both sides. */
struct placement ebb_placement_unmapped(const struct request *request, struct space *space,
                                        size_t gap);

/* The placement at the request's address. None, and EBB_OK, if queued work is in the way. */
ebb_status ebb_placement_at(const struct request *request, struct placement *out);

/* ---- plan.c: which chunk goes where; needs `lock` and slow_lock ---- */

struct step {
    uintptr_t addr;
    size_t bytes;
    enum location location;
    struct mapping *donor;     /* NULL if the chunk is to be created */
    struct range *donor_range; /* the free range around it, and later its own */
    struct range *target;      /* the unmapped range around it, and later its own */
    struct mapping *mapping;
    bool mapped;
};

struct plan {
    struct step *steps;
    size_t count;
    size_t capacity;
    size_t created_bytes; /* on the device */
    bool fits;
    uintptr_t to_split; /* an idle huge chunk that would have made it fit, or grow less */
};

/* Claims nothing in the pool. The caller frees the steps. */
ebb_status ebb_plan(const struct request *request, struct placement placement, size_t device_budget,
                    struct plan *plan);

/* ---- huge.c; needs `lock` ---- */

struct huge_terms ebb_huge_terms(const struct request *request, const struct space *space,
                                 size_t budget);

/* Sets `to_split` if a block from `start`, in `first`, would be the first to share one. */
bool ebb_huge_is_in_the_way(struct request *request, const struct range *first, uintptr_t start);

void ebb_huge_note_growth(const struct request *request, const struct plan *plan);

void ebb_huge_note_trim(ebb_pool *pool, size_t released_bytes);

/* ---- pace.c; needs `lock` ---- */

static inline bool stream_is_moving(const struct stream *stream)
{
    return stream->sealed_count && stream->stuck_at != stream->oldest_pending;
}

static inline bool request_may_await(const struct request *request, const struct stream *stream)
{
    return stream != request->call.stream && stream_is_moving(stream) &&
           stream->oldest_pending <= request->pace_seq;
}

/* Cuts `*budget` if waiting is better than growing by that much. */
void ebb_request_pace(struct request *request, size_t *budget);

#endif
