/*
 * Addresses. A *space* is a set of reservations (*extents*) for one size class of one scope.
 * *Ranges* tile an extent in address order; *mappings* put *chunks* under whole granules of it.
 * All of it is guarded by the pool's `lock`.
 */
#ifndef EBB_POOL_HEAP_HEAP_H
#define EBB_POOL_HEAP_HEAP_H

#include "base/bitmap.h"
#include "base/list.h"
#include "base/size.h"
#include "pool/backing/backing.h"
#include "pool/policy/growing_buffer.h"
#include "pool/policy/waste.h"
#include "pool/stream/stream.h"

#include <ebballoc/scope.h>

enum { BLOCK_UNIT = 256 };

struct mapping {
    uintptr_t addr;
    size_t bytes;
    struct chunk *chunk; /* NULL while asleep */
    /* No free in here has a later `seq`. Merged ranges lose that precision; this keeps it. */
    _Atomic uint64_t stamp; /* subheaps raise it without the lock */
    uint64_t idle_since;    /* when a sweep first found it idle, or 0 */
    struct alias *alias;    /* that it is a target of */
    unsigned alias_count;   /* of those that have it as origin or target; they keep it mapped */
    bool exposed;           /* it takes no new block; see shared.h */
    bool displaced;         /* the same, as it is being moved or has host memory; see src/offload */
    bool is_claimed;        /* by a move */
    bool is_damaged;        /* a move has failed to give it access */
    bool is_unmapped;       /* or even to map its chunk */
    bool announced;         /* observers have been told of it */
};

enum range_kind {
    RANGE_UNMAPPED,      /* no memory behind it */
    RANGE_FREE,          /* in a bin set */
    RANGE_UNMAP_PENDING, /* exactly one mapping, to be unmapped once its fences have passed */
    RANGE_WITHHELD,      /* freed, on an exposed or displaced chunk that other blocks still use */
    RANGE_LOOSE,         /* in the hands of an operation in progress */
    /* Blocks, which are in the index: */
    RANGE_LIVE,
    RANGE_FREEING, /* a free is fencing its further streams */
    RANGE_KEPT,    /* freed, but held by pins or graphs */
    RANGE_SUBHEAP, /* a run of a stream's subheap; see subheap.h */
};

struct stream_uses {
    unsigned count;
    struct stream *streams[];
};

/* Aligned, so that those of two threads' subheaps never share a cache line. */
struct range {
    _Alignas(64) uintptr_t addr;
    size_t bytes;
    struct range *prev;
    struct range *next;
    struct extent *extent;
    uint8_t kind;
    uint8_t owner;
    union {
        uint16_t bin_set;   /* free: which it is in */
        uint16_t cached_by; /* else: the stream whose cache or subheap has it, or 0 */
    };
    uint16_t pins;
    uint16_t graphs; /* that keep it after its free */
    uint16_t origin; /* live: the stream that it keeps in the table for a deferred free, or 0 */
    bool freed_in_capture : 1;
    bool is_moving : 1; /* only while a move chooses its mappings */
    bool is_barren : 1; /* free: it is known to cover no whole mapping; see bins.c */
    bool behind_all;    /* its free is behind the all-stream fence */
    uint32_t born_at;   /* how many captures had been noted; see reach.c */
    union {
        struct fences fences;
        struct {              /* until its free: */
            uint64_t born_in; /* the number of the capture that allocated it, or 0 */
            size_t unused;    /* the last of `requested`, which only round the size up */
        };
    };
    union {
        struct list link;
        struct {
            struct range *index_next;
            size_t requested;
        };
    };
    cu_stream stream;
    void *user_data;
    union {
        struct stream_uses *uses;
        struct range *next_reached; /* kept: the next block that the same graph may reach */
        struct range *twin;         /* a run's sentinel, or a sentinel's run */
    };
};

