/*
 * An arena's background thread. It hears of dead ranks and releases the kernels that wait for
 * them, passes notices of closed windows, and gives idle memory back.
 */
#ifndef EBB_SYMMETRIC_KEEPER_H
#define EBB_SYMMETRIC_KEEPER_H

#include "symmetric/arena.h"

ebb_status ebb_keeper_start(ebb_arena *arena);
void ebb_keeper_stop(ebb_arena *arena);

/* Under the lock: takes back all that has become reusable. Tells whether more is on its way. */
bool ebb_keeper_catch_up(ebb_arena *arena);

#endif
