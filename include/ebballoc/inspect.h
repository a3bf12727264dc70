/*
 * ebballoc: statistics, lookup, walks and events.
 * Set `struct_size` of a struct that a function fills; it writes no more than that.
 */
#ifndef EBBALLOC_INSPECT_H
#define EBBALLOC_INSPECT_H

#include <ebballoc/ebballoc.h>

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Statistics ---- */

typedef struct ebb_stats {
    size_t struct_size;
    size_t live_bytes;
    size_t need_bytes; /* the peak of live_bytes; racing threads may add 2 MiB for each stream */
    size_t held_bytes;
    size_t peak_held_bytes;
    size_t host_bytes; /* host memory behind spilled blocks and host scopes; not in held */
    size_t peak_host_bytes;
    size_t asleep_bytes;   /* addresses whose memory is with the driver until a wake */
    size_t reserved_bytes; /* address space */
    size_t limit_bytes;
    size_t chunk_bytes;
    size_t live_blocks;
    size_t owner_count;
    uint64_t allocations;
    uint64_t failed_allocations;
    uint64_t create_calls;
    uint64_t map_calls;
    uint64_t set_access_calls;
    uint64_t unmap_calls;
    uint64_t release_calls;
    uint64_t moved_chunks;
    uint64_t stream_waits; /* times that a stream was made to wait for another */
    uint64_t host_waits;   /* times that a caller waited for the GPU */
    size_t small_bytes;    /* backed addresses among those for small blocks, mostly up to 1 MiB */
    uint64_t growth_ns;    /* time that requests have spent in the driver and waiting */
} ebb_stats;

typedef struct ebb_owner_stats {
    size_t struct_size;
    const char *name; /* valid as long as the pool */
    size_t live_bytes;
    size_t need_bytes;
    size_t share_of_need_bytes; /* its live bytes when the pool's were at their peak */
    size_t limit_bytes;
    size_t live_blocks;
    size_t asleep_bytes; /* of live_bytes; its limit applies to the rest */
} ebb_owner_stats;

EBB_API EBB_NODISCARD ebb_status ebb_pool_stats(ebb_pool *pool, ebb_stats *out);

/** `index` runs from 0 to owner_count - 1, in the order in which the owners were made. */
EBB_API EBB_NODISCARD ebb_status ebb_pool_owner_stats(ebb_pool *pool, size_t index,
                                                      ebb_owner_stats *out);

/**
 * The owner's live bytes that are awake, and the idle memory beside them: what the pool holds, less
 * what other owners have live, and what graphs keep in scopes of their own.
 */
EBB_API EBB_NODISCARD ebb_status ebb_owner_usable_bytes(ebb_owner *owner, size_t *out);

/** What the driver reports for the whole card, other processes included. */
EBB_API EBB_NODISCARD ebb_status ebb_pool_device_memory(ebb_pool *pool, size_t *free_bytes,
                                                        size_t *total_bytes);

/** A stretch of time with peaks of its own. Any number may nest or overlap. */
typedef struct ebb_measure ebb_measure;

EBB_API EBB_NODISCARD ebb_status ebb_measure_begin(ebb_pool *pool, ebb_measure **out);

/** As ebb_pool_stats, with the peaks and counts of the stretch so far. */
EBB_API EBB_NODISCARD ebb_status ebb_measure_stats(ebb_measure *measure, ebb_stats *out);

EBB_API EBB_NODISCARD ebb_status ebb_measure_owner_stats(ebb_measure *measure, size_t index,
                                                         ebb_owner_stats *out);

/** Frees the handle. Destroying the pool does too. */
EBB_API void ebb_measure_end(ebb_measure *measure);

/* ---- Blocks ---- */

typedef enum ebb_block_state {
    EBB_BLOCK_LIVE = 0,
    EBB_BLOCK_FREE = 1, /* backed, and reusable in stream order */
    EBB_BLOCK_KEPT = 2, /* backed and freed, but kept for a graph, a pin or a peer */
} ebb_block_state;

