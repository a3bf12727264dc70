/* A segment is one contiguous block of the pool: one handle, which each peer imports once. */
#ifndef EBB_SYMMETRIC_SEGMENT_H
#define EBB_SYMMETRIC_SEGMENT_H

#include "base/list.h"
#include "share/ticket.h"

#include <ebballoc/symmetric.h>

enum { SYMMETRIC_ALIGNMENT = 256 };

/* Sizes are kept apart, so that a signal pad does not hold on to a large segment. */
enum segment_kind { SEGMENT_SMALL, SEGMENT_MEDIUM, SEGMENT_DEDICATED };

struct segment {
    struct list link;
    enum segment_kind kind;
    uintptr_t base;
    size_t bytes;
    size_t allocations;
    ebb_export *offer; /* NULL until a peer needs it */
    ebb_ticket ticket;
    uint64_t empty_since_ns;
    bool has_lost_spans; /* a rank that is gone never said that it was done with them */
};

enum segment_kind ebb_segment_kind(const ebb_arena *arena, size_t request);

/* The size of the segment that a request would open. */
size_t ebb_segment_bytes(const ebb_arena *arena, size_t request);

/* Hold no lock: the pool may wait, and may run pressure callbacks. */
ebb_status ebb_segment_create(ebb_arena *arena, size_t request, uint64_t flags,
                              struct segment *out);

/* Fills the ticket, unless that has been done. */
ebb_status ebb_segment_export(ebb_arena *arena, struct segment *segment);

/* No work of this process may use it. Peers that have it mapped keep the physical memory. */
void ebb_segment_destroy(ebb_arena *arena, struct segment *segment);

#endif
