/* What a report says about one device, gathered in one pass and in constant space. */
#ifndef EBB_REPLAY_PROFILE_H
#define EBB_REPLAY_PROFILE_H

#include "replay/lane.h"

#include <ebballoc/scope.h>

/* The last charted owner stands for all later ones too. */
enum { CHARTED_OWNERS = 16, MAX_STRETCHES = 1024, RANKED_BLOCKS = 20 };

struct sample {
    uint64_t event; /* counts the device's events, from 1 */
    uint64_t time_ns;
    size_t live_bytes;
    size_t held_bytes;
    size_t traced_held_bytes;
    size_t owner_bytes[CHARTED_OWNERS];
};

/* A run of events, as the chart shows it. */
struct stretch {
    struct sample highest;
    struct sample last;
};

/* The largest blocks offered to it, largest and then oldest first. */
struct ranking {
    size_t count;
    struct traced_block blocks[RANKED_BLOCKS];
};

struct owner_profile {
    size_t live_bytes;
    size_t need_bytes;
    size_t share_of_need_bytes;
};

/* Zero is an empty profile. */
struct profile {
    struct sample now;
    struct sample peak;
    uint64_t peak_serial; /* of the block that made the peak */
    size_t traced_peak_held_bytes;
    struct ranking at_peak;
    struct ranking never_freed;
    uint32_t owner_count;
    struct owner_profile owners[EBB_MAX_OWNERS];
    unsigned stretch_log2; /* of the events in each */
    size_t stretch_count;
    struct stretch stretches[MAX_STRETCHES];
};

/* Takes in an event that the lane has just replayed, and the block that it concerned. */
ebb_status ebb_profile_add(struct profile *profile, const struct lane *lane,
                           const struct trace_event *event, const struct traced_block *block);

/* Completes the rankings from the blocks that are live at the end of the trace. */
void ebb_profile_finish(struct profile *profile, const struct lane *lane);

#endif
