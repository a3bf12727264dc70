/*
 * What this process has mapped of one exporter's chunks. Imports of the same chunks share a
 * *mirror*. If the exporter allows it, chunks that no import uses stay mapped without access, so
 * that the next import of them needs no export and no mapping. After a large import access
 * *lingers* for a moment, as the driver charges for each chunk to take it away, and again to give
 * it back.
 */
#ifndef EBB_SHARE_MIRROR_H
#define EBB_SHARE_MIRROR_H

#include "base/list.h"
#include "share/poller.h"
#include "share/view.h"

#include <pthread.h>

struct mirrors {
    pthread_mutex_t lock; /* never held across a wait, whose hooks may take the GIL */
    struct list list;     /* from the least recently used */
    bool exporter_gone;   /* so nobody would recall what is kept */
    bool lingers;         /* the keeper knows that some access may */
};

/* One import's chunks in a mirror. */
struct mirror_use {
    struct mirror *mirror;
    size_t first;
    size_t count;
    cu_ptr base;
};

struct chunk_name {
    uint64_t id;
    size_t bytes;
};

void ebb_mirrors_init(struct mirrors *mirrors);

/* Unmaps the chunks that no import uses. False if the driver refused some. */
bool ebb_mirrors_trim(struct mirrors *mirrors, bool exporter_gone);

/* Maps the chunks as `model` says, with descriptors from the client for those that are new here. */
ebb_status ebb_mirror_open(struct mirrors *mirrors, const struct view *model, struct client *client,
                           const struct chunk_name *chunks, struct mirror_use *out);

ebb_status ebb_mirror_grant(struct mirrors *mirrors, const struct mirror_use *use, int ordinal);

/*
 * No queued work may use the chunks. On failure the call can be repeated. They stay mapped if there
 * is a `keeper`, which must run until the exporter is gone, and is woken to end their access.
 */
ebb_status ebb_mirror_close(struct mirrors *mirrors, const struct mirror_use *use,
                            struct poller *keeper);

/* Ends the access that has lingered long enough. Returns as the step of a poller does. */
int ebb_mirrors_revoke(struct mirrors *mirrors);

#endif
