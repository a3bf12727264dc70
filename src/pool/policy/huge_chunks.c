#include "pool/policy/huge_chunks.h"

static bool is_churning(const struct huge_chunks *huge, uint64_t now_ns)
{
    return huge->quick_trims >= QUICK_TRIMS && now_ns < huge->quick_until;
}

/* A pool that has only grown is being loaded, and such blocks tend to stay. */
static bool is_loading(size_t span, bool is_recycling)
{
    return !is_recycling && span >= HUGE_FROM_BYTES;
}

/* Fitting comes first: what sharing wastes must leave room for the highest need so far. */
static bool has_room_to_waste(const struct huge_chunks *huge, const struct huge_miss *miss)
{
    size_t room = miss->held_bytes + miss->budget_bytes;
    size_t spare = sub_or_zero(room, miss->need_bytes);

    return miss->held_bytes + miss->span >= ROUNDING_FROM_CHUNKS * huge->bytes &&
           huge->regrown_bytes + miss->span <= SHARED_PER_SPARE_BYTE * spare;
}

bool ebb_huge_chunks_are_shared(const struct huge_chunks *huge, uint64_t now_ns)
{
    return is_churning(huge, now_ns) || now_ns < huge->respite_until;
}

struct huge_terms ebb_huge_chunks_terms(const struct huge_chunks *huge,
                                        const struct huge_miss *miss, uint64_t now_ns)
{
    bool share = !miss->may_split || ebb_huge_chunks_are_shared(huge, now_ns);
    bool is_dwarfed = miss->in_small_space && miss->small_bytes < huge->bytes;

    if (!huge->bytes)
        return (struct huge_terms){0};
    struct huge_terms terms = {.split = !share && !miss->aliased && !miss->defragmenting};
    if (share && !miss->aliased && !is_dwarfed)
        terms.take = HUGE_ANYWHERE;
    else if (miss->in_their_space)
        terms.take = HUGE_UNDER_BLOCK;
    if (miss->in_their_space && is_churning(huge, now_ns) && has_room_to_waste(huge, miss))
        terms.create = HUGE_ANYWHERE;
    else if (miss->in_their_space && is_loading(miss->span, miss->is_recycling))
        terms.create = HUGE_UNDER_BLOCK;
    return terms;
}

void ebb_huge_chunks_note_growth(struct huge_chunks *huge, size_t span, bool is_recycling,
                                 size_t created_bytes)
{
    huge->split_bytes -= min_size(huge->split_bytes, created_bytes);
    if (!is_loading(span, is_recycling))
        huge->regrown_bytes += created_bytes;
}

void ebb_huge_chunks_note_split(struct huge_chunks *huge, bool released, uint64_t now_ns)
{
    if (released)
        huge->split_bytes += huge->bytes;
    else
        huge->respite_until = now_ns + RESPITE_NS;
}

void ebb_huge_chunks_note_trim(struct huge_chunks *huge, size_t released_bytes, uint64_t now_ns)
{
    size_t churned = min_size(huge->regrown_bytes, released_bytes);

    huge->split_bytes = huge->regrown_bytes = 0;
    /* Loops that trim often do so in several places, and most of those find little. */
    if (churned < HUGE_FROM_BYTES)
        return;
    huge->quick_trims = now_ns < huge->quick_until ? huge->quick_trims + 1 : 0;
    huge->quick_until = now_ns + churned / CHURN_BYTES_PER_MS * MILLISECOND;
}
