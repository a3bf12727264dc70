/* Forming a team: one all-gather, then sockets between all ranks if they are on one host. */
#ifndef EBB_SYMMETRIC_MESH_H
#define EBB_SYMMETRIC_MESH_H

#include "symmetric/team.h"

ebb_status ebb_mesh_form(ebb_team *team);

/* For a rank that has failed already: tells the others why, and returns `status`. */
ebb_status ebb_mesh_decline(const ebb_team_options *options, ebb_status status);

#endif
