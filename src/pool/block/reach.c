/*
 * Keeps a caching owner's freed blocks for the graphs that may reach them.
 *
 * A replay uses addresses, whoever has them by then, and pointers can hide in device memory. So a
 * graph counts as reaching every block that lived during its capture. The blocks of its own scopes
 * are the exception: those stay backed, and later captures are meant to reuse them.
 */
#include "pool/block/cache.h"
#include "pool/block/capture.h"

#include <ebballoc/caching.h>

void ebb_reach_note(struct capture *capture)
{
    ebb_pool *pool = capture->pool;

    if (!pool->streams.fences_all)
        return;
    /* A cache would hand such a block straight to the next request. */
    ebb_caches_clear(pool);
    capture->noted_at = ++pool->blocks.captures_noted;
}

/* Gives the block to the latest graph before `end` that may reach it, if there is one. */
static bool hand_to_graph(ebb_pool *pool, struct range *block, const struct list *end)
{
    for (struct list *node = end->prev; node != &pool->blocks.captures; node = node->prev) {
        struct capture *capture = LIST_ITEM(node, struct capture, link);

        if (block->born_at < capture->noted_at && capture->holders > 1 &&
            !capture_keeps(capture, block->extent->space->scope)) {
            block->next_reached = capture->reached;
            capture->reached = block;
            return true;
        }
    }
    return false;
}

void ebb_reach_keep(ebb_pool *pool, struct range *block)
{
    if (block->born_at < pool->blocks.captures_noted &&
        hand_to_graph(pool, block, &pool->blocks.captures))
        block->graphs++;
}

/* A replay may be under way on any stream. Only the block's own may skip the wait, if any does. */
static void let_go(ebb_pool *pool, struct range *block, uint16_t own)
{
    block->fences.exempt = own ? own : CONTEXT_STREAM;
    ebb_fences_add(&block->fences, block->fences.exempt, streams_reissue_seq(&pool->streams));
    block->next_reached = NULL;
    block->graphs--;
    ebb_block_let_go(pool, block);
}

void ebb_reach_end(struct capture *capture)
{
    while (capture->reached) {
        struct range *block = capture->reached;

        capture->reached = block->next_reached;
        if (!hand_to_graph(capture->pool, block, &capture->link))
            let_go(capture->pool, block, NO_STREAM);
    }
}

static bool matches(const struct range *block, struct reach_rule rule)
{
    return !(rule.only_if_unsure && block->freed_in_capture) &&
           (!rule.owner || block->owner == rule.owner->index) &&
           (!rule.stream || block->fences.exempt == rule.stream) &&
           (!rule.end || (block->addr < rule.end && range_end(block) > rule.start)) &&
           (!rule.scope_id || block->extent->space->scope->id == rule.scope_id);
}

bool ebb_reach_has(ebb_pool *pool, struct reach_rule rule)
{
    LIST_EACH(struct capture, capture, &pool->blocks.captures, link)
        for (const struct range *block = capture->reached; block; block = block->next_reached)
            if (matches(block, rule))
                return true;
    return false;
}

bool ebb_reach_release(ebb_pool *pool, struct reach_rule rule)
{
    bool any = false;

    LIST_EACH(struct capture, capture, &pool->blocks.captures, link) {
        for (struct range **at = &capture->reached; *at;) {
            struct range *block = *at;

            if (!matches(block, rule)) {
                at = &block->next_reached;
                continue;
            }
            *at = block->next_reached;
            let_go(pool, block, rule.stream);
            any = true;
        }
    }
    return any;
}

ebb_status ebb_owner_empty_cache(ebb_owner *owner, uint64_t scope_id)
{
    EBB_REQUIRE(owner);
    ebb_pool *pool = owner->pool;
    EBB_REQUIRE_POOL(pool);
    pool_lock(pool);
    ebb_reach_release(
        pool, (struct reach_rule){.owner = owner, .scope_id = scope_id, .only_if_unsure = true});
    pool_unlock(pool);
    return EBB_OK;
}
