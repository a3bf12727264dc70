/* The constants of placement, pacing, reuse and release. docs/design.md explains the rules. */
#ifndef EBB_POOL_TUNING_H
#define EBB_POOL_TUNING_H

#include "base/clock.h"
#include "base/size.h"

/* ---- Sizes ---- */

#define SMALL_BLOCK_BYTES MIB
#define DEFAULT_CHUNK_BYTES (8 * MIB)

/* Padding to a small alignment keeps the next block aligned too. */
enum { MAX_PADDING_UNIT = 4096 };

/* ---- Hits ---- */

enum { HIT_EFFORT = 8 }; /* ranges of a size class that a quick search looks at */

/* How often the fences of blocks that several streams used are read. */
#define COLLECT_EVERY_NS MILLISECOND

/* ---- Subheaps ---- */

enum {
    SUBHEAP_FROM_HITS = 256, /* of small blocks, beyond the stream's cache */
    SUBHEAP_MAX_BACKOFF = 8, /* doublings of that, after subheaps that did not pay */
    SUBHEAP_TAKES_PER_REFILL = 2,
};

#define SUBHEAP_BELOW_NS (3 * MICROSECOND) /* between two allocations; Python is slower */

#define SUBHEAP_RUN_BYTES (2 * MIB) /* the most that it takes at once */

/* What a busy one keeps free while another stream grows the pool. */
#define SUBHEAP_IDLE_BYTES (4 * MIB)

/* What need may overstate for each subheap, while threads allocate at the same moment. */
#define SUBHEAP_SLACK_BYTES (2 * MIB)

/* ---- Placement ---- */

enum {
    MISS_EFFORT = 128,     /* gaps, and ranges with idle chunks, that a miss compares */
    TOLERATED_WASTE = 128, /* as a fraction of live; defragmentation starts beyond it */
    DEFRAGMENT_FROM_GAPS = 8,
    ISLAND_CHUNKS = 32,
    GROWTH_GAP_FROM_CHUNKS = 8,
    GROWTH_STEP = 16,         /* a growing buffer gains at most this fraction of its new size */
    GROWTH_GAP_FROM_COST = 2, /* the fraction of it that would otherwise have to be mapped */
    KEEP_CLEAR_AFTER = 4,
    ALIAS_FROM_MOVES = 4,
    RECENT_MOVE_SLOTS = 31,
};

/* In a slower loop the moves do not matter. */
#define ALIAS_TERM_NS (2 * SECOND)

/* ---- Huge chunks ---- */

enum {
    CELLS_PER_HUGE_CHUNK = 16,
    QUICK_TRIMS = 2,
    ROUNDING_FROM_CHUNKS = 8, /* a smaller pool would notice the unused end of one */
    SHARED_PER_SPARE_BYTE = 4,
};

/* For less, they save under 5 ms, which is not worth the risk of a split's wait. */
#define HUGE_FROM_BYTES GIB

/* Growth and release at this rate take about a twentieth of the time. */
#define CHURN_BYTES_PER_MS (4 * MIB)

#define RESPITE_NS (10 * SECOND) /* after a split has waited in vain */

/* ---- Waits below the limit ---- */

enum {
    /* The margin: memory that is little beside both the need and the card is not worth a wait. */
    FRACTION_OF_NEED = 32,
    FRACTION_OF_CARD = 128,
    STREAMS_KEPT_BUSY = 3, /* streams that are used in turn may need company to fill the GPU */
    MIN_GRACE = 32,        /* queries that a fresh fence gets before the pool grows */
    GRACE_PER_CHUNK = 2,
    MAX_GRACE = 1024,
};

/* For a stream's next fence, where growing would do as well. */
#define NEXT_FENCE_NS (250 * MILLISECOND)

/* How long a request that has another way waits for a stream, which may be spinning for it. */
#define STALL_NS SECOND

/* ---- Release ---- */

enum {
    SWEEPS_PER_DELAY = 4, /* of the background thread, in one release delay */
    STEPS_PER_LOCK = 32,  /* of a sweep, before hits get the lock back */
    REAP_BATCH = 32,      /* unmaps, before misses get the slow lock back */
    MANY_STREAMS = 256,   /* beyond so many, a miss retires idle ones itself */
};

#define MIN_SWEEP_PERIOD_NS (5 * MILLISECOND)
#define MAX_SWEEP_PERIOD_NS (250 * MILLISECOND)

/* ---- Loops, whose idle memory neighbours do not get ---- */

enum {
    DEMAND_PERIODS = 64,
    DEMAND_SAME_LEVEL = 4, /* two peaks differ by at most this fraction of the climb */
    DEMAND_LIKE_CLIMB = 2, /* an earlier climb of this fraction belongs to the same loop */
    DEMAND_LIKE_PACE = 2,  /* a step counts as at most so many times the one before */
    DEMAND_HALF_STEPS = 3, /* for which a slow loop's next climb is expected */
    DEMAND_MARGIN = 16,    /* the fraction of a climb that is kept beyond it */
};

#define DEMAND_PERIOD_NS (200 * MILLISECOND) /* at least */
#define DEMAND_QUIET_NS SECOND               /* after which a quick loop has ended */

/* A pool that is asked for memory gives up when it has released none for so long. */
#define GIVING_PATIENCE_NS (2 * SECOND)

/* ---- Graphs ---- */

/* The driver's own thread reports a graph's end, a moment after it and its last replay. */
#define GRAPH_GRACE_NS (50 * MILLISECOND)

/* Where that report is sure to come. A busy host delays it. */
#define SURE_GRAPH_GRACE_NS (500 * MILLISECOND)

#endif