struct extent {
    uintptr_t base;
    size_t bytes;
    struct space *space;
    struct range *first;
    struct mapping **mappings; /* by granule */
    unsigned granule_shift;
    size_t withholding_count;
    uint64_t serial; /* in a pool on a source, the order of acquisition; otherwise 0 */
    struct bitmap block_starts;
    struct list link;
};

/* Free ranges by size, in two levels as in TLSF: a class spans a sixteenth of a power of two. */
enum { BIN_STEPS = 16, BIN_LEVELS = 38, BIN_COUNT = BIN_LEVELS * BIN_STEPS };

struct bins {
    uint64_t levels;
    uint16_t steps[BIN_LEVELS];
    struct list lists[BIN_COUNT]; /* only those with their bit set are initialised */
};

enum space_kind {
    SPACE_SMALL,
    SPACE_LARGE,
    SPACE_CONTIGUOUS,
    SPACE_HOST_SMALL,
    SPACE_HOST_LARGE,
    SPACE_KIND_COUNT,
};

/* A free range is in the bin set of the one stream with work pending on it, or in one of these. */
enum { BINS_READY = NO_STREAM, BINS_MIXED = ALL_STREAMS };

struct space {
    ebb_pool *pool;
    ebb_scope *scope;
    enum space_kind kind;
    bool whole_only; /* ranges are never split or merged once backed */
    size_t reserved_bytes;
    struct list extents;
    struct list unmapped;
    size_t unmapped_count;
    uint64_t collect_at; /* when a hit next looks at the mixed ranges */
    struct waste waste;
    struct growing_buffer growing_buffer;
    struct bins **bin_sets; /* by stream index; NULL where a stream has had nothing */
    size_t bin_set_count;
    struct bins ready;
    struct bins mixed;
    struct list link;
    uint64_t serial;
    bool may_be_donor; /* it is among the pool's donor_spaces */
    struct list donor_link;
};

struct ebb_scope {
    ebb_pool *pool;
    uint64_t id;
    uint64_t flags; /* read without the lock, so EBB_SCOPE_KEEP_BACKED is not among them */
    char tag[EBB_MAX_NAME + 1];
    bool keep_backed;
    bool closed;
    bool awaits_close; /* a destroy has closed it, and may fail: its user still has the handle */
    bool just_closed;  /* by its user, whose graphs are then likely to end too */
    bool asleep;
    bool dormant;    /* asleep, and its blocks count against no limit */
    bool is_default; /* the pool's or a tag's own: nobody has its handle, and it never ends */
    bool unlisted;   /* a tag's own with no addresses, which no walk has to pass */
    bool frugal;     /* backs only the granules that a block needs, and not their whole cell */
    size_t blocks;
    size_t graphs;                 /* captured in it, and still alive */
    const struct capture *made_by; /* if it is a living capture's own */
    uint64_t parent_id;            /* and then the scope that the request named */
    struct space *spaces[SPACE_KIND_COUNT];
    void *extension; /* what the pool's extension keeps for a tag's own scope */
    struct list link;

    /* See block/group.c. */
    _Atomic(ebb_scope *) next_member; /* of a group, its first */
    cu_stream stream;
    bool is_untagged;
    bool awaits_tag;
};

/* Only while the group is open. Any other scope has none. */
#define EACH_MEMBER(item, group)                                                                   \
    for (ebb_scope *item = (group)->next_member; item; item = item->next_member)

/* Range structs come in slabs, so that a hit calls no malloc. */
struct range_store {
    struct range *spare;
    size_t spare_count;
    size_t promised; /* to operations that must not fail later */
    struct range_slab *slabs;
};

/* Blocks by address. */
struct block_index {
    struct range **buckets;
    unsigned shift;
    size_t count;
    struct extent **extents; /* sorted by base */
    size_t extent_count;
    size_t extent_capacity;
};

