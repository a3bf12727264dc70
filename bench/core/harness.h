/* Timing and setup for the benchmarks of the C API. They print Markdown tables. */
#ifndef EBB_BENCH_HARNESS_H
#define EBB_BENCH_HARNESS_H

#include "base/clock.h"
#include "base/size.h"
#include "driver/driver.h"
#include "peer_pool.h"

#include <ebballoc/inspect.h>

enum { REPEATS = 7 };

#define TAGGED_BLOCK_BYTES (64 * MIB)

/* The driver's own allocators are NULL on the emulator, and `rmm` is until it is loaded. */
struct peers {
    cu_result (*alloc)(cu_ptr *ptr, size_t bytes);
    cu_result (*free)(cu_ptr ptr);
    cu_result (*alloc_async)(cu_ptr *ptr, size_t bytes, cu_stream stream);
    cu_result (*free_async)(cu_ptr ptr, cu_stream stream);
    const struct peer_pool *rmm;
};

extern const struct driver *driver;
extern cu_context context;
extern struct peers peers;

void harness_start(void);

/* These exit with a message on failure. */
void load_rmm(const char *path);
void must(ebb_status status);
void must_cu(cu_result result);
void *must_exist(void *pointer, const char *what);
void *must_allocate(size_t count, size_t size);
ebb_pool *new_pool(void);
cu_stream new_stream(ebb_pool *long_lived_in);
ebb_stats stats_of(ebb_pool *pool);

/* Allocates `bytes` under the tag, in blocks of TAGGED_BLOCK_BYTES that last as long as the pool.
 */
void fill_tag(ebb_pool *pool, const char *tag, size_t bytes, cu_stream stream);

void sort_samples(double *samples, size_t count);

/* Prints a cell with the median and the range of the samples, and returns the median. */
double print_spread(double *samples, size_t count);

uint64_t next_random(uint64_t *state);

void bench_pairs(void);
void bench_threads(void);
void bench_hit_latency(void);
void bench_many_blocks(void);
void bench_growing_sizes(void);
void bench_cold_costs(void);

#endif
