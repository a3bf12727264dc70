#include "pool/export.h"

#include "pool/front.h"

/* The ranges that share the block's first and last chunk with it, from the lowest. */
static struct range *lowest_on_chunks(struct range *block, uintptr_t start)
{
    while (block->addr > start)
        block = block->prev;
    return block;
}

static ebb_status check_neighbours(struct range *block, uintptr_t start, uintptr_t end)
{
    for (const struct range *range = lowest_on_chunks(block, start); range && range->addr < end;
         range = range->next)
        if (range != block && range_is_block(range))
            return ebb_fail(EBB_ERR_STATE,
                            "the block at %p shares a chunk with the one at %p, which importers "
                            "would see too: allow that, or allocate it as contiguous",
                            (void *)block->addr, (void *)range->addr);
    return EBB_OK;
}

static void withhold_free_parts(struct range *block, uintptr_t start, uintptr_t end)
{
    struct list parts;

    list_init(&parts);
    for (struct range *range = lowest_on_chunks(block, start); range && range->addr < end;
         range = range->next) {
        if (range->kind == RANGE_FREE) {
            range = ebb_range_carve(range, start, end);
            list_append(&parts, &range->link);
        }
    }
    LIST_EACH(struct range, part, &parts, link)
        ebb_range_recycle(part);
}

static ebb_status expose(ebb_pool *pool, const void *ptr, bool allow_neighbours,
                         struct exposure *out)
{
    struct range *block;
    size_t count = 0;

    ebb_fronts_drain(pool);
    EBB_TRY(ebb_block_find(pool, ptr, &block));
    uintptr_t start = range_first_mapping(block)->addr;
    uintptr_t end = mapping_end(extent_mapping(block->extent, range_end(block) - 1));
    EACH_MAPPING(mapping, block) {
        if (mapping->chunk && mapping->chunk->location != ON_DEVICE)
            return ebb_fail(EBB_ERR_UNSUPPORTED, "the block at %p lies in host memory",
                            (void *)block->addr);
        count++;
    }
    if (!allow_neighbours)
        EBB_TRY(check_neighbours(block, start, end));
    EBB_TRY(ebb_ranges_reserve(&pool->ranges, 2 * count + 2));
    EBB_TRY(ebb_block_pin(block));
    *out = (struct exposure){block->addr, block->requested, start, 0,
                             ebb_host_alloc(count, sizeof(struct exposed_chunk))};
    if (!out->chunks) {
        block->pins--;
        return ebb_fail_host();
    }

    EACH_MAPPING(mapping, block) {
        out->chunks[out->chunk_count++] =
            (struct exposed_chunk){mapping->chunk->handle, mapping->bytes};
        if (!mapping->exposed) {
            mapping->exposed = mapping->chunk->exposed = true;
            block->extent->exposed_count++;
            pool->ranges.promised += 2;
        }
    }
    /* A front would hand a neighbour's addresses to a new block. */
    ebb_fronts_clear(pool);
    withhold_free_parts(block, start, end);
    return EBB_OK;
}

ebb_status ebb_pool_expose(ebb_pool *pool, const void *ptr, bool allow_neighbours,
                           struct exposure *out)
{
    EBB_REQUIRE_POOL(pool);
    if (!pool->device.handle_types)
        return ebb_fail(EBB_ERR_UNSUPPORTED,
                        "this pool's memory cannot be exported: it is foreign, sharing is "
                        "switched off, or device %d permits none",
                        pool->device.ordinal);
    /* No miss may have claimed a part of the chunks. */
    pthread_mutex_lock(&pool->slow_lock);
    pool_lock(pool);
    ebb_status status = expose(pool, ptr, allow_neighbours, out);
    pool_unlock(pool);
    pthread_mutex_unlock(&pool->slow_lock);
    return status;
}
