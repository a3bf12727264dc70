/* ebballoc: keeping a block's physical pages for those who remember them (NCCL, RDMA, peers). */
#ifndef EBBALLOC_PIN_H
#define EBBALLOC_PIN_H

#include <ebballoc/ebballoc.h>

#ifdef __cplusplus
extern "C" {
#endif

/**
 * Keeps the block around `ptr` on its chunks, and out of reuse, until the matching ebb_unpin,
 * even if it is freed before. Sleep refuses a pinned block. Pins are counted.
 */
EBB_API EBB_NODISCARD ebb_status ebb_pin(ebb_pool *pool, const void *ptr);

EBB_API ebb_status ebb_unpin(ebb_pool *pool, const void *ptr);

#ifdef __cplusplus
}
#endif

#endif
