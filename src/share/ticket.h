/* What is inside an ebb_ticket, and the names that it is made of. */
#ifndef EBB_SHARE_TICKET_H
#define EBB_SHARE_TICKET_H

#include "driver/driver.h"

#include <ebballoc/share.h>

/* 128 random bits. */
struct token {
    uint64_t words[2];
};

ebb_status ebb_token_make(struct token *out);

/* Takes the same time wherever the two differ. */
static inline bool token_equal(struct token a, struct token b)
{
    return ((a.words[0] ^ b.words[0]) | (a.words[1] ^ b.words[1])) == 0;
}

/* Adds bytes to a hash, which may start from 0. It finds accidents, and stops no forger. */
uint64_t ebb_hash(uint64_t hash, const void *data, size_t bytes);

/* Equal in processes that can pass descriptors to one another. EBB_HOST_ID overrides it. */
ebb_status ebb_host_id(uint64_t *out);

/* Equal in processes that have the same kind of driver. */
uint64_t ebb_driver_id(const struct driver *driver);

/* A stored format: a change needs a new version. */
struct ticket {
    uint64_t driver;
    uint64_t host;
    struct token server;
    struct token secret;
    uint64_t chunk_count;
    uint64_t chunks_bytes;
    uint64_t block_offset; /* from the start of the first chunk */
    uint64_t block_bytes;
    uint64_t ptr_offset; /* from the start of the block */
    uint64_t has_fabric_handle;
    unsigned char fabric_handle[CU_FABRIC_HANDLE_BYTES];
};

void ebb_ticket_write(const struct ticket *ticket, ebb_ticket *out);
ebb_status ebb_ticket_read(const ebb_ticket *bytes, struct ticket *out);

#endif
