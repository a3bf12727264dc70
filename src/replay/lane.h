/* One device of a trace, replayed through a private pool. */
#ifndef EBB_REPLAY_LANE_H
#define EBB_REPLAY_LANE_H

#include "replay/blocks.h"
#include "replay/trace.h"
#include "replay/verify.h"

#include <ebballoc/inspect.h>

enum { MAX_TRACE_STREAMS = 4096, MAX_LIVE_BLOCKS = 1 << 23 };

struct lane_result {
    ebb_stats stats; /* before the last frees and the trim */
    size_t held_after_trim_bytes;
    size_t first_loop_held_bytes;
    size_t last_loop_held_bytes;
    /* How far the driver's count of free memory had fallen since the start. On a GPU only. */
    int64_t driver_bytes_at_peak;
    int64_t driver_bytes_after_trim;
    uint64_t verified_bytes;
};

struct lane_stream {
    uint64_t id;
    uint64_t thread;
    cu_stream stream;
};

struct lane {
    const struct driver *driver;
    bool on_gpu;
    ebb_pool *pool;
    cu_context context;
    cu_event handover;
    struct verifier verifier;
    ebb_measure *loop;
    struct block_table blocks;
    struct lane_stream *streams;
    size_t stream_count;
    size_t stream_capacity;
    uint64_t serial;
    uint64_t loops_done;
    uint64_t size_mismatches; /* frees that gave another size than their allocation */
    size_t free_at_start;
    size_t peak_seen;
    struct lane_result result;
};

/* On failure, too, the lane needs ebb_lane_close. */
ebb_status ebb_lane_open(struct lane *lane, int device, const ebb_pool_options *options,
                         bool verify);

/* The rest need `context` to be current, but for the close. `*out` is a copy of the block. */
ebb_status ebb_lane_allocate(struct lane *lane, const struct trace_event *event,
                             struct traced_block *out);
ebb_status ebb_lane_free(struct lane *lane, const struct trace_event *event,
                         struct traced_block *out);

/* Frees the blocks that are still live. */
ebb_status ebb_lane_end_loop(struct lane *lane);

/* Trims after the last loop, and completes `result`. */
ebb_status ebb_lane_finish(struct lane *lane);
void ebb_lane_close(struct lane *lane);

#endif
