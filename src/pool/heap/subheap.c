#include "pool/heap/subheap.h"

#include "pool/pool.h"

enum { SPARES = 32, RANGES_PER_RUN = 4 };

static struct range **bucket_of(struct subheap *subheap, uintptr_t addr)
{
    return &subheap->buckets[address_hash(addr) >> (64 - SUBHEAP_BUCKET_BITS)];
}

static void keep_spare(struct subheap *subheap, struct range *range)
{
    range->next = subheap->spare;
    subheap->spare = range;
}

static void link_pair(struct range *lower, struct range *upper)
{
    lower->next = upper;
    upper->prev = lower;
}

static void file_free(struct subheap *subheap, struct range *range)
{
    range->kind = RANGE_FREE;
    ebb_bins_insert(&subheap->bins, range);
}

static void absorb_next(struct subheap *subheap, struct range *range)
{
    struct range *next = range->next;

    range->bytes += next->bytes;
    range->fences.seq = max_size(range->fences.seq, next->fences.seq);
    link_pair(range, next->next);
    keep_spare(subheap, next);
}

static void merge_and_file(struct subheap *subheap, struct range *range)
{
    if (range->next->kind == RANGE_FREE) {
        ebb_bins_remove(&subheap->bins, range->next);
        absorb_next(subheap, range);
    }
    if (range->prev->kind == RANGE_FREE) {
        range = range->prev;
        ebb_bins_remove(&subheap->bins, range);
        absorb_next(subheap, range);
    }
    file_free(subheap, range);
}

/* Only the fields that the subheap reads are set. ebb_subheap_dissolve clears the rest. */
static void split_off_rest(struct subheap *subheap, struct range *block, size_t span)
{
    struct range *rest = subheap->spare;

    subheap->spare = rest->next;
    rest->addr = block->addr + span;
    rest->bytes = block->bytes - span;
    rest->extent = block->extent;
    rest->fences.seq = block->fences.seq;
    link_pair(rest, block->next);
    link_pair(block, rest);
    block->bytes = span;
    file_free(subheap, rest);
}

uintptr_t ebb_subheap_take(struct subheap *subheap, size_t bytes, size_t unused, cu_stream stream,
                           void *user_data)
{
    size_t span = align_up(bytes, subheap->alignment);
    struct range *block = ebb_bins_fit(&subheap->bins, span, HIT_EFFORT);

    if (!block || !subheap->spare || subheap->live_blocks == SUBHEAP_MAX_BLOCKS)
        return 0;
    ebb_bins_remove(&subheap->bins, block);
    if (block->bytes > span)
        split_off_rest(subheap, block, span);
    struct range **bucket = bucket_of(subheap, block->addr);
    block->kind = RANGE_LIVE;
    block->requested = bytes;
    block->unused = unused;
    block->stream = stream;
    block->user_data = user_data;
    block->index_next = *bucket;
    *bucket = block;
    subheap->live_bytes += bytes;
    subheap->live_blocks++;
    subheap->free_bytes -= span;
    subheap->takes++;
    return block->addr;
}

static struct range **link_to(struct subheap *subheap, uintptr_t addr)
{
    struct range **at = bucket_of(subheap, addr);

    while (*at && (*at)->addr != addr)
        at = &(*at)->index_next;
    return at;
}

struct range *ebb_subheap_find(struct subheap *subheap, uintptr_t addr)
{
    return *link_to(subheap, addr);
}

bool ebb_subheap_put(struct subheap *subheap, uintptr_t addr, uint64_t seq)
{
    struct range **at = link_to(subheap, addr);
    struct range *block = *at;

    if (!block)
        return false;
    *at = block->index_next;
    subheap->live_bytes -= block->requested;
    subheap->live_blocks--;
    subheap->free_bytes += block->bytes;
    block->fences.seq = seq;
    EACH_MAPPING(mapping, block)
        seq_raise_to(&mapping->stamp, seq);
    merge_and_file(subheap, block);
    return true;
}

ebb_status ebb_subheap_stock(struct subheap *subheap, struct range_store *store, size_t runs)
{
    size_t count = subheap->spare ? 0 : SPARES;

    EBB_TRY(ebb_ranges_reserve(store, count + runs * RANGES_PER_RUN));
    while (count--)
        keep_spare(subheap, ebb_range_new(store));
    return EBB_OK;
}

static bool is_run_of(const struct range *range, uint16_t stream)
{
    return range && range->kind == RANGE_SUBHEAP && range->cached_by == stream;
}

static void join_next_run(struct subheap *subheap, struct range *run, struct heap *heap)
{
    struct range *sentinel = run->twin;
    struct range *gone = run->next->twin;
    struct range *first = gone->next;

    link_pair(sentinel->prev, first);
    link_pair(gone->prev, sentinel);
    list_remove(&gone->link);
    ebb_range_delete(&heap->ranges, gone);
    ebb_index_remove(&heap->index, run->next);
    ebb_range_absorb_next(run);
    run->requested = run->bytes;
    if (first->kind == RANGE_FREE) {
        ebb_bins_remove(&subheap->bins, first);
        merge_and_file(subheap, first);
    }
}

