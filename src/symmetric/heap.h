#ifndef EBB_SYMMETRIC_HEAP_H
#define EBB_SYMMETRIC_HEAP_H

#include <ebballoc/symmetric.h>

/* Destroys the heaps of a team whose GPU work is done. Hold no lock. */
ebb_status ebb_heaps_dismantle(ebb_team *team);

#endif
