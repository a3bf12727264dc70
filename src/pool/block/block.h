/* Blocks: whose they are, what they add up to, and what keeps them after their free. */
#ifndef EBB_POOL_BLOCK_BLOCK_H
#define EBB_POOL_BLOCK_BLOCK_H

#include "pool/block/quota.h"
#include "pool/block/shared.h"
#include "pool/policy/demand.h"

struct ebb_owner {
    ebb_pool *pool;
    char name[EBB_MAX_NAME + 1];
    uint8_t index;
    atomic_bool caching; /* see <ebballoc/caching.h> */
    size_t live_bytes;
    size_t live_blocks;
    size_t asleep_bytes;  /* of its live ones, those in dormant scopes */
    size_t growing_bytes; /* of a request that is with the driver */
    size_t limit_bytes;   /* the lesser of the user's and the quota's */
    size_t users_limit;
    struct quota quota;
};

struct peaks {
    size_t need_bytes;
    size_t held_bytes;
    size_t host_bytes;
    size_t owner_need[EBB_MAX_OWNERS];
    size_t owner_share[EBB_MAX_OWNERS];
};

struct ebb_measure {
    ebb_pool *pool;
    struct peaks peaks;
    ebb_stats at_begin;
    struct list link;
};

struct counts {
    size_t live_bytes;
    size_t live_blocks;
    size_t asleep_bytes;
    size_t owner_count;
    uint64_t allocations;
    uint64_t failed_allocations;
    uint64_t moved_chunks;
    uint64_t growth_ns;
};

/* Live counts include what caches and subheaps have freed, until those are settled. */
struct ledger {
    struct counts now;
    size_t recent_need;   /* since idle memory was last released */
    bool is_recycling;    /* a large block has been freed since the last trim */
    struct peaks running; /* since a measure last began */
    ebb_measure lifetime;
    struct list measures;
    ebb_owner *owners[EBB_MAX_OWNERS];
    struct demand demand;
};

struct blocks {
    struct ledger ledger;
    ebb_owner *default_owner;
    _Atomic(ebb_scope *) default_scope; /* outside regions; it must never end */
    struct stream *caches;              /* the streams that have had one */
    atomic_bool is_refilling;           /* a subheap; read without the lock */
    bool refills_overlap;               /* they have, since the last drain, sweep or measure */
    struct list aliases;
    struct shared_table shared;
    struct list captures;
    uint64_t highest_capture_id;
    uint64_t graphs_ended;   /* in the process, at the last sweep */
    uint32_t captures_noted; /* see reach.c */

    struct list watch_link; /* see watch.c, whose lock guards this and the next two */
    unsigned ended_watches;
    uint64_t watched_devices; /* 0 until it has a caching owner */
};

/* ---- ledger.c; all but the first two need `lock` ---- */

ebb_status ebb_ledger_init(ebb_pool *pool);
void ebb_ledger_destroy(ebb_pool *pool);

/* Whether the owner's limit has room. Settles the caches if a peak is at stake. */
bool ebb_ledger_admits(ebb_pool *pool, const ebb_owner *owner, size_t bytes);
void ebb_ledger_add(ebb_pool *pool, ebb_owner *owner, size_t bytes);
void ebb_ledger_subtract(ebb_pool *pool, ebb_owner *owner, size_t bytes);
void ebb_ledger_charge(ebb_pool *pool, const struct range *block);
void ebb_ledger_discharge(ebb_pool *pool, const struct range *block);
void ebb_ledger_count_asleep(ebb_pool *pool, const struct range *block, bool asleep);

/* What its limit applies to. */
static inline size_t owner_awake_bytes(const ebb_owner *owner)
{
    return owner->live_bytes - owner->asleep_bytes;
}

void ebb_ledger_note_held(ebb_pool *pool);

/* Refuses an empty or overlong name. */
ebb_status ebb_check_name(const char *name, const char *what);

/* ---- block.c; needs `lock` ---- */

/* Makes a loose range with its sizes a block, but leaves the ledger alone. `stream` may be NULL. */
void ebb_block_enter(struct range *block, const ebb_owner *owner, struct stream *stream,
                     bool behind_all);

/* The live block around `ptr`, taken out of its cache or subheap. */
ebb_status ebb_block_find(ebb_pool *pool, const void *ptr, struct range **out);

/* Ends a block, and recycles it behind `fences` unless a pin or graph keeps it. */
void ebb_block_end(ebb_pool *pool, struct range *block, struct fences fences);

/* Recycles a freed block if nothing keeps it any more. */
void ebb_block_let_go(ebb_pool *pool, struct range *block);

