#include "replay/profile.h"

#include "base/size.h"

static bool ranks_before(const struct traced_block *a, const struct traced_block *b)
{
    return a->bytes != b->bytes ? a->bytes > b->bytes : a->serial < b->serial;
}

static void offer(struct ranking *ranking, const struct traced_block *block)
{
    size_t place = ranking->count;

    for (; place > 0 && ranks_before(block, &ranking->blocks[place - 1]); place--)
        if (place < RANKED_BLOCKS)
            ranking->blocks[place] = ranking->blocks[place - 1];
    if (place < RANKED_BLOCKS)
        ranking->blocks[place] = *block;
    ranking->count = min_size(ranking->count + 1, RANKED_BLOCKS);
}

static void halve_stretches(struct profile *profile)
{
    for (size_t i = 0; i < MAX_STRETCHES / 2; i++) {
        struct stretch first = profile->stretches[2 * i];
        struct stretch merged = profile->stretches[2 * i + 1];

        if (first.highest.live_bytes >= merged.highest.live_bytes)
            merged.highest = first.highest;
        profile->stretches[i] = merged;
    }
    profile->stretch_log2++;
    profile->stretch_count = MAX_STRETCHES / 2;
}

static void chart(struct profile *profile)
{
    const struct sample *now = &profile->now;

    if ((now->event - 1) >> profile->stretch_log2 == MAX_STRETCHES)
        halve_stretches(profile);

    size_t index = (now->event - 1) >> profile->stretch_log2;
    struct stretch *stretch = &profile->stretches[index];
    if (index == profile->stretch_count || now->live_bytes > stretch->highest.live_bytes)
        stretch->highest = *now;
    stretch->last = *now;
    profile->stretch_count = index + 1;
}

/*
 * The blocks at the peak are those that are no younger than it, and are freed later or never.
 * So they can be ranked as they are freed, and a new peak only has to empty the ranking.
 */
static void mark_peak(struct profile *profile, const struct traced_block *block)
{
    profile->peak = profile->now;
    profile->peak_serial = block->serial;
    profile->at_peak.count = 0;
    for (uint32_t i = 0; i < profile->owner_count; i++)
        profile->owners[i].share_of_need_bytes = profile->owners[i].live_bytes;
}

ebb_status ebb_profile_add(struct profile *profile, const struct lane *lane,
                           const struct trace_event *event, const struct traced_block *block)
{
    ebb_stats stats = {.struct_size = sizeof stats};
    struct sample *now = &profile->now;

    profile->traced_peak_held_bytes = max_size(profile->traced_peak_held_bytes, event->held_bytes);
    if (!block->pointer)
        return EBB_OK;
    EBB_TRY(ebb_pool_stats(lane->pool, &stats));

    size_t change = event->action == TRACE_ALLOCATE ? block->bytes : -block->bytes;
    struct owner_profile *owner = &profile->owners[block->owner];
    owner->live_bytes += change;
    owner->need_bytes = max_size(owner->need_bytes, owner->live_bytes);
    profile->owner_count = (uint32_t)max_size(profile->owner_count, block->owner + 1);

    now->event++;
    now->time_ns = event->time_ns;
    now->live_bytes += change;
    now->held_bytes = stats.held_bytes;
    now->traced_held_bytes = event->held_bytes;
    now->owner_bytes[min_size(block->owner, CHARTED_OWNERS - 1)] += change;
    chart(profile);

    if (now->live_bytes > profile->peak.live_bytes)
        mark_peak(profile, block);
    else if (event->action == TRACE_FREE && block->serial <= profile->peak_serial)
        offer(&profile->at_peak, block);
    return EBB_OK;
}

void ebb_profile_finish(struct profile *profile, const struct lane *lane)
{
    for (size_t i = 0; i < lane->blocks.capacity; i++) {
        const struct traced_block *block = &lane->blocks.slots[i];

        if (!block->pointer)
            continue;
        offer(&profile->never_freed, block);
        if (block->serial <= profile->peak_serial)
            offer(&profile->at_peak, block);
    }
}
