/*
 * The thread that hands descriptors to importers. It listens only while something is exported.
 * It has the driver make descriptors for each request, and closes them as soon as they are sent.
 */
#ifndef EBB_SHARE_SERVER_H
#define EBB_SHARE_SERVER_H

#include "base/list.h"
#include "pool/export.h"
#include "share/socket.h"

struct ebb_export {
    struct list link;
    ebb_pool *pool;
    unsigned generation;
    struct exposure exposure;
    struct ticket ticket;
};

/* One request and one reply go over each connection. */
struct chunk_request {
    struct token secret;
    uint64_t first_chunk;
};

/* A good reply comes with a descriptor for each of its chunks, at least one. */
struct chunk_reply {
    int32_t status;
    uint32_t count;
    uint64_t bytes[MAX_PASSED_DESCRIPTORS];
    char why[200];
};

/* Starts serving `offer`, and puts the server's name in its ticket. */
ebb_status ebb_server_add(ebb_export *offer);
void ebb_server_remove(ebb_export *offer);

#endif
