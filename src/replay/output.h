/* What ebb-replay prints about a finished replay. */
#ifndef EBB_REPLAY_OUTPUT_H
#define EBB_REPLAY_OUTPUT_H

#include "replay/replay.h"

void ebb_print_table(const struct replay *replay, uint64_t loops);
void ebb_print_json(const struct replay *replay, uint64_t loops);

#endif
