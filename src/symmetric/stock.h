/*
 * Zeroed memory for a team's next windows. Waiting for the GPU costs several times the rest of a
 * rendezvous, so one wait zeroes a batch. What a window has used goes back to the arena, not here.
 */
#ifndef EBB_SYMMETRIC_STOCK_H
#define EBB_SYMMETRIC_STOCK_H

#include "symmetric/team.h"

/* For the collective call in progress; otherwise like ebb_allocation_make. */
ebb_status ebb_stock_take(ebb_team *team, size_t bytes, struct allocation **out);

/* These two need the lock. No queued work may be zeroing the stock that is cleared. */
void ebb_stock_clear(ebb_team *team);

/* Clears the stocks that have not been used for `delay_ns`. */
void ebb_stocks_release(ebb_arena *arena, uint64_t delay_ns);

#endif
