#include "replay/blocks.h"

#include "base/host.h"
#include "base/size.h"

#include <stdlib.h>

enum { FIRST_CAPACITY = 256 };

static size_t home_slot(const struct block_table *table, uint64_t pointer)
{
    pointer *= 0x9e3779b97f4a7c15;
    return (pointer ^ pointer >> 32) * 0xd6e8feb86659fd93 >> (64 - floor_log2(table->capacity));
}

/* The slot that holds `pointer`, or the empty one where it belongs. */
static struct traced_block *probe(const struct block_table *table, uint64_t pointer)
{
    size_t slot = home_slot(table, pointer);

    while (table->slots[slot].pointer && table->slots[slot].pointer != pointer)
        slot = (slot + 1) & (table->capacity - 1);
    return &table->slots[slot];
}

struct traced_block *ebb_blocks_find(const struct block_table *table, uint64_t pointer)
{
    struct traced_block *block = table->count ? probe(table, pointer) : NULL;

    return block && block->pointer ? block : NULL;
}

void ebb_blocks_add(struct block_table *table, const struct traced_block *block)
{
    *probe(table, block->pointer) = *block;
    table->count++;
}

ebb_status ebb_blocks_reserve(struct block_table *table)
{
    if (table->count < table->capacity / 2)
        return EBB_OK;

    struct block_table larger = {.capacity = max_size(2 * table->capacity, FIRST_CAPACITY)};
    larger.slots = ebb_host_alloc(larger.capacity, sizeof *larger.slots);
    if (!larger.slots)
        return ebb_fail_host();
    for (size_t i = 0; i < table->capacity; i++)
        if (table->slots[i].pointer)
            ebb_blocks_add(&larger, &table->slots[i]);
    free(table->slots);
    *table = larger;
    return EBB_OK;
}

void ebb_blocks_remove(struct block_table *table, struct traced_block *block)
{
    size_t mask = table->capacity - 1;
    size_t hole = (size_t)(block - table->slots);

    /* Pull back every later block of the run that the hole would cut off from its home. */
    for (size_t slot = (hole + 1) & mask; table->slots[slot].pointer; slot = (slot + 1) & mask) {
        size_t from_home = (slot - home_slot(table, table->slots[slot].pointer)) & mask;
        if (from_home >= ((slot - hole) & mask)) {
            table->slots[hole] = table->slots[slot];
            hole = slot;
        }
    }
    table->slots[hole].pointer = 0;
    table->count--;
}

static int compare_age(const void *left, const void *right)
{
    const struct traced_block *a = left;
    const struct traced_block *b = right;

    return (a->serial > b->serial) - (a->serial < b->serial);
}

ebb_status ebb_blocks_list(const struct block_table *table, struct traced_block **out)
{
    size_t count = 0;

    *out = ebb_host_alloc(table->count, sizeof **out);
    if (!*out)
        return ebb_fail_host();
    for (size_t i = 0; i < table->capacity; i++)
        if (table->slots[i].pointer)
            (*out)[count++] = table->slots[i];
    qsort(*out, count, sizeof **out, compare_age);
    return EBB_OK;
}
