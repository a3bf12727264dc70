/* A framework's own bound on its memory, and the limits that follow from it. All zeros is none. */
#ifndef EBB_POOL_BLOCK_QUOTA_H
#define EBB_POOL_BLOCK_QUOTA_H

#include "pool/heap/heap.h"

/* Needs `lock`. */
struct quota {
    bool is_set;
    bool bounds_held;
    size_t bytes;
    size_t inside_bytes;  /* of other allocators, which have them from this pool */
    size_t outside_bytes; /* of other allocators, which have them from elsewhere */
};

static inline size_t quota_live_limit(const struct quota *quota)
{
    size_t foreign = quota->inside_bytes + quota->outside_bytes;

    return quota->is_set ? sub_or_zero(quota->bytes, foreign) : EBB_NO_LIMIT;
}

/* A pool's limit is never 0. */
static inline size_t quota_held_limit(const struct quota *quota)
{
    if (!quota->bounds_held)
        return EBB_NO_LIMIT;
    return max_size(sub_or_zero(quota->bytes, quota->outside_bytes), 1);
}

#endif
