/*
 * Fills each block with a word of its own, and checks every word before the free. Both happen in
 * stream order, so the host stays ahead of the GPU as it would in a real job.
 * The device's context must be current.
 */
#ifndef EBB_REPLAY_VERIFY_H
#define EBB_REPLAY_VERIFY_H

#include "replay/blocks.h"

/* Zero is a verifier that is off. */
struct verifier {
    const struct driver *driver;
    uint64_t bytes_checked;
    /* On a GPU only. */
    cu_module module;
    cu_function kernel;
    struct mismatch *mismatch;
};

/* On failure, too, the verifier needs ebb_verifier_close. */
ebb_status ebb_verifier_open(struct verifier *verifier, const struct driver *driver, bool on_gpu);

/* The GPU must have done all of its work. */
void ebb_verifier_close(struct verifier *verifier);

ebb_status ebb_verifier_fill(struct verifier *verifier, const struct traced_block *block);
ebb_status ebb_verifier_check(struct verifier *verifier, const struct traced_block *block,
                              cu_stream stream);

/* Waits for every check. Damage is EBB_ERR_CORRUPT; the emulator has it as a violation instead. */
ebb_status ebb_verifier_finish(struct verifier *verifier);

#endif
