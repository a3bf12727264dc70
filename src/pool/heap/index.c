/* Finds a block by its base in a hash table, and by any address through its extent's bitmap. */
#include "base/host.h"
#include "pool/heap/heap.h"

#include <stdlib.h>
#include <string.h>

enum { FIRST_BUCKET_BITS = 10 };

static size_t bucket_count(const struct block_index *index)
{
    return (size_t)1 << (64 - index->shift);
}

static struct range **bucket_of(const struct block_index *index, uintptr_t base)
{
    return &index->buckets[address_hash(base) >> index->shift];
}

ebb_status ebb_index_init(struct block_index *index)
{
    index->shift = 64 - FIRST_BUCKET_BITS;
    index->buckets = ebb_host_alloc(bucket_count(index), sizeof(struct range *));
    return index->buckets ? EBB_OK : ebb_fail_host();
}

void ebb_index_destroy(struct block_index *index)
{
    free(index->buckets);
    free(index->extents);
}

static void link_block(struct block_index *index, struct range *block)
{
    struct range **bucket = bucket_of(index, block->addr);

    block->index_next = *bucket;
    *bucket = block;
}

/* Without host memory the chains only get longer. */
static void try_doubling(struct block_index *index)
{
    size_t count = bucket_count(index);
    struct range **old = index->buckets;
    struct range **buckets = ebb_host_alloc(2 * count, sizeof(struct range *));

    if (!buckets)
        return;
    index->buckets = buckets;
    index->shift--;
    for (size_t i = 0; i < count; i++) {
        for (struct range *block = old[i], *next; block; block = next) {
            next = block->index_next;
            link_block(index, block);
        }
    }
    free(old);
}

static size_t start_bit(const struct extent *extent, uintptr_t addr)
{
    return (addr - extent->base) / BLOCK_UNIT;
}

void ebb_index_add(struct block_index *index, struct range *block)
{
    if (index->count++ >= bucket_count(index) / 2)
        try_doubling(index);
    link_block(index, block);
    bitmap_set(&block->extent->block_starts, start_bit(block->extent, block->addr));
}

void ebb_index_remove(struct block_index *index, struct range *block)
{
    struct range **at = bucket_of(index, block->addr);

    while (*at != block)
        at = &(*at)->index_next;
    *at = block->index_next;
    index->count--;
    bitmap_clear(&block->extent->block_starts, start_bit(block->extent, block->addr));
}

struct range *ebb_index_block(const struct block_index *index, uintptr_t base)
{
    struct range *block = *bucket_of(index, base);

    while (block && block->addr != base)
        block = block->index_next;
    return block;
}

/* The number of extents that begin at or below `addr`. */
static size_t extents_up_to(const struct block_index *index, uintptr_t addr)
{
    size_t low = 0;
    size_t high = index->extent_count;

    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (index->extents[middle]->base <= addr)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

bool ebb_index_add_extent(struct block_index *index, struct extent *extent)
{
    if (!ebb_host_grow(&index->extents, &index->extent_capacity, index->extent_count + 1,
                       sizeof(struct extent *)))
        return false;
    size_t at = extents_up_to(index, extent->base);
    memmove(index->extents + at + 1, index->extents + at,
            (index->extent_count++ - at) * sizeof(struct extent *));
    index->extents[at] = extent;
    return true;
}

void ebb_index_remove_extent(struct block_index *index, const struct extent *extent)
{
    size_t after = extents_up_to(index, extent->base);

    memmove(index->extents + after - 1, index->extents + after,
            (index->extent_count-- - after) * sizeof(struct extent *));
}

struct extent *ebb_index_extent(const struct block_index *index, uintptr_t addr)
{
    size_t after = extents_up_to(index, addr);
    struct extent *extent = after ? index->extents[after - 1] : NULL;

    return extent && addr - extent->base < extent->bytes ? extent : NULL;
}

static struct range *block_up_to(const struct block_index *index, const struct extent *extent,
                                 uintptr_t addr)
{
    size_t bit;

    if (!ebb_bitmap_floor(&extent->block_starts, start_bit(extent, addr), &bit))
        return NULL;
    return ebb_index_block(index, extent->base + bit * BLOCK_UNIT);
}

struct range *ebb_index_block_around(const struct block_index *index, uintptr_t addr)
{
    struct range *block = ebb_index_block(index, addr);

    if (block)
        return block;
    const struct extent *extent = ebb_index_extent(index, addr);
    block = extent ? block_up_to(index, extent, addr) : NULL;
    return block && addr < range_end(block) ? block : NULL;
}

struct range *ebb_index_range(const struct block_index *index, const struct extent *extent,
                              uintptr_t addr)
{
    struct range *range = block_up_to(index, extent, addr);

    for (range = range ? range : extent->first; range_end(range) <= addr;)
        range = range->next;
    return range;
}
