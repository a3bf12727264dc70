/* A pool from another library, in a shared object that exports it as `peer_pool`. */
#ifndef EBB_BENCH_PEER_POOL_H
#define EBB_BENCH_PEER_POOL_H

#include <stddef.h>

/* `create` and `alloc` print the reason and return NULL on failure. */
struct peer_pool {
    void *(*create)(size_t initial_bytes);
    void (*destroy)(void *pool);
    void *(*alloc)(void *pool, size_t bytes, void *stream);
    void (*free)(void *pool, void *ptr, size_t bytes, void *stream);
};

#endif