struct heap {
    struct range_store ranges;
    struct block_index index;
    ebb_scope base_scope;
    struct list scopes;
    void *tag_scopes; /* a tree of the tags' own, listed or not */
    uint64_t last_scope_id;
    struct list spaces;
    struct list donor_spaces; /* in the same order; a miss looks at no others */
    uint64_t last_space_serial;
    struct list pending_unmaps;
    size_t reserved_bytes;
    size_t small_bytes;
    uint64_t stream_waits;
};

static inline bool scope_keeps_backed(const ebb_scope *scope)
{
    return scope->graphs || (!scope->closed && scope->keep_backed);
}

/* Whether the scope's idle chunks may be moved or released. */
static inline bool scope_yields_chunks(const ebb_scope *scope)
{
    return !scope_keeps_backed(scope) && !scope->asleep;
}

static inline uintptr_t range_end(const struct range *range)
{
    return range->addr + range->bytes;
}

/* A loose range with the same addresses and neighbours, and nothing else. */
static inline struct range range_in_place_of(const struct range *range)
{
    return (struct range){.addr = range->addr,
                          .bytes = range->bytes,
                          .prev = range->prev,
                          .next = range->next,
                          .extent = range->extent,
                          .kind = RANGE_LOOSE};
}

/* Its high bits are the good ones. */
static inline uint64_t address_hash(uintptr_t addr)
{
    return addr / BLOCK_UNIT * 0x9e3779b97f4a7c15U;
}

static inline bool range_is_block(const struct range *range)
{
    return range->kind >= RANGE_LIVE;
}

static inline size_t block_used_bytes(const struct range *block)
{
    return block->requested - (block->kind == RANGE_KEPT ? 0 : block->unused);
}

/* Whether a neighbour, which may be NULL, has no memory or is losing it. */
static inline bool range_is_gap(const struct range *range)
{
    return !range || range->kind == RANGE_UNMAPPED || range->kind == RANGE_UNMAP_PENDING;
}

static inline struct mapping *extent_mapping(const struct extent *extent, uintptr_t addr)
{
    return extent->mappings[(addr - extent->base) >> extent->granule_shift];
}

static inline uintptr_t mapping_end(const struct mapping *mapping)
{
    return mapping->addr + mapping->bytes;
}

static inline bool mapping_withholds(const struct mapping *mapping)
{
    return mapping->exposed || mapping->displaced;
}

/* The mappings that a backed range touches. */
static inline struct mapping *range_first_mapping(const struct range *range)
{
    return extent_mapping(range->extent, range->addr);
}

static inline struct mapping *range_next_mapping(const struct range *range,
                                                 const struct mapping *mapping)
{
    uintptr_t end = mapping_end(mapping);

    return end < range_end(range) ? extent_mapping(range->extent, end) : NULL;
}

#define EACH_MAPPING(item, range)                                                                  \
    for (struct mapping *item = range_first_mapping(range); item;                                  \
         item = range_next_mapping(range, item))

static inline bool range_covers(const struct range *range, const struct mapping *mapping)
{
    return mapping->addr >= range->addr && mapping_end(mapping) <= range_end(range);
}

static inline bool range_covers_any(const struct range *range)
{
    const struct mapping *first = range_first_mapping(range);
    const struct mapping *second = range_next_mapping(range, first);

    return range_covers(range, first) || (second && range_covers(range, second));
}

/* The old address of a moved chunk has none: that would count its memory twice. */
static inline bool range_has_own_memory(const struct range *range)
{
    if (range->kind != RANGE_UNMAP_PENDING)
        return range->kind != RANGE_UNMAPPED;
    const struct chunk *chunk = range_first_mapping(range)->chunk;
    return !chunk || chunk->mapping_count == 1;
}

static inline size_t range_bytes_on(const struct range *range, const struct mapping *mapping)
{
    return min_size(range_end(range), mapping_end(mapping)) - max_size(range->addr, mapping->addr);
}

