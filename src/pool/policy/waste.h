/* Why a space last had to grow beside idle memory, and what later requests do about it. */
#ifndef EBB_POOL_POLICY_WASTE_H
#define EBB_POOL_POLICY_WASTE_H

#include "pool/tuning.h"

struct waste {
    bool fragmented; /* too much was idle in parts of chunks */
    bool contested;  /* there were chunks that only other streams could take */
};

/* No idle chunk was left to take, so the waste is in parts of chunks, or behind others' fences. */
static inline struct waste waste_at_growth(size_t held_bytes, size_t live_bytes,
                                           bool may_defragment, bool others_have_chunks)
{
    return (struct waste){.fragmented = may_defragment &&
                                        held_bytes > live_bytes + live_bytes / TOLERATED_WASTE,
                          .contested = others_have_chunks};
}

/*
 * Moves cut free memory into islands between unmapped `gaps`. A block on an island of its own
 * wastes half a chunk, so over many loops held would creep up. Once that shows, blocks go beside
 * others instead, which closes the gaps, and small islands only give chunks. A block smaller than a
 * chunk stays: it would make a new island of the chunk, and warm loops would move that to and fro.
 */
static inline bool waste_avoids_island(struct waste waste, size_t gaps, size_t island_bytes,
                                       size_t block_bytes, size_t chunk_bytes)
{
    return waste.fragmented && gaps > DEFRAGMENT_FROM_GAPS && block_bytes >= chunk_bytes &&
           island_bytes < ISLAND_CHUNKS * chunk_bytes;
}

#endif
