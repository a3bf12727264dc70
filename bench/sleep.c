/* usage: ebb-bench-sleep [SIZE [REPEATS]]. Sleep, wake and swap beside a plain pinned copy. */
#include "core/harness.h"

#include <ebballoc/sleep.h>

#include <stdio.h>
#include <stdlib.h>

static double since(uint64_t start)
{
    return (double)(ebb_clock_now() - start) / MILLISECOND;
}

/* Repeats a copy of at most a GiB, as pinning more for it would take most of the run. */
static double time_copy(void *to, void *from, size_t bytes, cu_stream stream)
{
    uint64_t start = ebb_clock_now();

    for (size_t done = 0; done < bytes; done += GIB)
        must_cu(driver->copy((uintptr_t)to, (uintptr_t)from, min_size(bytes - done, GIB), stream));
    must_cu(driver->stream_synchronize(stream));
    return since(start);
}

/* What bounds a swap. Each direction has a half of both buffers. */
static double time_both_ways(char *device, char *host, size_t bytes, const cu_stream streams[2])
{
    size_t half = min_size(bytes, GIB) / 2;
    uint64_t start = ebb_clock_now();

    for (size_t done = 0; done < bytes; done += half) {
        must_cu(driver->copy((uintptr_t)host, (uintptr_t)device, half, streams[0]));
        must_cu(driver->copy((uintptr_t)device + half, (uintptr_t)host + half, half, streams[1]));
    }
    must_cu(driver->stream_synchronize(streams[0]));
    must_cu(driver->stream_synchronize(streams[1]));
    return since(start);
}

static double time_swap(ebb_pool *pool, const char *to_sleep, const char *to_wake, uint64_t flags)
{
    uint64_t start = ebb_clock_now();

    must(ebb_swap(pool, to_sleep, 0, to_wake, flags));
    return since(start);
}

static double time_call(ebb_status (*call)(ebb_pool *, const char *, uint64_t), ebb_pool *pool,
                        uint64_t flags)
{
    uint64_t start = ebb_clock_now();

    must(call(pool, "weights", flags));
    return since(start);
}

/* Returns the median time. */
static double print_row(const char *name, double *times, size_t count, size_t bytes, double plain)
{
    printf("| %s |", name);
    double median = print_spread(times, count);
    if (bytes)
        printf(" %.1f | %.1f%% |\n", (double)bytes / median / 1e6,
               100 * (plain ? plain : median) / median);
    else
        printf(" | |\n");
    return median;
}

enum {
    PLAIN_OUT,
    PLAIN_IN,
    PLAIN_BOTH,
    SLEEP,
    WAKE,
    SWAP,
    KEPT_SLEEP,
    KEPT_WAKE,
    KEPT_SWAP,
    DISCARD,
    BARE_WAKE,
    ROW_COUNT
};

int main(int argc, char **argv)
{
    double times[ROW_COUNT][REPEATS];
    size_t bytes = 16 * GIB;
    size_t repeats = argc > 2 ? strtoul(argv[2], NULL, 10) : REPEATS;
    void *plain;
    void *pinned;

    if (argc > 3 || repeats < 1 || repeats > REPEATS) {
        (void)fprintf(stderr, "usage: ebb-bench-sleep [SIZE [REPEATS, up to %d]]\n", REPEATS);
        return 2;
    }
    if (argc > 1)
        must(ebb_parse_size(argv[1], &bytes));
    bytes = round_up(max_size(bytes, 1), TAGGED_BLOCK_BYTES);
    harness_start();
    ebb_pool *pool = new_pool();
    cu_stream stream = new_stream(pool);
    const cu_stream streams[] = {stream, new_stream(pool)};

    /* One physical handle and one pinned buffer: the plain copy's best case. */
    size_t plain_bytes = min_size(bytes, GIB);
    must(ebb_alloc_with(
        pool,
        &(ebb_request){sizeof(ebb_request), .bytes = plain_bytes, .flags = EBB_ALLOC_CONTIGUOUS},
        &plain));
    must_cu(driver->host_alloc(&pinned, plain_bytes, 0));
    fill_tag(pool, "weights", bytes, stream);
    double first = time_call(ebb_sleep, pool, 0);
    time_call(ebb_wake, pool, 0);
    fill_tag(pool, "other", bytes, stream);
    must(ebb_sleep(pool, "other", 0));

    for (size_t i = 0; i < repeats; i++) {
        times[SLEEP][i] = time_call(ebb_sleep, pool, 0);
        times[WAKE][i] = time_call(ebb_wake, pool, 0);
        times[SWAP][i] = time_swap(pool, "weights", "other", 0);
        time_swap(pool, "other", "weights", i + 1 < repeats ? 0 : EBB_WAKE_KEEP_HOST);
    }
    for (size_t i = 0; i < repeats; i++) {
        times[PLAIN_OUT][i] = time_copy(pinned, plain, bytes, stream);
        times[PLAIN_IN][i] = time_copy(plain, pinned, bytes, stream);
        times[PLAIN_BOTH][i] = time_both_ways(plain, pinned, bytes, streams);
        times[KEPT_SLEEP][i] = time_call(ebb_sleep, pool, 0);
        times[KEPT_WAKE][i] = time_call(ebb_wake, pool, EBB_WAKE_KEEP_HOST);
        times[KEPT_SWAP][i] = time_swap(pool, "weights", "other", EBB_WAKE_KEEP_HOST);
        time_swap(pool, "other", "weights", EBB_WAKE_KEEP_HOST);
        times[DISCARD][i] = time_call(ebb_sleep, pool, EBB_SLEEP_DISCARD);
        times[BARE_WAKE][i] = time_call(ebb_wake, pool, EBB_WAKE_KEEP_HOST);
    }

    printf("| %s | ms | GB/s | of the plain copy's speed |\n|---|---|---|---|\n",
           ebb_size_text(bytes).text);
    double out = print_row("plain copy to the host", times[PLAIN_OUT], repeats, bytes, 0);
    double in = print_row("plain copy to the device", times[PLAIN_IN], repeats, bytes, 0);
    double both = print_row("plain copies both ways at once", times[PLAIN_BOTH], repeats, bytes, 0);
    print_row("first sleep", &first, 1, bytes, out);
    double in_turn = print_row("later sleep", times[SLEEP], repeats, bytes, out);
    in_turn += print_row("wake, which frees the host memory", times[WAKE], repeats, bytes, in);
    double swap = print_row("swap", times[SWAP], repeats, bytes, both);
    double kept_in_turn =
        print_row("sleep, host memory kept", times[KEPT_SLEEP], repeats, bytes, out);
    kept_in_turn += print_row("wake, host memory kept", times[KEPT_WAKE], repeats, bytes, in);
    double kept_swap = print_row("swap, host memory kept", times[KEPT_SWAP], repeats, bytes, both);
    print_row("sleep that discards", times[DISCARD], repeats, 0, 0);
    print_row("wake after it", times[BARE_WAKE], repeats, 0, 0);
    printf(
        "\nThe first sleep takes %.3f s a GiB. A swap takes %.2f of a sleep plus a wake, and %.2f "
        "with host memory kept. Plain copies at once take %.2f of the two in turn.\n",
        first / 1000 / ((double)bytes / GIB), swap / in_turn, kept_swap / kept_in_turn,
        both / (out + in));
    return 0;
}
