/* Pinned host memory for a sleeping tag, and the streams that copy to and from it. */
#ifndef EBB_ELASTIC_STASH_H
#define EBB_ELASTIC_STASH_H

#include "driver/driver.h"

#include <stdatomic.h>

/* While one lane is awaited and its chunks are dealt with, the other keeps the link busy. */
enum { STASH_LANES = 2 };

struct slab {
    void *memory;
    size_t bytes;
};

/* The slabs, end to end, form one range of offsets. */
struct stash {
    const struct driver *driver;
    struct slab *slabs;
    size_t slab_count;
    size_t slab_capacity;
    atomic_size_t bytes;
    cu_stream lanes[STASH_LANES];
};

enum direction { TO_HOST, TO_DEVICE };

static inline bool stash_is_settled(const struct stash *stash)
{
    for (unsigned lane = 0; lane < STASH_LANES; lane++)
        if (stash->lanes[lane])
            return false;
    return true;
}

/* The rest need a driver guard. */

/* Grows it to `bytes`, or leaves it as it was. Hold no lock: it runs the wait hooks. */
ebb_status ebb_stash_reserve(struct stash *stash, size_t bytes);

/* Queues a copy between `addr` and the stash's bytes from `offset`. */
ebb_status ebb_stash_copy(struct stash *stash, unsigned lane, enum direction direction,
                          uintptr_t addr, size_t offset, size_t bytes);

ebb_status ebb_stash_await(struct stash *stash, unsigned lane);

/* Awaits every lane, and gives up its stream. */
ebb_status ebb_stash_settle(struct stash *stash);

/* Settles it, and frees its memory. */
ebb_status ebb_stash_empty(struct stash *stash);

#endif
