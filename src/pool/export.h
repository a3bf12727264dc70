/* What the layers above need from a pool to show its memory to other processes. */
#ifndef EBB_POOL_EXPORT_H
#define EBB_POOL_EXPORT_H

#include "pool/device.h"

const struct device *ebb_pool_device_of(const ebb_pool *pool);

struct exposed_chunk {
    cu_handle handle;
    size_t bytes;
};

/* A block and the chunks under it, which lie end to end from `chunks_base`. */
struct exposure {
    uintptr_t block_base;
    size_t block_bytes;
    uintptr_t chunks_base;
    size_t chunk_count;
    struct exposed_chunk *chunks; /* the caller frees the array */
};

/*
 * Pins the block around `ptr`, and marks its chunks as seen by others: they take no new block,
 * and are released instead of recycled. The handles are valid until the caller's ebb_unpin.
 * Unless `allow_neighbours`, fails with EBB_ERR_STATE if another block lies on those chunks.
 */
ebb_status ebb_pool_expose(ebb_pool *pool, const void *ptr, bool allow_neighbours,
                           struct exposure *out);

/* Frees a block that the caller knows no queued work to use. Makes no driver call. */
ebb_status ebb_free_idle(ebb_pool *pool, void *ptr);

#endif