static inline size_t range_host_bytes(const struct range *range)
{
    size_t bytes = 0;

    EACH_MAPPING(mapping, range)
        if (mapping->chunk && mapping->chunk->location == ON_HOST)
            bytes += range_bytes_on(range, mapping);
    return bytes;
}

/* The fences of a free range, as far as they concern one of its mappings. */
static inline struct fences mapping_fences(const struct mapping *mapping, struct fences fences)
{
    if (fences.seq != FREED_IN_CAPTURE && mapping->stamp < fences.seq)
        fences.seq = mapping->stamp;
    return fences;
}

static inline bool space_is_small(const struct space *space)
{
    return space->kind == SPACE_SMALL || space->kind == SPACE_HOST_SMALL;
}

static inline bool space_is_host(const struct space *space)
{
    return space->kind == SPACE_HOST_SMALL || space->kind == SPACE_HOST_LARGE;
}

/* NULL if the stream has no bins in this space. */
static inline struct bins *space_bins(struct space *space, size_t bin_set)
{
    if (bin_set == BINS_READY)
        return &space->ready;
    if (bin_set == BINS_MIXED)
        return &space->mixed;
    return bin_set < space->bin_set_count ? space->bin_sets[bin_set] : NULL;
}

/* Steps through the bin sets of a space, from BINS_READY; false after the last. */
static inline bool space_next_bin_set(struct space *space, size_t *bin_set)
{
    if (*bin_set == BINS_MIXED)
        return false;
    do
        ++*bin_set;
    while (*bin_set < space->bin_set_count && !space->bin_sets[*bin_set]);
    if (*bin_set >= space->bin_set_count)
        *bin_set = BINS_MIXED;
    return true;
}

/* ---- bins.c ---- */

void ebb_bins_insert(struct bins *bins, struct range *range);
void ebb_bins_remove(struct bins *bins, struct range *range);

/* A range of at least `bytes`: the smallest among the first `effort` of the nearest classes. */
struct range *ebb_bins_fit(struct bins *bins, size_t bytes, size_t effort);

/* Iteration by rising class, from the class of `bytes`. */
struct range *ebb_bins_first(struct bins *bins, size_t bytes);
struct range *ebb_bins_next(struct bins *bins, const struct range *range);

/* The same over those that cover a whole mapping. It reorders the others. */
struct range *ebb_bins_first_donor(struct bins *bins, size_t bytes);
struct range *ebb_bins_next_donor(struct bins *bins, const struct range *range);

/* ---- range.c ---- */

/* Makes sure of `count` structs for ebb_range_new and splits, until the lock is dropped. */
ebb_status ebb_ranges_reserve(struct range_store *store, size_t count);
void ebb_ranges_destroy(struct range_store *store);
struct range *ebb_range_new(struct range_store *store);
void ebb_range_delete(struct range_store *store, struct range *range);

/* Cuts a loose range at `addr`, and returns the upper part. */
struct range *ebb_range_split(struct range *range, uintptr_t addr);

/* Joins the next range, which is loose, to this one. */
void ebb_range_absorb_next(struct range *range);

/* Takes a free or unmapped range out of its bins or list. */
void ebb_range_loosen(struct range *range);

/*
 * Loosens the part of a free or unmapped range from `start` to `end`, and leaves the rest as it
 * was. `range` goes on to be the lowest part. Needs two reserved structs.
 */
struct range *ebb_range_carve(struct range *range, uintptr_t start, uintptr_t end);

/* These take a loose range, and return what it has been merged into. */
struct range *ebb_range_make_free(struct range *range);
struct range *ebb_range_make_unmapped(struct range *range);

/* Files a loose range as free without merging it. */
void ebb_range_file_free(struct range *range);
void ebb_range_defer_unmap(struct range *range);

/* Notes the range's sequence number on its mappings. */
void ebb_range_stamp(const struct range *range);

