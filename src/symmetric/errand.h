/*
 * The team's own GPU work: zeroing pads and uploading tables. An errand has the team's stream and
 * staging memory to itself, and its caller waits for it.
 */
#ifndef EBB_SYMMETRIC_ERRAND_H
#define EBB_SYMMETRIC_ERRAND_H

#include "symmetric/team.h"

struct errand {
    const char *what;
    cu_result (*queue)(ebb_team *team, void *subject); /* on team->stream */
    void *subject;
    atomic_bool *done; /* set on success; of threads that share it, only one does the work */
};

/* Hold no lock. After a timeout or an interruption the work may still be queued: see below. */
ebb_status ebb_errand_run(ebb_team *team, struct errand errand, struct deadline deadline);

/* Under the lock: whether work that nobody waits for any more may still write to its memory. */
bool ebb_errand_lingers(ebb_team *team);

#endif
