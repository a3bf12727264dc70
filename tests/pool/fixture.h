/* A private pool on the rig, used through the public headers alone. */
#ifndef EBB_TESTS_POOL_FIXTURE_H
#define EBB_TESTS_POOL_FIXTURE_H

#include "support/expect.h"
#include "support/random.h"

#include <ebballoc/inspect.h>
#include <ebballoc/pin.h>
#include <ebballoc/scope.h>

#define CHUNK (8 * MIB) /* the default */
#define LAG MILLISECOND

/* An emulator whose time stands still, and whose memory is free of charge. */
#define EMULATOR(...)                                                                              \
    (&(struct emulator_config){                                                                    \
        .manual_clock = true, .no_contents = true, .lag_ns = LAG, __VA_ARGS__})
#define OPTIONS(...) (&(ebb_pool_options){sizeof(ebb_pool_options), __VA_ARGS__})
#define REQUEST(...) (&(ebb_request){sizeof(ebb_request), __VA_ARGS__})

/* The tests of the first kind run on a GPU too. */
#define POOL_SUITE(name) TestSuite(name, .init = start, .fini = finish, .timeout = 120)
#define EMULATED_SUITE(name) TestSuite(name, .init = start_emulated, .fini = finish, .timeout = 120)

extern ebb_pool *pool;
extern cu_stream stream_a;
extern cu_stream stream_b;
extern struct emulator_census ours; /* what the rig and the test have made */

void start(void);
void start_emulated(void);

/* Checks the pool, destroys it, and checks that the driver has everything back. */
void finish(void);

/* Replaces the pool. On the manual clock it has no thread. `options` may be NULL. */
void reopen(const ebb_pool_options *options);

/* Replaces the emulator too, even where the test began on a GPU. */
void restart(const struct emulator_config *config, const ebb_pool_options *options);

/* Leaves a GPU running. */
void use_real_clock(const ebb_pool_options *options);

void close_pool(void);

/* Skips the test, for the reason given, where EBB_TEST_MACHINE names that machine. */
void skip_on(enum emulated_machine machine, const char *reason);

cu_stream new_stream(unsigned flags);
void drop_stream(cu_stream stream);

char *take(size_t bytes, cu_stream stream);
char *take_with(const ebb_request *request);
void give(void *ptr, cu_stream stream);

/* A block with `value` in every word, and its free after a check of that. */
char *take_filled(size_t bytes, cu_stream stream, uint32_t value);
void give_checked(void *ptr, cu_stream stream, uint32_t value);

/* Allocates, writes and frees. */
void churn(size_t bytes, cu_stream stream);

ebb_stats stats(void);
ebb_block_info lookup(const void *ptr);
ebb_scope *new_scope(uint64_t flags);
ebb_owner *owner_named(const char *name);

/* Trims until no more than `bytes` are held: a graph's end reaches the pool in its own time. */
void trim_down_to(size_t bytes);

/* What a warm loop on a long-lived stream leaves unchanged. Only the emulator counts calls. */
static inline uint64_t calls_but_capture_queries(void)
{
    return ebb_emulator_calls(NULL) - ebb_emulator_calls("cuStreamIsCapturing");
}

static inline bool overlap(const char *a, size_t a_bytes, const char *b, size_t b_bytes)
{
    return a < b + b_bytes && b < a + a_bytes;
}

#endif