/* Gives up a loose range that a block had: free, or withheld where its mappings say so. */
void ebb_range_recycle(struct range *range);

/* ---- withhold.c; needs slow_lock as well ---- */

/* Sets `*reason`, a flag of the mapping. Clear the caches first. */
ebb_status ebb_withhold(struct extent *extent, const struct mapping *mapping, bool *reason);
void ebb_withhold_end(struct extent *extent, const struct mapping *mapping, bool *reason);

/* The mapping is gone. */
void ebb_withhold_forget(struct extent *extent, bool *reason);

/* ---- index.c ---- */

ebb_status ebb_index_init(struct block_index *index);
void ebb_index_destroy(struct block_index *index);
void ebb_index_add(struct block_index *index, struct range *block);
void ebb_index_remove(struct block_index *index, struct range *block);
struct range *ebb_index_block(const struct block_index *index, uintptr_t base);

bool ebb_index_add_extent(struct block_index *index, struct extent *extent);
void ebb_index_remove_extent(struct block_index *index, const struct extent *extent);
struct extent *ebb_index_extent(const struct block_index *index, uintptr_t addr);

/* The block around `addr`, or NULL. */
struct range *ebb_index_block_around(const struct block_index *index, uintptr_t addr);

/* The range of any kind around an address of the extent. */
struct range *ebb_index_range(const struct block_index *index, const struct extent *extent,
                              uintptr_t addr);

/* ---- space.c ---- */

/* Comes before the scope gets addresses, or sleeps. */
void ebb_scope_enlist(ebb_scope *scope);

void ebb_notify_mapping(ebb_pool *pool, ebb_event_kind kind, const struct extent *extent,
                        struct mapping *mapping);

/* Lists it among those that may have a whole idle chunk to give, or takes it off. */
void ebb_space_set_donor(struct space *space, bool may_be_donor);

/* These need `slow_lock` as well. */
ebb_status ebb_space_get(ebb_scope *scope, enum space_kind kind, struct space **out);
void ebb_space_destroy(struct space *space);

/* Adds addresses as one unmapped range. */
ebb_status ebb_space_adopt(struct space *space, uintptr_t base, size_t bytes, struct extent **out);

/* Forgets an extent that is one unmapped range. */
void ebb_extent_destroy(struct extent *extent);

void ebb_extent_set_mapping(struct extent *extent, const struct mapping *where,
                            struct mapping *value);

/* These call the driver, so they take `lock` themselves. */
ebb_status ebb_space_reserve(struct space *space, size_t at_least);
ebb_status ebb_space_reserve_between(struct space *space, size_t at_least, size_t bytes);
ebb_status ebb_space_unreserve_unused(struct space *space);

/* ---- handover.c ---- */

/* Whether a quick search finds a free range of `bytes` with another stream. Needs `lock`. */
bool ebb_others_have_free(struct space *space, uint16_t own, size_t bytes);

static inline bool space_may_harvest(struct space *space, uint16_t taker)
{
    return ebb_others_have_free(space, taker, BLOCK_UNIT);
}

/* Gives `taker` what other streams have finished with in the space. Needs `lock`. */
void ebb_harvest(struct space *space, uint16_t taker);
void ebb_harvest_mixed(struct space *space, uint16_t taker);

/* Gives it so many bytes that wait for `taker` alone in the all-stream fence. Needs `lock`. */
bool ebb_harvest_fit(struct space *space, uint16_t taker, size_t bytes);

/* The free bytes that the stream's pending work keeps from `user`. Needs `lock`. */
size_t ebb_pending_bytes(ebb_pool *pool, const struct stream *stream, const ebb_scope *user);

/* Makes the call's stream wait for `other`, and takes over its free memory. Needs no lock. */
ebb_status ebb_wait_and_take(ebb_pool *pool, const struct stream_call *call, struct stream *other,
                             const ebb_scope *user, bool *has_taken);

#endif
