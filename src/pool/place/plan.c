/* Plans the backing of a placement: finds the idle chunks, and asks policy/supply.h for each. */
#include "pool/policy/supply.h"
#include "pool/pool.h"

#include <stdlib.h>

struct donor {
    struct mapping *mapping;
    struct range *range;
};

struct donors {
    struct donor *items;
    size_t count;
    size_t capacity;
};

struct planner {
    const struct request *request;
    struct space *space;
    struct plan *plan;
    const size_t *sizes; /* by class */
    size_t unmapped_bytes;
    bool allowed[LOCATION_COUNT];
    struct donors donors[LOCATION_COUNT][CLASS_COUNT];
    struct supply supplies[LOCATION_COUNT];
    size_t effort; /* how many ranges are compared; others only make up what is lacking */
    size_t seen;   /* in this pass */
    bool is_cut_short;
};

static enum chunk_class class_of(const struct planner *planner, size_t bytes)
{
    if (bytes == planner->sizes[GRANULE])
        return GRANULE;
    return bytes == planner->sizes[CELL] ? CELL : HUGE_CHUNK;
}

static ebb_status offer(struct planner *planner, struct range *range, struct mapping *mapping)
{
    const struct request *request = planner->request;
    enum location where = mapping->chunk->location;
    enum chunk_class size = class_of(planner, mapping->bytes);
    struct donors *donors = &planner->donors[where][size];

    if (!planner->allowed[where] || donors->count * mapping->bytes >= planner->unmapped_bytes)
        return EBB_OK;
    struct fences pending = ebb_fences_pending_for(
        &request->pool->streams, mapping_fences(mapping, range->fences), request->donor_stream);
    if (!fences_are_only(&pending, request->donor_stream))
        return EBB_OK;
    if (!ebb_host_grow(&donors->items, &donors->capacity, donors->count + 1, sizeof(struct donor)))
        return ebb_fail_host();
    donors->items[donors->count++] = (struct donor){mapping, range};
    planner->supplies[where].idle[size]++;
    return EBB_OK;
}

/* From the side of a gap where there is one, so that no new gap opens. */
static ebb_status offer_range(struct planner *planner, struct range *range)
{
    bool upwards = range_is_gap(range->prev) && !range_is_gap(range->next);

    for (uintptr_t low = range->addr, high = range_end(range); low < high;) {
        struct mapping *mapping = extent_mapping(range->extent, upwards ? low : high - 1);

        if (range_covers(range, mapping))
            EBB_TRY(offer(planner, range, mapping));
        if (upwards)
            low = mapping_end(mapping);
        else
            high = mapping->addr;
    }
    return EBB_OK;
}

static bool has_enough(const struct planner *planner)
{
    const size_t *idle = planner->supplies[planner->allowed[ON_DEVICE] ? ON_DEVICE : ON_HOST].idle;

    return idle[CELL] * planner->sizes[CELL] + idle[GRANULE] * planner->sizes[GRANULE] >=
           planner->unmapped_bytes;
}

/* One of three passes, for the ranges beside so many gaps. The last also takes the uncompared. */
static ebb_status gather_in(struct planner *planner, struct bins *bins, int gaps)
{
    for (struct range *range = ebb_bins_first_donor(bins, planner->sizes[GRANULE]); range;
         range = ebb_bins_next_donor(bins, range)) {
        bool is_compared = planner->seen++ < planner->effort;

        if (!is_compared && (gaps || has_enough(planner))) {
            planner->is_cut_short |= !gaps;
            break;
        }
        if (!is_compared || range_is_gap(range->prev) + range_is_gap(range->next) == gaps)
            EBB_TRY(offer_range(planner, range));
    }
    return EBB_OK;
}

static bool may_give(const struct planner *planner, const struct space *space)
{
    /* Else a loop of one small and one large block would move this chunk to and fro. */
    bool is_last_small_chunk = space_is_small(space) && space->scope == planner->space->scope &&
                               space != planner->space &&
                               space->pool->heap.small_bytes <= planner->sizes[CELL] &&
                               planner->supplies[ON_DEVICE].budget_bytes >= planner->unmapped_bytes;

    if (planner->request->aliased)
        return space == planner->space;
    return !space->whole_only && scope_yields_chunks(space->scope) && !is_last_small_chunk;
}

