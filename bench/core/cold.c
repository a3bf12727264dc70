/* Where chunks cost more than the driver's own allocators: first growth, and a copy call. */
#include "harness.h"

#include <stdio.h>

#define BYTES (8 * GIB)

static double ms_since(uint64_t start)
{
    return (double)(ebb_clock_now() - start) / MILLISECOND;
}

static double copy_call_us(cu_ptr block, cu_stream stream)
{
    double ms = 0;

    for (int pass = 0; pass < 2; pass++) {
        uint64_t start = ebb_clock_now();
        must_cu(driver->copy(block, block + BYTES / 2, BYTES / 2, stream));
        ms = ms_since(start);
        must_cu(driver->stream_synchronize(stream));
    }
    return 1000 * ms;
}

static void measure_ours(cu_stream stream, double *growth_ms, double *copy_us)
{
    ebb_pool *pool = new_pool();
    uint64_t start = ebb_clock_now();
    void *block;

    must(ebb_alloc(pool, BYTES, stream, &block));
    *growth_ms = ms_since(start);
    *copy_us = copy_call_us((uintptr_t)block, stream);
    must(ebb_pool_destroy(pool));
}

static void measure_async(cu_stream stream, double *growth_ms, double *copy_us)
{
    uint64_t start = ebb_clock_now();
    cu_ptr block;

    must_cu(peers.alloc_async(&block, BYTES, stream));
    *growth_ms = ms_since(start);
    *copy_us = copy_call_us(block, stream);
    must_cu(peers.free_async(block, stream));
    /* The default pool gives its memory back here. */
    must_cu(driver->stream_synchronize(stream));
}

static void measure_plain(cu_stream stream, double *growth_ms, double *copy_us)
{
    uint64_t start = ebb_clock_now();
    cu_ptr block;

    must_cu(peers.alloc(&block, BYTES));
    *growth_ms = ms_since(start);
    *copy_us = copy_call_us(block, stream);
    must_cu(peers.free(block));
}

static void print_row(const char *name, void (*measure)(cu_stream, double *, double *))
{
    cu_stream stream = new_stream(NULL);
    double growth_ms[REPEATS];
    double copy_us[REPEATS];

    for (size_t i = 0; i < REPEATS; i++)
        measure(stream, &growth_ms[i], &copy_us[i]);
    printf("| %s |", name);
    print_spread(growth_ms, REPEATS);
    print_spread(copy_us, REPEATS);
    printf("\n");
}

void bench_cold_costs(void)
{
    if (!peers.alloc) {
        printf("The cold costs need a GPU.\n");
        return;
    }
    printf("| allocator | ms for a cold 8 GiB | microseconds in the call that copies 4 GiB |\n"
           "|---|---|---|\n");
    print_row("ebballoc", measure_ours);
    print_row("`cuMemAllocAsync`", measure_async);
    print_row("`cuMemAlloc`", measure_plain);
}
