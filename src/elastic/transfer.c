/*
 * Moves a tag's memory to the host and back, a run at a time. The driver's calls for one run are
 * made while another is being copied, and other threads' misses get slow_lock between runs.
 */
#include "elastic/tag.h"

/* About two milliseconds of copying, and less than one of driver calls. */
#define RUN_BYTES (128 * MIB)

static ebb_status add_to_runs(void *context, const struct mapping *mapping,
                              const struct range *first)
{
    struct tag *tag = context;
    struct run *last = tag->run_count ? &tag->runs[tag->run_count - 1] : NULL;

    if (!mapping->chunk || mapping->chunk->location != ON_DEVICE)
        return EBB_OK;
    if (last && last->end == mapping->addr && last->end - last->start < RUN_BYTES &&
        mapping->addr != first->extent->base) {
        last->end = mapping_end(mapping);
    } else {
        if (!ebb_host_grow(&tag->runs, &tag->run_capacity, tag->run_count + 1, sizeof *last))
            return ebb_fail_host();
        tag->runs[tag->run_count++] = (struct run){mapping->addr, mapping_end(mapping), false};
    }
    return EBB_OK;
}

ebb_status ebb_runs_plan(struct tag *tag)
{
    tag->run_count = 0;
    return ebb_tag_visit(tag, add_to_runs, tag);
}

size_t ebb_runs_bytes(const struct tag *tag)
{
    size_t bytes = 0;

    for (size_t i = 0; i < tag->run_count; i++)
        bytes += tag->runs[i].end - tag->runs[i].start;
    return bytes;
}

/* Adjacent mappings of a run. It has holes where blocks were freed in their sleep. */
struct stretch {
    const struct extent *extent;
    uintptr_t start;
    uintptr_t end;
};

#define EACH_MAPPING_IN(item, stretch)                                                             \
    for (struct mapping *item = extent_mapping((stretch)->extent, (stretch)->start); item;         \
         item = mapping_end(item) < (stretch)->end                                                 \
                    ? extent_mapping((stretch)->extent, mapping_end(item))                         \
                    : NULL)

/* Moves on to the stretch after this one; false if the run has none. */
static bool next_stretch(const struct tag *tag, const struct run *run, struct stretch *stretch)
{
    const struct mapping *mapping;
    const struct extent *extent;

    stretch->start = stretch->end;
    while (stretch->start < run->end && !ebb_tag_mapping_at(tag, stretch->start, &stretch->extent))
        stretch->start += tag->pool->device.granularity;
    stretch->end = stretch->start;
    while (stretch->end < run->end && (mapping = ebb_tag_mapping_at(tag, stretch->end, &extent)))
        stretch->end = mapping_end(mapping);
    return stretch->end > stretch->start;
}

/* Runs with slow_lock held. */
typedef ebb_status (*stretch_fn)(struct tag *tag, const struct run *run,
                                 const struct stretch *stretch);

static ebb_status for_each_stretch(struct tag *tag, const struct run *run, stretch_fn fn)
{
    struct stretch stretch = {.end = run->start};
    ebb_status status = EBB_OK;

    pool_lock_slow(tag->pool);
    while (status == EBB_OK && next_stretch(tag, run, &stretch))
        status = fn(tag, run, &stretch);
    pool_unlock_slow(tag->pool);
    return status;
}

static unsigned lane_of(const struct tag *tag, const struct run *run)
{
    return (unsigned)(run - tag->runs) % STASH_LANES;
}

static ebb_status copy(struct tag *tag, const struct run *run, const struct stretch *stretch,
                       enum direction direction)
{
    for (size_t i = ebb_pieces_find(tag, stretch->start);
         i < tag->piece_count && tag->pieces[i].start < stretch->end; i++) {
        const struct piece *piece = &tag->pieces[i];
        uintptr_t start = max_size(piece->start, stretch->start);

        EBB_TRY(ebb_stash_copy(&tag->stash, lane_of(tag, run), direction, start,
                               piece->offset + (start - piece->start),
                               min_size(piece->end, stretch->end) - start));
    }
    return EBB_OK;
}

static ebb_status copy_out(struct tag *tag, const struct run *run, const struct stretch *stretch)
{
    return run->saved ? EBB_OK : copy(tag, run, stretch, TO_HOST);
}

static ebb_status evict(struct tag *tag, const struct run *run, const struct stretch *stretch)
{
    (void)run;
    EACH_MAPPING_IN(mapping, stretch) {
        if (mapping->chunk)
            EBB_TRY(ebb_mapping_evict(stretch->extent, mapping, tag->turn.successor));
    }
    return EBB_OK;
}

static ebb_status restore(struct tag *tag, const struct run *run, const struct stretch *stretch)
{
    ebb_pool *pool = tag->pool;

    EACH_MAPPING_IN(mapping, stretch) {
        if (!mapping->chunk)
            EBB_TRY(ebb_mapping_restore(stretch->extent, mapping));
    }
    EBB_TRY(ebb_chunk_grant_access(pool, stretch->start, stretch->end - stretch->start));
    pool_lock(pool);
    EACH_MAPPING_IN(mapping, stretch) {
        ebb_notify_mapping(pool, EBB_EVENT_MAP, stretch->extent, mapping);
    }
    pool_unlock(pool);
    return copy(tag, run, stretch, TO_DEVICE);
}

