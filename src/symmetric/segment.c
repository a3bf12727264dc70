#include "symmetric/segment.h"

#include "base/size.h"
#include "symmetric/arena.h"
#include "symmetric/untagged.h"

enum segment_kind ebb_segment_kind(const ebb_arena *arena, size_t request)
{
    if (request <= arena->device->granularity / 32)
        return SEGMENT_SMALL;
    return request <= arena->segment_bytes / 4 ? SEGMENT_MEDIUM : SEGMENT_DEDICATED;
}

size_t ebb_segment_bytes(const ebb_arena *arena, size_t request)
{
    if (ebb_segment_kind(arena, request) == SEGMENT_MEDIUM)
        return arena->segment_bytes;
    return round_up(request, arena->device->granularity);
}

ebb_status ebb_segment_create(ebb_arena *arena, size_t request, uint64_t flags, struct segment *out)
{
    ebb_request block = {.struct_size = sizeof block,
                         .bytes = ebb_segment_bytes(arena, request),
                         .flags = flags | EBB_ALLOC_READY | EBB_ALLOC_CONTIGUOUS,
                         .owner = arena->owner,
                         .scope = ebb_untagged_scope(arena->pool)};
    void *base;

    EBB_TRY(ebb_alloc_with(arena->pool, &block, &base));
    *out = (struct segment){
        .kind = ebb_segment_kind(arena, request), .base = (uintptr_t)base, .bytes = block.bytes};
    arena->held_bytes += block.bytes;
    arena->segment_count++;
    return EBB_OK;
}

ebb_status ebb_segment_export(ebb_arena *arena, struct segment *segment)
{
    if (segment->offer)
        return EBB_OK;
    return ebb_export_open(arena->pool, (void *)segment->base, 0, &segment->ticket,
                           &segment->offer);
}

void ebb_segment_destroy(ebb_arena *arena, struct segment *segment)
{
    if (segment->offer)
        ebb_export_close(segment->offer);
    ebb_free_idle(arena->pool, (void *)segment->base);
    arena->held_bytes -= segment->bytes;
    arena->segment_count--;
}
