/* A warm allocate-and-free pair, on one thread and on eight. */
#include "harness.h"

#include <pthread.h>
#include <stdio.h>

enum { BYSTANDERS = 1000, THREADS = 8, SIZES = 1024 };

enum allocator { OURS_LONG_LIVED, OURS_DEFAULT, OURS_ANY, DRIVER_ASYNC, DRIVER_PLAIN };

static const char *const names[] = {
    "ebballoc, long-lived stream",
    "ebballoc, default stream",
    "ebballoc, any stream",
    "`cuMemAllocAsync`",
    "`cuMemAlloc`",
};

struct runner {
    enum allocator allocator;
    unsigned pairs;
    ebb_pool *pool;
    cu_stream stream;
    size_t sizes[SIZES];
    pthread_barrier_t *start;
    uint64_t began;
    uint64_t ended;
};

static inline cu_ptr take(const struct runner *runner, size_t bytes)
{
    void *block;
    cu_ptr ptr;

    if (runner->allocator < DRIVER_ASYNC) {
        must(ebb_alloc(runner->pool, bytes, runner->stream, &block));
        return (uintptr_t)block;
    }
    must_cu(runner->allocator == DRIVER_ASYNC ? peers.alloc_async(&ptr, bytes, runner->stream)
                                              : peers.alloc(&ptr, bytes));
    return ptr;
}

static inline void give(const struct runner *runner, cu_ptr ptr)
{
    if (runner->allocator < DRIVER_ASYNC)
        must(ebb_free(runner->pool, (void *)(uintptr_t)ptr, runner->stream));
    else
        must_cu(runner->allocator == DRIVER_ASYNC ? peers.free_async(ptr, runner->stream)
                                                  : peers.free(ptr));
}

static double ns_per_pair(const struct runner *runner)
{
    uint64_t start = ebb_clock_now();

    for (unsigned i = 0; i < runner->pairs; i++)
        give(runner, take(runner, runner->sizes[i % SIZES]));
    return (double)(ebb_clock_now() - start) / runner->pairs;
}

static void prepare(struct runner *runner, enum allocator allocator, ebb_pool *pool)
{
    runner->allocator = allocator;
    runner->pool = pool;
    runner->pairs = allocator == DRIVER_PLAIN ? 200 : 100000;
    runner->stream =
        allocator == OURS_DEFAULT ? NULL : new_stream(allocator == OURS_LONG_LIVED ? pool : NULL);
}

/* 0 stands for sizes from 256 bytes to 16 MiB, spread evenly over their logarithm. */
static void choose_sizes(struct runner *runner, size_t bytes)
{
    uint64_t state = 1;

    for (size_t i = 0; i < SIZES; i++) {
        size_t power = (size_t)256 << next_random(&state) % 16;
        runner->sizes[i] = bytes ? bytes : power + next_random(&state) % power;
    }
}

void bench_pairs(void)
{
    static const size_t sizes[] = {4 * KIB, 16 * MIB, 0};
    static struct runner runner;

    printf("| ns for a warm pair | 4 KiB | 16 MiB | random sizes |\n|---|---|---|---|\n");
    for (int allocator = 0; allocator <= (peers.alloc ? DRIVER_PLAIN : OURS_ANY); allocator++) {
        cu_ptr bystanders[BYSTANDERS];

        prepare(&runner, allocator, new_pool());
        choose_sizes(&runner, 0);
        for (size_t i = 0; i < BYSTANDERS; i++)
            bystanders[i] = take(&runner, runner.sizes[i] / 16);
        printf("| %s |", names[allocator]);
        for (size_t size = 0; size < COUNT_OF(sizes); size++) {
            double samples[REPEATS];

            choose_sizes(&runner, sizes[size]);
            ns_per_pair(&runner);
            for (size_t i = 0; i < REPEATS; i++)
                samples[i] = ns_per_pair(&runner);
            print_spread(samples, REPEATS);
        }
        printf("\n");
        for (size_t i = 0; i < BYSTANDERS; i++)
            give(&runner, bystanders[i]);
        must_cu(driver->context_synchronize());
        must(ebb_pool_destroy(runner.pool));
    }
}

static void *run_pairs(void *argument)
{
    struct runner *runner = argument;

    must_cu(driver->context_push(context));
    for (size_t i = 0; i < SIZES; i++)
        give(runner, take(runner, runner->sizes[i]));
    pthread_barrier_wait(runner->start);
    runner->began = ebb_clock_now();
    ns_per_pair(runner);
    runner->ended = ebb_clock_now();
    return NULL;
}

static double pairs_per_microsecond(struct runner *runners, unsigned count)
{
    pthread_t threads[THREADS];
    pthread_barrier_t start;

    pthread_barrier_init(&start, NULL, count);
    for (unsigned i = 0; i < count; i++) {
        runners[i].start = &start;
        pthread_create(&threads[i], NULL, run_pairs, &runners[i]);
    }
    uint64_t began = UINT64_MAX;
    uint64_t ended = 0;
    for (unsigned i = 0; i < count; i++) {
        pthread_join(threads[i], NULL);
        began = min_size(began, runners[i].began);
        ended = max_size(ended, runners[i].ended);
    }
    pthread_barrier_destroy(&start);
    return 1000.0 * count * runners[0].pairs / (double)(ended - began);
}

static void print_rates(enum allocator allocator, size_t bytes)
{
    static struct runner runners[THREADS];
    ebb_pool *pool = new_pool();

    for (unsigned i = 0; i < THREADS; i++) {
        prepare(&runners[i], allocator, pool);
        choose_sizes(&runners[i], bytes);
        runners[i].pairs = allocator == OURS_LONG_LIVED && bytes ? 300000 : 4000;
    }
    for (unsigned count = 1; count <= THREADS; count *= THREADS) {
        double samples[REPEATS];

        for (size_t i = 0; i < REPEATS; i++)
            samples[i] = pairs_per_microsecond(runners, count);
        print_spread(samples, REPEATS);
    }
    must(ebb_pool_destroy(pool));
}

void bench_threads(void)
{
    printf("| million pairs a second, a stream for each thread | 4 KiB, 1 thread | 8 threads "
           "| random sizes, 1 thread | 8 threads |\n|---|---|---|---|---|\n");
    for (int allocator = 0; allocator <= (peers.alloc ? DRIVER_ASYNC : OURS_ANY); allocator++) {
        if (allocator == OURS_DEFAULT)
            continue;
        printf("| %s |", names[allocator]);
        print_rates(allocator, 4 * KIB);
        print_rates(allocator, 0);
        printf("\n");
        (void)fflush(stdout);
    }
}
