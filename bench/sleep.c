/* usage: ebb-bench-sleep [SIZE]. Sleep and wake beside a plain pinned copy of the same bytes. */
#include "core/harness.h"

#include <ebballoc/sleep.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>

#define BLOCK_BYTES (64 * MIB)

static double since(uint64_t start)
{
    return (double)(ebb_clock_now() - start) / MILLISECOND;
}

static double time_copy(cu_ptr to, cu_ptr from, size_t bytes, cu_stream stream)
{
    uint64_t start = ebb_clock_now();

    must_cu(driver->copy(to, from, bytes, stream));
    must_cu(driver->stream_synchronize(stream));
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

static struct {
    ebb_pool *pool;
    atomic_bool stop;
    uint64_t pairs;
    uint64_t slow_pairs;
    uint64_t total_ns;
} hits;

static void *hit(void *stream)
{
    uint64_t state = 1;

    must_cu(driver->context_push(context));
    while (!hits.stop) {
        uint64_t start = ebb_clock_now();
        void *ptr;

        must(ebb_alloc(hits.pool, 256 + next_random(&state) % MIB / 2, stream, &ptr));
        must(ebb_free(hits.pool, ptr, stream));
        uint64_t duration = ebb_clock_now() - start;
        hits.pairs++;
        hits.slow_pairs += duration > 100 * MICROSECOND;
        hits.total_ns += duration;
    }
    return NULL;
}

static void print_hits(ebb_pool *pool, bool beside_sleep)
{
    pthread_t thread;

    hits.pool = pool;
    hits.stop = false;
    hits.pairs = hits.slow_pairs = hits.total_ns = 0;
    if (pthread_create(&thread, NULL, hit, new_stream(pool)) != 0)
        return;
    if (beside_sleep) {
        time_call(ebb_sleep, pool, 0);
        time_call(ebb_wake, pool, EBB_WAKE_KEEP_HOST);
    } else {
        ebb_clock_sleep(300 * MILLISECOND);
    }
    hits.stop = true;
    pthread_join(thread, NULL);
    printf("Another thread's pairs %s: %.0f ns on average; %llu of %llu took over 100 us.\n",
           beside_sleep ? "during a sleep and a wake" : "alone",
           (double)hits.total_ns / (double)hits.pairs, (unsigned long long)hits.slow_pairs,
           (unsigned long long)hits.pairs);
}

enum { PLAIN_OUT, PLAIN_IN, SLEEP, WAKE, DISCARD, BARE_WAKE, ROW_COUNT };

int main(int argc, char **argv)
{
    double times[ROW_COUNT][REPEATS];
    size_t bytes = 16 * GIB;
    void *plain;
    void *pinned;

    if (argc > 1)
        must(ebb_parse_size(argv[1], &bytes));
    bytes = round_up(max_size(bytes, 1), BLOCK_BYTES);
    harness_start();
    ebb_pool *pool = new_pool();
    cu_stream stream = new_stream(pool);

    /* One physical handle and one pinned buffer: the plain copy's best case. */
    must(ebb_alloc_with(
        pool, &(ebb_request){sizeof(ebb_request), .bytes = bytes, .flags = EBB_ALLOC_CONTIGUOUS},
        &plain));
    must_cu(driver->host_alloc(&pinned, bytes, 0));
    must(ebb_set_tag(pool, "weights"));
    for (size_t taken = 0; taken < bytes; taken += BLOCK_BYTES)
        must(ebb_alloc(pool, BLOCK_BYTES, stream, &(void *){NULL}));
    must(ebb_set_tag(pool, NULL));

    double first = time_call(ebb_sleep, pool, 0);
    time_call(ebb_wake, pool, EBB_WAKE_KEEP_HOST);
    for (size_t i = 0; i < REPEATS; i++) {
        times[PLAIN_OUT][i] = time_copy((uintptr_t)pinned, (uintptr_t)plain, bytes, stream);
        times[PLAIN_IN][i] = time_copy((uintptr_t)plain, (uintptr_t)pinned, bytes, stream);
        times[SLEEP][i] = time_call(ebb_sleep, pool, 0);
        times[WAKE][i] = time_call(ebb_wake, pool, EBB_WAKE_KEEP_HOST);
        times[DISCARD][i] = time_call(ebb_sleep, pool, EBB_SLEEP_DISCARD);
        times[BARE_WAKE][i] = time_call(ebb_wake, pool, EBB_WAKE_KEEP_HOST);
    }

    printf("\n| %s | ms | GB/s | of the plain copy's speed |\n|---|---|---|---|\n",
           ebb_size_text(bytes).text);
    double out = print_row("plain copy to the host", times[PLAIN_OUT], REPEATS, bytes, 0);
    print_row("sleep, host memory kept from before", times[SLEEP], REPEATS, bytes, out);
    print_row("first sleep, which pins it", &first, 1, bytes, out);
    double in = print_row("plain copy to the device", times[PLAIN_IN], REPEATS, bytes, 0);
    print_row("wake", times[WAKE], REPEATS, bytes, in);
    print_row("sleep that discards", times[DISCARD], REPEATS, 0, 0);
    print_row("wake after it", times[BARE_WAKE], REPEATS, 0, 0);
    printf("\n");
    (void)fflush(stdout);
    print_hits(pool, false);
    print_hits(pool, true);
    return 0;
}