/* Whoever does not know of subheaps takes it for one block, and leaves it alone. */
static void make_run(struct subheap *subheap, struct range *run, struct range *first,
                     struct range *last, uint16_t stream)
{
    struct heap *heap = &run->extent->space->pool->heap;
    struct range *sentinel = ebb_range_new(&heap->ranges);

    *sentinel = (struct range){.kind = RANGE_LOOSE, .twin = run};
    link_pair(sentinel, first);
    link_pair(last, sentinel);
    list_append(&subheap->runs, &sentinel->link);
    *run = range_in_place_of(run);
    run->kind = RANGE_SUBHEAP;
    run->cached_by = stream;
    run->requested = run->bytes;
    run->twin = sentinel;
    ebb_index_add(&heap->index, run);
}

void ebb_subheap_add_run(struct subheap *subheap, struct range *run, uint16_t stream)
{
    struct heap *heap = &run->extent->space->pool->heap;
    struct range *inner = ebb_range_new(&heap->ranges);

    *inner = range_in_place_of(run);
    inner->fences.seq = fences_are_empty(&run->fences) ? 0 : run->fences.seq;
    file_free(subheap, inner);
    subheap->free_bytes += run->bytes;
    make_run(subheap, run, inner, inner, stream);
    if (is_run_of(run->next, stream))
        join_next_run(subheap, run, heap);
    if (is_run_of(run->prev, stream))
        join_next_run(subheap, run->prev, heap);
}

/* Returns a loose range of the extent in place of a free one of the subheap. */
static struct range *cut_out(struct subheap *subheap, struct range *range, struct heap *heap)
{
    struct range *run = ebb_index_block_around(&heap->index, range->addr);
    struct range *sentinel = run->twin;
    struct range *hole = run;

    ebb_bins_remove(&subheap->bins, range);
    subheap->free_bytes -= range->bytes;
    if (range->next != sentinel)
        make_run(subheap, ebb_range_split(run, range_end(range)), range->next, sentinel->prev,
                 run->cached_by);
    if (range->prev != sentinel) {
        hole = ebb_range_split(run, range->addr);
        run->requested = run->bytes;
        link_pair(range->prev, sentinel);
    } else {
        ebb_index_remove(&heap->index, run);
        list_remove(&sentinel->link);
        ebb_range_delete(&heap->ranges, sentinel);
    }
    *hole = range_in_place_of(hole);
    hole->fences.seq = range->fences.seq;
    ebb_range_delete(&heap->ranges, range);
    return hole;
}

bool ebb_subheap_shed(struct subheap *subheap, ebb_pool *pool, struct list *loose)
{
    for (struct range *range = ebb_bins_first(&subheap->bins, pool->device.granularity), *next;
         range; range = next) {
        next = ebb_bins_next(&subheap->bins, range);
        if (!range_covers_any(range))
            continue;
        if (ebb_ranges_reserve(&pool->heap.ranges, RANGES_PER_RUN) != EBB_OK)
            return false;
        list_append(loose, &cut_out(subheap, range, &pool->heap)->link);
    }
    return true;
}

static void replace_run(struct range *run, struct range *first, struct range *last)
{
    first->prev = run->prev;
    last->next = run->next;
    *(run->prev ? &run->prev->next : &run->extent->first) = first;
    if (run->next)
        run->next->prev = last;
}

void ebb_subheap_dissolve(struct subheap *subheap, struct heap *heap, subheap_visitor visit,
                          void *context)
{
    struct list free_ranges;

    list_init(&free_ranges);
    LIST_EACH(struct range, sentinel, &subheap->runs, link) {
        ebb_index_remove(&heap->index, sentinel->twin);
        EACH_INNER_RANGE(range, sentinel) {
            struct range was = *range;

            *range = range_in_place_of(&was);
            if (was.kind == RANGE_FREE) {
                range->fences.seq = was.fences.seq;
                list_append(&free_ranges, &range->link);
                continue;
            }
            range->requested = was.requested;
            range->unused = was.unused;
            range->stream = was.stream;
            range->user_data = was.user_data;
            visit(context, range, true);
        }
        replace_run(sentinel->twin, sentinel->next, sentinel->prev);
        ebb_range_delete(&heap->ranges, sentinel->twin);
        ebb_range_delete(&heap->ranges, sentinel);
    }
    LIST_EACH(struct range, range, &free_ranges, link)
        visit(context, range, false);
    while (subheap->spare) {
        struct range *spare = subheap->spare;

        subheap->spare = spare->next;
        ebb_range_delete(&heap->ranges, spare);
    }
}
