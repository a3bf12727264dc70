/*
 * A tag is the scopes of one pool that share a name. The memory that has none is the tag "".
 *
 * A sleeping tag's memory is listed as *runs* of addresses. A run loses chunks only once it is
 * *saved*, and stays saved until the whole tag is awake, or a swap has restored it and wants its
 * host memory. So wherever a failure stops a sleep or a wake, each byte is in a saved run's copy
 * or on its chunk, and either call can go on.
 * The *pieces* say which bytes of the runs that copy has; the rest are discarded.
 */
#ifndef EBB_ELASTIC_TAG_H
#define EBB_ELASTIC_TAG_H

#include "elastic/elastic.h"
#include "elastic/stash.h"

#include <ebballoc/sleep.h>

struct run {
    uintptr_t start;
    uintptr_t end;
    bool saved;
};

struct piece {
    uintptr_t start;
    uintptr_t end;
    size_t offset; /* in the stash */
};

/* What a sleep saves: all but the spans, or with `discard` only those. */
struct selection {
    bool discard;
    const ebb_span *spans; /* by rising address */
    size_t count;
};

/* What holds for one call of the user's. */
struct turn {
    bool changes; /* the call is to put it to sleep or wake it: it was not so already */
    bool had_host_memory;
    cu_context context; /* current when the user asked for the sleep */
    struct selection selection;
    struct tag *successor; /* wakes into the chunks that this one gives up */
    bool may_inherit;      /* its successor's host memory, which is not to be kept */
    bool is_donor;         /* the tag that it succeeds sleeps into its host memory */
    size_t restored_runs;
};

struct tag {
    ebb_pool *pool;
    ebb_scope *scope;           /* for blocks that name none; it has the name, and never ends */
    _Atomic(const void *) user; /* the thread that is putting it to sleep or waking it */
    struct list link;

    /* The user's alone: */
    struct turn turn;
    struct run *runs; /* by rising address, as the pieces are */
    size_t run_count;
    size_t run_capacity;
    struct piece *pieces;
    size_t piece_count;
    size_t piece_capacity;
    struct stash stash;
};

/* Give `tags` back with free(). */
struct tag_set {
    struct tag **tags;
    size_t count;
    size_t capacity;
};

/* ---- tag.c; need no lock unless they say so ---- */

/* Unless `even_if_unused`, gives NULL for a name that no scope has or had. */
ebb_status ebb_tag_get(struct elastic *elastic, const char *name, bool even_if_unused,
                       struct tag **out);

/*
 * Adds the tags of that name, or with NULL all, on one pool or on those of all devices. Fails if
 * it finds none, unless a region has had the name: there may be no pool yet.
 */
ebb_status ebb_tags_find(ebb_pool *pool, const char *name, struct tag_set *set);

/* Adds the tag "" of each of the set's pools on which that is asleep. */
ebb_status ebb_tags_add_untagged(struct tag_set *set);

/* The tag of the live block around `ptr`. A NULL `pool` searches those of all devices. */
ebb_status ebb_tag_at(ebb_pool *pool, const void *ptr, struct tag **out);

/* Makes this thread the user, and starts a turn. EBB_ERR_STATE if it is the user already. */
ebb_status ebb_tag_try_claim(struct tag *tag, bool *claimed);

/* Pauses a loop of such tries. Zero `wait` before the first. */
ebb_status ebb_tag_await_user(struct wait *wait);

/* A NULL `name` goes back to no tag. */
ebb_status ebb_tag_make_default(struct elastic *elastic, const char *name);

void ebb_tag_set_asleep(struct tag *tag, bool asleep);

/* Gives back what the pool does not know of, or would not take. Needs a driver guard. */
ebb_status ebb_tag_empty(struct tag *tag);
void ebb_tag_destroy(struct tag *tag);

/* Gets the range at the mapping's start, and runs under `lock`. */
typedef ebb_status (*mapping_visitor)(void *context, const struct mapping *mapping,
                                      const struct range *first);

/* Visits the tag's mappings with no pending unmap. Hits get the lock in between. */
ebb_status ebb_tag_visit(const struct tag *tag, mapping_visitor visit, void *context);

/* The tag's mapping at `addr` unless its unmap is pending, or NULL. Needs slow_lock. */
struct mapping *ebb_tag_mapping_at(const struct tag *tag, uintptr_t addr,
                                   const struct extent **extent);

/* Adds the tag's figures to `sum`. */
void ebb_tag_count(const struct tag *tag, ebb_tag_info *sum);

/* ---- quiesce.c; need a driver guard and no lock ---- */

/* Waits for the pool's device, the peers that have access, and a context that may be NULL. */
ebb_status ebb_await_all_work(ebb_pool *pool, cu_context callers);

/* ---- pieces.c; for the tag's user ---- */

/* Lists the pieces of its runs by its selection, and gives the size of their copy. */
ebb_status ebb_pieces_plan(struct tag *tag, size_t *total_bytes);

/* The index of the first piece that ends after `addr`, or the count. */
size_t ebb_pieces_find(const struct tag *tag, uintptr_t addr);

/* Where the copy of all below `addr` ends in the stash. */
size_t ebb_pieces_end(const struct tag *tag, uintptr_t addr);

/* ---- transfer.c; need a driver guard and no lock, and a tag that is marked asleep ---- */

ebb_status ebb_runs_plan(struct tag *tag);
size_t ebb_runs_bytes(const struct tag *tag);

/* The host memory that it needs of its own, if its successor hands on the rest as that wakes. */
size_t ebb_runs_lead(const struct tag *tag);

/* Saves each run and takes its chunks away. Meanwhile its successor moves in as many bytes. */
ebb_status ebb_runs_move_out(struct tag *tag);

/* Backs each saved run that this turn has not, and restores its contents. */
ebb_status ebb_runs_move_in(struct tag *tag);

/* Takes away the chunks of the saved runs, or with `all` of every run. */
ebb_status ebb_runs_evict(struct tag *tag, bool all);

#endif
