#include "symmetric/spans.h"

#include "base/host.h"

#include <string.h>

/* The index of the first span that ends after `address`. */
static size_t search(const struct spans *spans, uintptr_t address)
{
    size_t low = 0;

    for (size_t high = spans->count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (spans->items[middle].start + spans->items[middle].bytes <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void insert(struct spans *spans, size_t at, struct span span)
{
    memmove(&spans->items[at + 1], &spans->items[at], (spans->count++ - at) * sizeof span);
    spans->items[at] = span;
}

static void erase(struct spans *spans, size_t from, size_t to)
{
    memmove(&spans->items[from], &spans->items[to], (spans->count - to) * sizeof *spans->items);
    spans->count -= to - from;
}

ebb_status ebb_spans_prepare(struct spans *spans)
{
    if (!ebb_host_grow(&spans->items, &spans->capacity, spans->count + 2, sizeof *spans->items))
        return ebb_fail_host();
    return EBB_OK;
}

void ebb_spans_add(struct spans *spans, struct span region)
{
    insert(spans, search(spans, region.start), region);
}

void ebb_spans_remove(struct spans *spans, uintptr_t start)
{
    size_t from = search(spans, start);
    size_t to = from;

    while (to < spans->count && spans->items[to].region == spans->items[from].region)
        to++;
    erase(spans, from, to);
}

struct span *ebb_spans_find(const struct spans *spans, uintptr_t address)
{
    size_t at = search(spans, address);

    return at < spans->count && spans->items[at].start <= address ? &spans->items[at] : NULL;
}

struct span *ebb_spans_best_fit(const struct spans *spans, int kind, size_t bytes)
{
    struct span *best = NULL;

    for (size_t i = 0; i < spans->count; i++) {
        struct span *span = &spans->items[i];

        if (!span->user && span->kind == kind && span->bytes >= bytes &&
            (!best || span->bytes < best->bytes))
            best = span;
    }
    return best;
}

void ebb_spans_take(struct spans *spans, struct span *span, size_t bytes, void *user)
{
    struct span rest = *span;

    rest.start += bytes;
    rest.bytes -= bytes;
    span->bytes = bytes;
    span->user = user;
    if (rest.bytes > 0)
        insert(spans, (size_t)(span - spans->items) + 1, rest);
}

static void merge_with_next(struct spans *spans, size_t at)
{
    struct span *span = &spans->items[at];

    if (at + 1 < spans->count && !span[0].user && !span[1].user &&
        span[0].region == span[1].region) {
        span[0].bytes += span[1].bytes;
        erase(spans, at + 1, at + 2);
    }
}

void ebb_spans_give(struct spans *spans, uintptr_t start)
{
    size_t at = search(spans, start);

    spans->items[at].user = NULL;
    merge_with_next(spans, at);
    if (at > 0)
        merge_with_next(spans, at - 1);
}
