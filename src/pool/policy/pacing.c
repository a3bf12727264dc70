#include "pool/policy/pacing.h"

size_t ebb_pacing_allowance(size_t need_bytes, size_t held_bytes, size_t card_bytes)
{
    size_t ceiling =
        need_bytes + max_size(need_bytes / FRACTION_OF_NEED, card_bytes / FRACTION_OF_CARD);

    return sub_or_zero(ceiling, held_bytes);
}

void ebb_pacing_note_stream(struct pacing *pacing, struct queued_work work)
{
    uint64_t seq = work.latest_free;

    for (size_t i = 0; i < STREAMS_KEPT_BUSY; i++) {
        uint64_t other = pacing->latest_frees[i];

        pacing->latest_frees[i] = max_size(other, seq);
        seq = min_size(other, seq);
    }
}

bool ebb_pacing_prefers(const struct pacing *pacing, struct queued_work work)
{
    bool is_backlogged = work.latest_free > work.next_fence;
    bool has_company = pacing->latest_frees[STREAMS_KEPT_BUSY - 1] > work.next_fence;

    return (is_backlogged || has_company) &&
           (!pacing->has_chosen || work.next_fence < pacing->chosen_fence);
}
