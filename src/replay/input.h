/* The file that ebb-replay reads. A compressed one comes through xz or gzip, as with tar. */
#ifndef EBB_REPLAY_INPUT_H
#define EBB_REPLAY_INPUT_H

#include "replay/lines.h"

#include <sys/types.h>

struct input {
    int descriptor;
    pid_t decompressor; /* or 0 */
    const char *program;
};

/* "-" is standard input. On failure, too, the input needs ebb_input_close. */
ebb_status ebb_input_open(struct input *input, const char *path);
struct byte_source ebb_input_source(struct input *input);
void ebb_input_close(struct input *input);

#endif
