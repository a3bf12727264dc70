/* Host memory. All of the library's comes from here, so that tests can fail each request. */
#ifndef EBB_BASE_HOST_H
#define EBB_BASE_HOST_H

#include "base/status.h"

/* Zeroed; give it back with free(). */
void *ebb_host_alloc(size_t count, size_t size);

/* Zeroed and on cache lines of its own; give it back with free(). */
void *ebb_host_alloc_lines(size_t bytes);

/* Makes room for `wanted` items in the array whose pointer is at `items`. */
bool ebb_host_grow(void *items, size_t *capacity, size_t wanted, size_t size);

/* Zeroed pages that cost nothing until they are touched. */
void *ebb_host_map(size_t bytes);
void ebb_host_unmap(void *pages, size_t bytes);

#define ebb_fail_host() ebb_fail(EBB_ERR_HOST_MEMORY, "%s: the host is out of memory", __func__)

/* Fails the `nth` request from now (from 1); if `persistent`, all later ones too. */
void ebb_host_fail(unsigned nth, bool persistent);

/* Stops failing requests, and tells whether any failed. */
bool ebb_host_disarm(void);

#endif