ebb_status ebb_block_pin(struct range *block);

void ebb_notify_block(ebb_pool *pool, ebb_event_kind kind, const struct range *block,
                      cu_stream stream, bool any_stream);

/* ---- scope.c ---- */

/* Needs `lock`. The scope is asleep if others with its tag are. */
ebb_status ebb_scope_new(ebb_pool *pool, uint64_t flags, const char *tag, ebb_scope **out);

/* Needs `lock`. Finds or makes the tag's own scope. For "" that is the base scope. */
ebb_status ebb_scope_of_tag(ebb_pool *pool, const char *tag, ebb_scope **out);

/* Needs `lock`. Only finds it, and may return NULL. */
ebb_scope *ebb_scope_find_by_tag(ebb_pool *pool, const char *tag);

void ebb_scopes_destroy(ebb_pool *pool);

/* Needs `lock`. The backed addresses that no block has. */
size_t ebb_scope_free_bytes(const ebb_scope *scope);

/* Frees what closed scopes no longer use, and with `all` any unused addresses. Needs slow_lock. */
ebb_status ebb_scopes_sweep(ebb_pool *pool, bool all);

/* ---- group.c; needs no lock ---- */

/* Finds or makes the member that is to serve the request. */
ebb_status ebb_group_member(ebb_scope *group, const ebb_request *args, ebb_scope **out);

/* ---- watch.c; needs no lock ---- */

/* Shows a pool with a caching owner the watched streams of a peer that has got access. */
ebb_status ebb_watch_peer(ebb_pool *pool, int peer);
void ebb_watch_drop_pool(ebb_pool *pool);

/* ebb_stream_forget for a stream that is about to be destroyed, even in a capture. */
ebb_status ebb_watch_drop_stream(ebb_pool *pool, cu_stream handle);

/* ---- reach.c; needs `lock` ---- */

/* The graph may reach the caching owners' blocks that are live now. */
void ebb_reach_note(struct capture *capture);

/* Keeps such a block, which has just ended, if a living graph may reach it. */
void ebb_reach_keep(ebb_pool *pool, struct range *block);

/* Passes the blocks of a graph that has ended on to earlier ones, or lets them go. */
void ebb_reach_end(struct capture *capture);

/* What is not set matches every block. */
struct reach_rule {
    const ebb_owner *owner;
    uint16_t stream; /* that freed it, and then gets it back at once */
    uint64_t scope_id;
    uintptr_t start; /* with `end`: addresses that it overlaps */
    uintptr_t end;
    bool only_if_unsure; /* not one that a capture freed, which its graph very likely uses */
};

/* Lets such blocks go although their graphs live. False if there were none. */
bool ebb_reach_release(ebb_pool *pool, struct reach_rule rule);
bool ebb_reach_has(ebb_pool *pool, struct reach_rule rule);

/* ---- capture.c ---- */

/* The record of the capture that `stream` is in. It lasts as long as the graph. Needs no lock. */
ebb_status ebb_capture_of(ebb_pool *pool, cu_stream stream, struct capture **out);

/* How many ends the driver has reported to the process. */
uint64_t ebb_graphs_ended(void);

/* Never 0. */
uint64_t ebb_capture_number(const struct capture *capture);

/* The rest need `lock`. This turns the scope that a request named into the one to use. */
ebb_status ebb_capture_scope(struct capture *capture, ebb_scope **scope);

/* Keeps a block that is being freed in the capture; `*graph_reuses` if its scope may reuse it. */
ebb_status ebb_capture_keep(struct capture *capture, struct range *block, bool *graph_reuses);

/* Lets go of what destroyed graphs kept, or with `all` what any did. */
void ebb_captures_sweep(ebb_pool *pool, bool all);

enum graph_waiter {
    GRAPH_WAITER_TRIM,    /* it waits once for each scope that its user closed */
    GRAPH_WAITER_REQUEST, /* it would otherwise fail */
};

/* How long in all to wait for the report that the graphs of closed scopes have ended. */
uint64_t ebb_captures_grace(ebb_pool *pool, enum graph_waiter waiter, uint64_t waited_ns);

/* ---- alias_cache.c; needs `lock` ---- */

/* If a block that has just ended lay on an alias, gives the chunks back to their origins. */
bool ebb_alias_deactivate(struct range *range);

/* Lets the spare mappings of unused aliases, or of `all`, be unmapped. */
void ebb_aliases_end(ebb_pool *pool, bool all);

/* ---- stream_sweep.c ---- */

/* Retires entries of streams that have been idle since the last sweep, or with `now` are idle. */
void ebb_streams_sweep(ebb_pool *pool, bool now);

#endif
