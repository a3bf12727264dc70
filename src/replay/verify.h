/*
 * Writes a pattern into each block and reads it back before the free, all in stream order.
 * The host compares later, so it stays ahead of the GPU as it would in a real job.
 * The device's context must be current. Damage is EBB_ERR_CORRUPT.
 */
#ifndef EBB_REPLAY_VERIFY_H
#define EBB_REPLAY_VERIFY_H

#include "replay/blocks.h"

struct verifier;

/* `fill_whole` writes every word of a block, and not only those that are read back. */
ebb_status ebb_verifier_open(const struct driver *driver, bool fill_whole, struct verifier **out);

/* The GPU must have done all of its work. */
void ebb_verifier_close(struct verifier *verifier);

ebb_status ebb_verifier_write(struct verifier *verifier, const struct traced_block *block);
ebb_status ebb_verifier_read(struct verifier *verifier, const struct traced_block *block,
                             cu_stream stream);

/* Waits for every read, and compares it. */
ebb_status ebb_verifier_drain(struct verifier *verifier, uint64_t *words_checked);

#endif
