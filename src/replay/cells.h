/* The cells of a CSV row, and the values in them as programs and spreadsheets write them. */
#ifndef EBB_REPLAY_CELLS_H
#define EBB_REPLAY_CELLS_H

#include "replay/lines.h"

enum { MAX_CELLS = 256 };

struct cells {
    size_t count;          /* may be above MAX_CELLS; the rest are dropped */
    size_t filled;         /* `count` less the empty cells at the end */
    char *cell[MAX_CELLS]; /* unquoted, and without spaces around */
    char storage[MAX_LINE_BYTES + 1];
};

/* Returns false if `row` ends inside quotes. */
bool ebb_cells_split(struct cells *cells, const char *row, char delimiter);

/* Each returns NULL, or what is wrong with `text`, to follow its name in a sentence. */
const char *ebb_cell_hex(const char *text, uint64_t *out);
const char *ebb_cell_count(const char *text, char delimiter, uint64_t *out);

/* `period_ns` is how often a clock of this form wraps around, or 0. */
const char *ebb_cell_time(const char *text, uint64_t *out_ns, uint64_t *period_ns);

#endif
