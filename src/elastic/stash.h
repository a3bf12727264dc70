/* Pinned host memory for a sleeping tag, and the streams that copy to and from it. */
#ifndef EBB_ELASTIC_STASH_H
#define EBB_ELASTIC_STASH_H

#include "driver/driver.h"
#include "elastic/host_area.h"

#include <stdatomic.h>

/* While one lane is awaited and its chunks are dealt with, the other keeps the link busy. */
enum { STASH_LANES = 2 };

/* The unit of pinning. It holds the stash's bytes from the end of the slab before it. */
struct host_slab {
    size_t end;
    char *base;       /* NULL for a *hole*, whose memory has been handed on or is yet to come */
    host_area *other; /* a reference, unless it lies at its own offset in the stash's area */
    bool pinned;
};

struct stash {
    const struct driver *driver;
    host_area *area;
    atomic_size_t bytes; /* without the holes */
    struct host_slab *slabs;
    size_t slab_count;
    size_t slab_capacity;
    bool viewed; /* so the program's own copies may use it */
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

/* Leaves to the driver's end whatever is still pinned. */
void ebb_stash_destroy(struct stash *stash);

/* How much of its memory lies in whole slabs below `offset`, and may be handed on. */
size_t ebb_stash_spare(const struct stash *stash, size_t offset);

bool ebb_stash_has_holes(const struct stash *stash);

/* Whether the host has the room for that now. */
bool ebb_stash_could_grow_to(const struct stash *stash, size_t bytes);

/* The rest need a driver guard. Those that pin run wait hooks, so hold no lock. */

/*
 * Grows it to `bytes` or not at all, and loses its contents. It pins only up to `lead`, and leaves
 * holes for the first slabs of `donor` beyond that.
 */
ebb_status ebb_stash_reserve(struct stash *stash, size_t bytes, size_t lead,
                             const struct stash *donor);

/* Fills the holes below `end`: with slabs of `donor` below `unused`, or else with new memory. */
ebb_status ebb_stash_cover(struct stash *stash, size_t end, struct stash *donor, size_t unused);

/* Gives a reference to its area, any range of which the program can then copy in one call. */
ebb_status ebb_stash_view(struct stash *stash, ebb_host_view **out);

/* Queues a copy between `addr` and the stash's bytes from `offset`. */
ebb_status ebb_stash_copy(struct stash *stash, unsigned lane, enum direction direction,
                          uintptr_t addr, size_t offset, size_t bytes);

ebb_status ebb_stash_await(struct stash *stash, unsigned lane);

/* Awaits every lane, and gives up its stream. */
ebb_status ebb_stash_settle(struct stash *stash);

/* Settles it, and frees its memory. */
ebb_status ebb_stash_empty(struct stash *stash);

#endif
