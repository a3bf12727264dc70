/* Chooses the bytes that a sleep saves, and their places in the stash. */
#include "elastic/tag.h"

static uintptr_t span_end(const ebb_span *span)
{
    return (uintptr_t)span->ptr + span->bytes;
}

static ebb_status add_piece(struct tag *tag, uintptr_t start, uintptr_t end, size_t *total_bytes)
{
    if (tag->piece_count && tag->pieces[tag->piece_count - 1].end == start) {
        tag->pieces[tag->piece_count - 1].end = end;
    } else {
        if (!ebb_host_grow(&tag->pieces, &tag->piece_capacity, tag->piece_count + 1,
                           sizeof *tag->pieces))
            return ebb_fail_host();
        /* Bytes are aligned on the host as they are on the device. */
        *total_bytes += (start - *total_bytes) % BLOCK_UNIT;
        tag->pieces[tag->piece_count++] = (struct piece){start, end, *total_bytes};
    }
    *total_bytes += end - start;
    return EBB_OK;
}

ebb_status ebb_pieces_plan(struct tag *tag, size_t *total_bytes)
{
    const struct selection *selection = &tag->turn.selection;
    size_t next = 0;

    tag->piece_count = 0;
    *total_bytes = 0;
    for (size_t i = 0; i < tag->run_count; i++) {
        for (uintptr_t at = tag->runs[i].start, until; at < tag->runs[i].end; at = until) {
            while (next < selection->count && span_end(&selection->spans[next]) <= at)
                next++;
            const ebb_span *span = next < selection->count ? &selection->spans[next] : NULL;
            bool listed = span && (uintptr_t)span->ptr <= at;

            until = tag->runs[i].end;
            if (span)
                until = min_size(until, listed ? span_end(span) : (uintptr_t)span->ptr);
            if (listed == selection->discard)
                EBB_TRY(add_piece(tag, at, until, total_bytes));
        }
    }
    return EBB_OK;
}

size_t ebb_pieces_find(const struct tag *tag, uintptr_t addr)
{
    size_t low = 0;
    size_t high = tag->piece_count;

    while (low < high) {
        size_t middle = (low + high) / 2;

        if (tag->pieces[middle].end <= addr)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

size_t ebb_pieces_end(const struct tag *tag, uintptr_t addr)
{
    size_t index = ebb_pieces_find(tag, addr);

    if (index < tag->piece_count && tag->pieces[index].start < addr)
        index++;
    if (!index)
        return 0;
    const struct piece *last = &tag->pieces[index - 1];
    return last->offset + (min_size(last->end, addr) - last->start);
}