static bool has_whole_chunk(struct space *space)
{
    size_t bin_set = BINS_READY;

    do {
        if (ebb_bins_first_donor(space_bins(space, bin_set), space->pool->device.granularity))
            return true;
    } while (space_next_bin_set(space, &bin_set));
    return false;
}

/* Islands first and holes between blocks last, each from the smallest: that fragments the least. */
static ebb_status gather(struct planner *planner)
{
    uint16_t user = planner->request->donor_stream;
    struct bins *own = NULL;

    EACH_DONOR_SPACE(space, planner->request->pool)
        ebb_space_set_donor(space, !space->scope->graphs && has_whole_chunk(space));
    /* Pending chunks serve no other stream, so where streams compete these go first. */
    if (planner->space->waste.contested && planner->space->may_be_donor && user != NO_STREAM &&
        may_give(planner, planner->space))
        own = space_bins(planner->space, user);
    for (int gaps = 2; own && gaps >= 0; gaps--) {
        planner->seen = 0;
        EBB_TRY(gather_in(planner, own, gaps));
    }

    for (int gaps = 2; gaps >= 0; gaps--) {
        planner->seen = 0;
        EACH_DONOR_SPACE(space, planner->request->pool) {
            size_t bin_set = BINS_READY;

            if (!may_give(planner, space))
                continue;
            do {
                if (space_bins(space, bin_set) != own)
                    EBB_TRY(gather_in(planner, space_bins(space, bin_set), gaps));
            } while (space_next_bin_set(space, &bin_set));
        }
    }
    return EBB_OK;
}

static bool supply_step(struct planner *planner, enum location where, struct wanted_cell wanted,
                        struct step *step)
{
    struct supply *supply = &planner->supplies[where];
    struct pick pick;

    if (!planner->allowed[where] || !ebb_supply_take(supply, wanted, &pick))
        return false;
    step->location = where;
    step->bytes = planner->sizes[pick.size];
    if (pick.is_idle) {
        const struct donors *donors = &planner->donors[where][pick.size];
        const struct donor *donor = &donors->items[donors->count - supply->idle[pick.size] - 1];

        step->donor = donor->mapping;
        step->donor_range = donor->range;
    } else if (where == ON_DEVICE) {
        planner->plan->created_bytes += step->bytes;
    }
    return true;
}

static ebb_status add_step(struct plan *plan, struct step step)
{
    if (!ebb_host_grow(&plan->steps, &plan->capacity, plan->count + 1, sizeof step))
        return ebb_fail_host();
    plan->steps[plan->count++] = step;
    return EBB_OK;
}

static ebb_status cover(struct planner *planner, struct range *unmapped, uintptr_t start,
                        uintptr_t end)
{
    size_t cell = planner->sizes[CELL];
    uintptr_t base = unmapped->extent->base;
    uintptr_t uncovered = unmapped->addr;
    uintptr_t block_start = start;
    uintptr_t block_end = end;

    start = max_size(round_down(start, planner->sizes[GRANULE]), unmapped->addr);
    end = min_size(round_up(end, planner->sizes[GRANULE]), range_end(unmapped));
    for (uintptr_t at = start; at < end && planner->plan->fits; at = uncovered) {
        uintptr_t cell_start = base + round_down(at - base, cell);
        uintptr_t huge_end = cell_start + planner->sizes[HUGE_CHUNK];
        struct wanted_cell wanted = {
            .bytes = min_size(cell_start + cell, end) - at,
            .cell_is_unmapped = cell_start >= uncovered && cell_start + cell <= range_end(unmapped),
        };
        struct step step = {.target = unmapped};

        if (wanted.cell_is_unmapped && huge_end <= range_end(unmapped))
            wanted.huge = cell_start >= block_start && huge_end <= block_end ? HUGE_UNDER_BLOCK
                                                                             : HUGE_ANYWHERE;
        planner->plan->fits = supply_step(planner, ON_DEVICE, wanted, &step) ||
                              supply_step(planner, ON_HOST, wanted, &step);
        step.addr = step.bytes >= cell ? cell_start : at;
        uncovered = step.addr + step.bytes;
        EBB_TRY(add_step(planner->plan, step));
    }
    return EBB_OK;
}

