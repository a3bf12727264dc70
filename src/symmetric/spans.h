/*
 * Best fit among address ranges, kept in one sorted array. What it hands out depends on nothing
 * but the calls made, so ranks that make the same calls get the same offsets.
 */
#ifndef EBB_SYMMETRIC_SPANS_H
#define EBB_SYMMETRIC_SPANS_H

#include "base/status.h"

struct span {
    uintptr_t start;
    size_t bytes;
    void *region; /* spans of different regions never merge */
    void *user;   /* NULL while it is free */
    int kind;     /* a request is served only by a region of its kind */
};

struct spans {
    struct span *items;
    size_t count;
    size_t capacity;
};

/* Makes sure that one add and one take have room. Nothing else here can fail. */
ebb_status ebb_spans_prepare(struct spans *spans);

/* Adds a free region. */
void ebb_spans_add(struct spans *spans, struct span region);

/* Removes every span of the region that starts at `start`. */
void ebb_spans_remove(struct spans *spans, uintptr_t start);

/* These two return NULL if there is none. A span is valid until the next change. */
struct span *ebb_spans_find(const struct spans *spans, uintptr_t address);
struct span *ebb_spans_best_fit(const struct spans *spans, int kind, size_t bytes);

/* Takes the front of a free span. */
void ebb_spans_take(struct spans *spans, struct span *span, size_t bytes, void *user);
void ebb_spans_give(struct spans *spans, uintptr_t start);

#endif
