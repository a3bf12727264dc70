/* The out-of-memory message. */
#include "pool/block/cache.h"
#include "pool/reclaim/spare.h"

#define SIZE(bytes) (ebb_size_text(bytes).text)

enum { OWNERS_NAMED = 8 };

static bool is_at_limit(const ebb_pool *pool, size_t card_free)
{
    return pool->backing.limit_bytes != EBB_NO_LIMIT &&
           pool->backing.limit_bytes -
                   min_size(pool->backing.limit_bytes, pool->backing.held_bytes) <=
               card_free;
}

static void describe_bound(const struct request *request, enum attempt outcome, size_t card_free)
{
    const ebb_owner *owner = request->owner;

    if (outcome == ATTEMPT_OVER_OWNER_LIMIT)
        ebb_append_error(", and has %s live of its own limit of %s.",
                         SIZE(owner_awake_bytes(owner)), SIZE(owner->limit_bytes));
    else if (request->pool->config.source.acquire)
        ebb_append_error(" from a foreign allocator.");
    else if (is_at_limit(request->pool, card_free))
        ebb_append_error(", which the pool's limit leaves no room for.");
    else
        ebb_append_error(", which the card has no room for.");
}

static void describe_pool(const ebb_pool *pool)
{
    const struct counts *now = &pool->blocks.ledger.now;

    ebb_append_error(" The pool holds %s", SIZE(pool->backing.held_bytes));
    if (pool->backing.limit_bytes != EBB_NO_LIMIT)
        ebb_append_error(" of its limit of %s", SIZE(pool->backing.limit_bytes));
    ebb_append_error(", and %s is live in %zu blocks", SIZE(now->live_bytes), now->live_blocks);
}

/* Owners share chunks, so what one holds is its live bytes; the rest is told apart below. */
static void describe_owners(const ebb_pool *pool)
{
    const struct ledger *ledger = &pool->blocks.ledger;
    bool named[EBB_MAX_OWNERS] = {0};
    size_t unnamed = ledger->now.live_bytes;

    for (unsigned rank = 0; rank < OWNERS_NAMED && unnamed; rank++) {
        const ebb_owner *largest = NULL;
        for (size_t i = 0; i < ledger->now.owner_count; i++)
            if (!named[i] && (!largest || ledger->owners[i]->live_bytes > largest->live_bytes))
                largest = ledger->owners[i];
        if (!largest)
            break;
        named[largest->index] = true;
        unnamed -= largest->live_bytes;
        ebb_append_error("%s %s %s", rank ? "," : ":", largest->name, SIZE(largest->live_bytes));
    }
    if (unnamed)
        ebb_append_error(", others %s", SIZE(unnamed));
    ebb_append_error(".");
}

static bool smaller_chunks_may_help(const struct request *request, size_t idle, size_t card_free)
{
    const ebb_pool *pool = request->pool;

    return idle && !pool->config.source.acquire &&
           pool->config.chunk_bytes > pool->device.granularity &&
           idle + min_size(card_free, ebb_chunk_ceiling(pool)) >= request->bytes;
}

static void describe_remainder(const struct request *request, size_t card_free, bool timed_out)
{
    ebb_pool *pool = request->pool;
    const struct counts *now = &pool->blocks.ledger.now;
    size_t kept = 0;
    size_t other = ebb_scope_free_bytes(&pool->heap.base_scope);

    LIST_EACH(ebb_scope, scope, &pool->heap.scopes, link)
        if (!scope->asleep)
            *(scope_keeps_backed(scope) ? &kept : &other) += ebb_scope_free_bytes(scope);
    if (kept)
        ebb_append_error(" %s is free but kept for CUDA graphs and scopes.", SIZE(kept));
    if (other)
        ebb_append_error(" %s is free but too little, beside live blocks or behind queued work.",
                         SIZE(other));
    if (!timed_out && smaller_chunks_may_help(request, other, card_free))
        ebb_append_error(" Smaller chunks (EBB_CHUNK) leave less of that, and the job may fit.");
    if (pool->backing.host_bytes || pool->config.spill_bytes)
        ebb_append_error(" %s is spilled to the host, of %s allowed.",
                         SIZE(pool->backing.host_bytes), SIZE(pool->config.spill_bytes));
    if (now->asleep_bytes)
        ebb_append_error(" %s is asleep.", SIZE(now->asleep_bytes));
}

/* Under a limit of its own, a request has no reason to look at other processes. */
static void describe_neighbours(const struct request *request, size_t card_free, char *text)
{
    ebb_pool *pool = request->pool;

    pool_lock(pool);
    bool is_limited = is_at_limit(pool, card_free);
    pool_unlock(pool);
    if (pool->neighbours && !is_limited)
        pool->neighbours->describe(pool->neighbours, card_free, text);
}

ebb_status ebb_request_explain(const struct request *request, enum attempt outcome, bool timed_out)
{
    ebb_pool *pool = request->pool;
    const ebb_owner *owner = request->owner;
    size_t card_free;
    size_t card_total;
    bool card_known = ebb_pool_device_memory(pool, &card_free, &card_total) == EBB_OK;
    char neighbours[NEIGHBOURS_TEXT_BYTES] = "";

    if (card_known && outcome == ATTEMPT_NO_ROOM)
        describe_neighbours(request, card_free, neighbours);
    pool_lock(pool);
    ebb_caches_drain(pool);
    pool->blocks.ledger.now.failed_allocations++;
    ebb_notify(pool, (ebb_event){.kind = EBB_EVENT_OUT_OF_MEMORY,
                                 .bytes = request->bytes,
                                 .stream = request->call.handle,
                                 .owner = owner->name,
                                 .scope_id = request->scope->id,
                                 .any_stream = !request->call.stream});
    ebb_set_error("out of memory on device %d: %s asked for %s", pool->device.ordinal, owner->name,
                  SIZE(request->bytes));
    describe_bound(request, outcome, card_known ? card_free : SIZE_MAX);
    describe_pool(pool);
    describe_owners(pool);
    if (outcome == ATTEMPT_NO_ROOM)
        describe_remainder(request, card_known ? card_free : 0, timed_out);
    if (card_known) {
        size_t used = card_total - card_free;
        ebb_append_error(" The card has %s free of %s; %s is used outside the pool, by contexts, "
                         "libraries and other processes.%s",
                         SIZE(card_free), SIZE(card_total),
                         SIZE(sub_or_zero(used, pool->backing.held_bytes)), neighbours);
    }
    pool_unlock(pool);
    if (timed_out)
        ebb_append_error(" Queued work on freed memory did not end within the wait timeout.");
    return EBB_ERR_NO_MEMORY;
}