/* Takes the planner by value, so that a second try starts with the same supply. */
static ebb_status try_plan(struct planner planner, struct placement placement)
{
    uintptr_t end = placement.start + planner.request->span;
    struct plan *plan = planner.plan;
    const struct donors *huge = &planner.donors[ON_DEVICE][HUGE_CHUNK];
    const struct supply *device = &planner.supplies[ON_DEVICE];

    plan->count = plan->created_bytes = plan->to_split = 0;
    plan->fits = true;
    for (struct range *range = placement.first; range && range->addr < end; range = range->next)
        if (range->kind == RANGE_UNMAPPED)
            EBB_TRY(cover(&planner, range, placement.start, end));
    if (device->huge.split && device->idle[HUGE_CHUNK] &&
        huge_chunks_should_split(&planner.request->pool->policy.huge, plan->fits,
                                 plan->created_bytes)) {
        plan->to_split = huge->items[huge->count - device->idle[HUGE_CHUNK]].mapping->addr;
        plan->fits = false;
    }
    return EBB_OK;
}

static ebb_status plan_with_donors(struct planner *planner, struct placement placement)
{
    uintptr_t end = placement.start + planner->request->span;

    for (const struct range *range = placement.first; range && range->addr < end;
         range = range->next)
        if (range->kind == RANGE_UNMAPPED)
            planner->unmapped_bytes +=
                min_size(range->bytes, planner->request->span) + 2 * planner->sizes[CELL];
    if (planner->unmapped_bytes)
        EBB_TRY(gather(planner));
    EBB_TRY(try_plan(*planner, placement));
    planner->supplies[ON_DEVICE].frugal = planner->supplies[ON_HOST].frugal = true;
    return planner->plan->fits || planner->plan->to_split ? EBB_OK : try_plan(*planner, placement);
}

static bool is_all_moves(const struct plan *plan)
{
    for (size_t i = 0; i < plan->count; i++)
        if (!plan->steps[i].donor)
            return false;
    return plan->fits;
}

/* `*is_final` unless a longer search might have saved memory. */
static ebb_status plan_with_effort(struct planner planner, struct placement placement,
                                   size_t effort, bool *is_final)
{
    planner.effort = effort;
    ebb_status status = plan_with_donors(&planner, placement);
    *is_final = !planner.is_cut_short || is_all_moves(planner.plan);
    for (int where = 0; where < LOCATION_COUNT; where++)
        for (int size = 0; size < CLASS_COUNT; size++)
            free(planner.donors[where][size].items);
    return status;
}

ebb_status ebb_plan(const struct request *request, struct placement placement, size_t device_budget,
                    struct plan *plan)
{
    const ebb_pool *pool = request->pool;
    struct space *space = placement.first->extent->space;
    bool host_only = request->scope->flags & EBB_SCOPE_HOST;

    if (space->kind == SPACE_CONTIGUOUS) {
        plan->fits = request->span <= device_budget;
        return add_step(plan, (struct step){.addr = placement.start,
                                            .bytes = request->span,
                                            .target = placement.first});
    }
    struct supply empty = {
        .sizes = {pool->device.granularity, pool->config.chunk_bytes, pool->policy.huge.bytes},
        .for_small_blocks = space_is_small(space),
        .frugal = request->scope->frugal,
    };
    struct planner planner = {
        .request = request,
        .space = space,
        .plan = plan,
        .sizes = empty.sizes,
        .allowed = {!host_only, space_is_host(space)},
        .supplies = {empty, empty},
    };
    planner.supplies[ON_DEVICE].huge = ebb_huge_terms(request, space, device_budget);
    planner.supplies[ON_DEVICE].budget_bytes = device_budget;
    planner.supplies[ON_HOST].budget_bytes = host_only ? SIZE_MAX : pool_spill_left(pool);
    bool is_final;
    EBB_TRY(plan_with_effort(planner, placement, MISS_EFFORT, &is_final));
    return is_final ? EBB_OK : plan_with_effort(planner, placement, SIZE_MAX, &is_final);
}