enum ebb_block_flags {
    EBB_BLOCK_PINNED = 1 << 0,
    EBB_BLOCK_CONTIGUOUS = 1 << 1,
    EBB_BLOCK_HOST = 1 << 2, /* may lie in host memory, wholly or in part */
    EBB_BLOCK_ASLEEP = 1 << 3,
    EBB_BLOCK_SMALL = 1 << 4,      /* among the addresses for small blocks, mostly up to 1 MiB */
    EBB_BLOCK_SCOPE_ONLY = 1 << 5, /* its scope keeps its idle chunks to itself for now */
};

typedef struct ebb_block_info {
    size_t struct_size;
    void *base;
    size_t bytes;      /* as asked for; 0 unless live */
    size_t span_bytes; /* with padding */
    int device;
    ebb_block_state state;
    uint64_t flags;      /* ebb_block_flags */
    const char *owner;   /* NULL unless live; valid as long as the pool */
    ebb_stream stream;   /* that it was allocated on, or that may reuse it now; may be destroyed */
    uint64_t scope_id;   /* 0 outside scopes */
    void *reservation;   /* the start of the address range or acquisition that it lies in */
    void *chunks_base;   /* the physical chunks that it touches lie from here ... */
    size_t chunks_bytes; /* ... over so many bytes */
    size_t chunk_count;
    ebb_pool *pool;
} ebb_block_info;

/**
 * Describes the live block around `ptr`. A NULL `pool` searches the process-wide pools.
 * Returns EBB_ERR_FOREIGN_POINTER or EBB_ERR_NOT_ALLOCATED if there is none.
 */
EBB_API EBB_NODISCARD ebb_status ebb_lookup(ebb_pool *pool, const void *ptr, ebb_block_info *out);

/** Returns false to stop the walk. */
typedef bool (*ebb_walk_fn)(void *context, const ebb_block_info *block);

/** Visits a snapshot of all backed addresses in order, with no lock held. */
EBB_API EBB_NODISCARD ebb_status ebb_pool_walk(ebb_pool *pool, ebb_walk_fn fn, void *context);

/** The same for one scope, at the cost of that scope alone. 0 stands for the whole pool. */
EBB_API EBB_NODISCARD ebb_status ebb_pool_walk_scope(ebb_pool *pool, uint64_t scope_id,
                                                     ebb_walk_fn fn, void *context);

/** Checks all of the pool's bookkeeping. EBB_ERR_CORRUPT names the broken rule. Slow. */
EBB_API EBB_NODISCARD ebb_status ebb_pool_check(ebb_pool *pool);

/* ---- Events ---- */

typedef enum ebb_event_kind {
    EBB_EVENT_ALLOC = 1 << 0,
    EBB_EVENT_FREE = 1 << 1,
    EBB_EVENT_OUT_OF_MEMORY = 1 << 2,
    EBB_EVENT_MAP = 1 << 3,   /* after addresses are backed */
    EBB_EVENT_UNMAP = 1 << 4, /* before they lose their memory: drop registrations here */
    EBB_EVENT_USE = 1 << 5,   /* ebb_use_on */
    EBB_EVENT_SLEEP = 1 << 6, /* a block begins to count in its owner's asleep_bytes */
    EBB_EVENT_WAKE = 1 << 7,  /* and ceases to, at a wake or at its free */
} ebb_event_kind;

typedef struct ebb_event {
    size_t struct_size;
    ebb_event_kind kind;
    int device;
    void *ptr;
    size_t bytes;
    ebb_stream stream;
    const char *owner; /* NULL for MAP and UNMAP */
    uint64_t scope_id;
    size_t held_bytes;
    bool any_stream; /* a ready allocation or an any-stream free */
} ebb_event;

/**
 * Gets one event at a time, in the order in which they took effect. It runs under the pool's
 * lock, perhaps on the background thread: it must be quick, and must not call the pool.
 */
typedef void (*ebb_observer_fn)(void *context, const ebb_event *event);

/** For an observer alone: ebb_owner_usable_bytes as of its event, with nothing off for graphs. */
EBB_API size_t ebb_observe_usable_bytes(const ebb_owner *owner);

/** `kinds` is a mask of ebb_event_kind. */
EBB_API EBB_NODISCARD ebb_status ebb_pool_add_observer(ebb_pool *pool, uint64_t kinds,
                                                       ebb_observer_fn fn, void *context);

EBB_API ebb_status ebb_pool_remove_observer(ebb_pool *pool, ebb_observer_fn fn, void *context);

#ifdef __cplusplus
}
#endif

#endif
