/* The live blocks of a replay, by the pointer that the trace gave them. */
#ifndef EBB_REPLAY_BLOCKS_H
#define EBB_REPLAY_BLOCKS_H

#include "driver/driver.h"

struct traced_block {
    uint64_t pointer; /* in the trace; 0 marks an empty slot */
    void *memory;
    size_t bytes;
    cu_stream stream;
    uint64_t serial; /* counts the device's allocations, from 1 */
    uint64_t line;
    uint64_t time_ns;
    uint32_t owner;
};

/* Zero is an empty table. */
struct block_table {
    struct traced_block *slots;
    size_t capacity;
    size_t count;
};

struct traced_block *ebb_blocks_find(const struct block_table *table, uint64_t pointer);

/* Makes room for one ebb_blocks_add. */
ebb_status ebb_blocks_reserve(struct block_table *table);
void ebb_blocks_add(struct block_table *table, const struct traced_block *block);

/* May move other blocks. */
void ebb_blocks_remove(struct block_table *table, struct traced_block *block);

/* A copy of all `count` blocks, oldest first, for the caller to free. */
ebb_status ebb_blocks_list(const struct block_table *table, struct traced_block **out);

#endif