static size_t held_bytes(ebb_pool *pool)
{
    pool_lock(pool);
    size_t bytes = pool->backing.held_bytes;
    pool_unlock(pool);
    return bytes;
}

/* Whether a wake goes past the run on the device memory that is left to it, which this lessens. */
static bool passes(const struct run *run, size_t *room)
{
    size_t bytes = run->saved ? run->end - run->start : 0;

    if (bytes > *room)
        return false;
    *room -= bytes;
    return true;
}

/* What a donor no longer reads of its stash once it has passed so many runs. */
static size_t unused_after(const struct tag *donor, size_t runs)
{
    return runs > STASH_LANES ? ebb_pieces_end(donor, donor->runs[runs - STASH_LANES - 1].end) : 0;
}

/* Awaits the run before this one in its lane, whose copy on the host may then be overwritten. */
static ebb_status give_up_copy_before(struct tag *tag, struct run *run)
{
    if (run - tag->runs >= STASH_LANES) {
        EBB_TRY(ebb_stash_await(&tag->stash, lane_of(tag, run)));
        run[-STASH_LANES].saved = false;
    }
    return EBB_OK;
}

/* Goes on while `*room` has the bytes of the next run, and leaves its copies queued. */
static ebb_status move_in_some(struct tag *tag, size_t *room, bool pool_has_idle)
{
    ebb_pool *pool = tag->pool;

    for (; tag->turn.restored_runs < tag->run_count; tag->turn.restored_runs++) {
        struct run *run = &tag->runs[tag->turn.restored_runs];
        size_t bytes = run->end - run->start;

        if (!passes(run, room))
            break;
        if (tag->turn.is_donor)
            EBB_TRY(give_up_copy_before(tag, run));
        if (!run->saved)
            continue;
        /* Idle chunks make way, so that held stays close to need. */
        if (pool_has_idle) {
            size_t before = held_bytes(pool);
            EBB_TRY(ebb_release_idle(
                pool, (struct idle_rule){.ready_only = true, .device_bytes = bytes}));
            pool_has_idle = held_bytes(pool) < before;
        }
        EBB_TRY(for_each_stretch(tag, run, restore));
    }
    return EBB_OK;
}

ebb_status ebb_runs_move_in(struct tag *tag)
{
    EBB_TRY(move_in_some(tag, &(size_t){SIZE_MAX}, true));
    return ebb_stash_settle(&tag->stash);
}

static ebb_status release_leftovers(ebb_pool *pool)
{
    pool_lock_slow(pool);
    ebb_status status = ebb_reap(pool);
    pool_unlock_slow(pool);
    return status;
}

/* Goes through the steps of ebb_runs_move_out. */
size_t ebb_runs_lead(const struct tag *tag)
{
    const struct tag *donor = tag->turn.successor;
    size_t vacated = 0;
    size_t passed = 0;
    size_t lead = 0;

    for (size_t next = 0; next < tag->run_count; next++) {
        size_t end = ebb_pieces_end(tag, tag->runs[next].end);
        size_t spare = ebb_stash_spare(&donor->stash, unused_after(donor, passed));

        lead = max_size(lead, sub_or_zero(end, spare));
        if (next >= STASH_LANES)
            vacated += tag->runs[next - STASH_LANES].end - tag->runs[next - STASH_LANES].start;
        while (passed < donor->run_count && passes(&donor->runs[passed], &vacated))
            passed++;
    }
    return lead;
}

static ebb_status start_saving(struct tag *tag, const struct run *run)
{
    struct tag *next = tag->turn.successor;
    bool inherits = next && next->turn.is_donor;

    EBB_TRY(ebb_stash_cover(&tag->stash, ebb_pieces_end(tag, run->end),
                            inherits ? &next->stash : NULL,
                            inherits ? unused_after(next, next->turn.restored_runs) : 0));
    return for_each_stretch(tag, run, copy_out);
}

ebb_status ebb_runs_move_out(struct tag *tag)
{
    size_t vacated = 0;

    for (size_t next = 0; next < tag->run_count + STASH_LANES; next++) {
        if (next >= STASH_LANES) {
            EBB_TRY(ebb_stash_await(&tag->stash, next % STASH_LANES));
            tag->runs[next - STASH_LANES].saved = true;
        }
        if (next < tag->run_count)
            EBB_TRY(start_saving(tag, &tag->runs[next]));
        if (next >= STASH_LANES) {
            const struct run *done = &tag->runs[next - STASH_LANES];

            EBB_TRY(for_each_stretch(tag, done, evict));
            vacated += done->end - done->start;
        }
        if (tag->turn.successor)
            EBB_TRY(move_in_some(tag->turn.successor, &vacated, false));
    }
    if (tag->turn.successor)
        EBB_TRY(release_leftovers(tag->pool));
    return ebb_stash_settle(&tag->stash);
}

ebb_status ebb_runs_evict(struct tag *tag, bool all)
{
    EBB_TRY(ebb_stash_settle(&tag->stash));
    for (size_t i = 0; i < tag->run_count; i++)
        if (all || tag->runs[i].saved)
            EBB_TRY(for_each_stretch(tag, &tag->runs[i], evict));
    return EBB_OK;
}
