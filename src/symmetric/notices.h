/*
 * What ranks tell one another outside collective calls: that they are done with a window, and why
 * they hang up. Everything here needs the arena's lock, and nothing waits.
 */
#ifndef EBB_SYMMETRIC_NOTICES_H
#define EBB_SYMMETRIC_NOTICES_H

#include "symmetric/team.h"

enum { MAX_DONE_WINDOWS = 31 };

struct done_windows {
    uint64_t count;
    uint64_t ids[MAX_DONE_WINDOWS];
};

/* Has the keeper wake for the team's notices. */
void ebb_notices_listen(ebb_team *team);

/* Queues word that this rank is done with a window. False if the host is out of memory. */
bool ebb_notices_post(ebb_team *team, uint64_t window_id);

/* Tells whether some are left that did not fit a socket. */
bool ebb_notices_send(ebb_team *team);
void ebb_notices_receive(ebb_team *team);

/* For a team across hosts: takes what the next round is to carry. */
void ebb_notices_take(ebb_team *team, struct done_windows *out);

void ebb_notices_hang_up(ebb_team *team, const char *reason);

#endif
