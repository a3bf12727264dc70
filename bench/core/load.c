/* The pool under load: beside a busy thread, with a million blocks, and with growing sizes. */
#include "harness.h"

#include <ebballoc/sleep.h>

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { HITS = 2000000, HIT_REPEATS = 3 };

struct churn {
    ebb_pool *pool;
    void (*round)(ebb_pool *pool);
    atomic_bool stop;
    unsigned rounds;
};

static void rest(ebb_pool *pool)
{
    (void)pool;
    ebb_clock_sleep(100 * MILLISECOND);
}

static void grow_and_trim(ebb_pool *pool)
{
    void *block;

    must(ebb_alloc(pool, 2 * GIB, NULL, &block));
    must(ebb_free(pool, block, NULL));
    must(ebb_pool_trim(pool));
}

static void sleep_and_wake(ebb_pool *pool)
{
    must(ebb_sleep(pool, "weights", 0));
    must(ebb_wake(pool, "weights", EBB_WAKE_KEEP_HOST));
}

static void *run_churn(void *argument)
{
    struct churn *churn = argument;

    for (; !churn->stop; churn->rounds++)
        churn->round(churn->pool);
    return NULL;
}

/* Leaves the microseconds of each pair in `samples`, sorted. */
static void time_hits(struct churn *churn, cu_stream stream, double *samples)
{
    uint64_t state = 1;
    pthread_t thread;
    void *block;

    churn->stop = false;
    pthread_create(&thread, NULL, run_churn, churn);
    for (size_t i = 0; i < HITS; i++) {
        size_t bytes = 1 + next_random(&state) % (64 * KIB);
        uint64_t start = ebb_clock_now();

        must(ebb_alloc(churn->pool, bytes, stream, &block));
        must(ebb_free(churn->pool, block, stream));
        samples[i] = (double)(ebb_clock_now() - start) / 1000;
    }
    churn->stop = true;
    pthread_join(thread, NULL);
    sort_samples(samples, HITS);
}

static void print_hits(const char *name, void (*round)(ebb_pool *), size_t tagged_bytes)
{
    static const size_t ranks[] = {HITS / 2, HITS - HITS / 1000, HITS - 1};
    struct churn churn = {.pool = new_pool(), .round = round};
    cu_stream stream = new_stream(churn.pool);
    double *samples = must_allocate(HITS, sizeof *samples);
    double ranked[COUNT_OF(ranks)][HIT_REPEATS];

    /* It keeps the chunk of the hits from being trimmed. */
    must(ebb_alloc(churn.pool, 256, stream, &(void *){NULL}));
    if (tagged_bytes) {
        fill_tag(churn.pool, "weights", tagged_bytes, stream);
        /* The first sleep pins host memory, for longer than all the hits take. */
        sleep_and_wake(churn.pool);
    }
    for (size_t repeat = 0; repeat < HIT_REPEATS; repeat++) {
        time_hits(&churn, stream, samples);
        for (size_t i = 0; i < COUNT_OF(ranks); i++)
            ranked[i][repeat] = samples[ranks[i]];
    }
    printf("| %s", name);
    if (round != rest)
        printf(", %u times", churn.rounds);
    printf(" |");
    for (size_t i = 0; i < COUNT_OF(ranks); i++)
        print_spread(ranked[i], HIT_REPEATS);
    printf("\n");
    free(samples);
    must(ebb_pool_destroy(churn.pool));
}

void bench_hit_latency(void)
{
    printf("| microseconds for a pair, while another thread | median | 99.9%% | longest |\n"
           "|---|---|---|---|\n");
    print_hits("does nothing", rest, 0);
    print_hits("grows and trims 2 GiB", grow_and_trim, 0);
    print_hits("sleeps and wakes 4 GiB", sleep_and_wake, 4 * GIB);
}

static double resident_bytes(void)
{
    FILE *file = fopen("/proc/self/statm", "r");
    char line[128] = "";
    char *resident = line;

    if (file && fgets(line, sizeof line, file))
        (void)strtoul(line, &resident, 10);
    if (file)
        (void)fclose(file);
    return strtod(resident, NULL) * (double)sysconf(_SC_PAGESIZE);
}

/* Replaces blocks among the latest `among` with others of a random size. */
static double ns_per_replacement(ebb_pool *pool, void **blocks, size_t among, uint64_t *state)
{
    enum { REPLACEMENTS = 200000 };
    uint64_t start = ebb_clock_now();

    for (size_t i = 0; i < REPLACEMENTS; i++) {
        void **block = &blocks[next_random(state) % among];

        must(ebb_free(pool, *block, NULL));
        must(ebb_alloc(pool, 1 + next_random(state) % (4 * KIB), NULL, block));
    }
    return (double)(ebb_clock_now() - start) / REPLACEMENTS;
}

static void print_with_blocks(size_t count)
{
    enum { ACTIVE = 1000 };
    ebb_pool *pool = new_pool();
    void **blocks = must_allocate(count, sizeof *blocks);
    uint64_t state = 1;
    double samples[REPEATS];

    for (size_t i = 0; i < count; i++)
        blocks[i] = &state;
    double before = resident_bytes();
    for (size_t i = 0; i < count; i++)
        must(ebb_alloc(pool, 1 + next_random(&state) % (4 * KIB), NULL, &blocks[i]));
    double bytes_per_block = (resident_bytes() - before) / (double)count;

    printf("| %zu |", count);
    for (int all = 0; all < 2; all++) {
        size_t among = all ? count : ACTIVE;
        for (size_t i = 0; i < REPEATS; i++)
            samples[i] = ns_per_replacement(pool, blocks + count - among, among, &state);
        print_spread(samples, REPEATS);
    }
    printf(count > ACTIVE ? " %.0f |\n" : " |\n", bytes_per_block);
    free(blocks);
    must(ebb_pool_destroy(pool));
}

void bench_many_blocks(void)
{
    printf(
        "| live blocks | ns to replace one of the latest 1,000 | any one | host bytes a block |\n"
        "|---|---|---|---|\n");
    print_with_blocks(1000);
    print_with_blocks(1000000);
}

/* A buffer that is copied into a slightly larger one again and again, as a cache under torch.cat.
 */
static void print_growing(const char *name, size_t survivor_bytes)
{
    enum { STEPS = 1000 };
    ebb_pool *pool = new_pool();
    void *block = NULL;

    for (size_t step = 1; step <= STEPS; step++) {
        void *larger;
        void *survivor;

        must(ebb_alloc(pool, step * (2 * MIB + 4 * KIB), NULL, &larger));
        must(ebb_alloc(pool, survivor_bytes, NULL, &survivor));
        if (block)
            must(ebb_free(pool, block, NULL));
        block = larger;
    }
    ebb_stats stats = stats_of(pool);
    printf("| %s | %.3f | %.1f | %s |\n", name,
           (double)stats.peak_held_bytes / (double)stats.need_bytes,
           (double)stats.map_calls / (double)stats.create_calls,
           ebb_size_text(stats.reserved_bytes).text);
    must(ebb_pool_destroy(pool));
}

void bench_growing_sizes(void)
{
    printf("| 1,000 ever larger blocks, up to 2 GiB | held over need | maps for each chunk "
           "| addresses |\n|---|---|---|---|\n");
    print_growing("alone", 0);
    print_growing("a survivor of 4 KiB after each", 4 * KIB);
    print_growing("a survivor of 1.5 MiB after each", 3 * MIB / 2);
}
