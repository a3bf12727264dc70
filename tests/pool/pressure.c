/* Running short: callbacks, spilling to the host, waits and the last message. */
#include "fixture.h"

#include <pthread.h>
#include <stdatomic.h>

#define LIMIT (8 * CHUNK)

POOL_SUITE(pressure);

struct cache {
    void *block;
    size_t asked_bytes;
    unsigned calls;
};

static void drop_cache(void *context, ebb_pool *from, size_t bytes)
{
    struct cache *cache = context;

    cache->calls++;
    cache->asked_bytes = bytes;
    if (cache->block)
        RIG_OK(ebb_free(from, cache->block, stream_b));
    cache->block = NULL;
}

Test(pressure, callbacks_are_the_last_resort_and_run_once_for_a_request)
{
    reopen(OPTIONS(.limit_bytes = LIMIT));
    struct cache cache = {.block = take_filled(LIMIT / 2, stream_b, 1)};
    void *ptr;

    assert_ok(ebb_pool_add_pressure_callback(pool, drop_cache, &cache));
    churn(LIMIT / 2, stream_b);
    churn(LIMIT / 2, stream_a);
    assert_fails(
        ebb_alloc_with(pool, REQUEST(.bytes = LIMIT, .flags = EBB_ALLOC_NO_CALLBACKS), &ptr),
        EBB_ERR_NO_MEMORY, "");
    cr_assert_eq(cache.calls, 0);

    take_filled(LIMIT, stream_a, 2);
    cr_assert(cache.calls == 1 && cache.asked_bytes == LIMIT);
    assert_fails(ebb_alloc(pool, CHUNK, stream_a, &ptr), EBB_ERR_NO_MEMORY, "");
    cr_assert_eq(cache.calls, 2);
    assert_ok(ebb_pool_remove_pressure_callback(pool, drop_cache, &cache));
    assert_fails(ebb_alloc(pool, CHUNK, stream_a, &ptr), EBB_ERR_NO_MEMORY, "");
    cr_assert_eq(cache.calls, 2);
    assert_fails(ebb_pool_remove_pressure_callback(pool, drop_cache, &cache), EBB_ERR_INVALID, "");
}

static void misbehave(void *calls, ebb_pool *from, size_t bytes)
{
    void *ptr;

    RIG_ASSERT(++*(unsigned *)calls == 1, "the callback was entered again");
    RIG_ASSERT(ebb_alloc(from, bytes, stream_a, &ptr) == EBB_ERR_NO_MEMORY, "it fitted");
    RIG_OK(ebb_pool_trim(from));
    RIG_OK(ebb_pool_remove_pressure_callback(from, misbehave, calls));
}

Test(pressure, a_callback_may_allocate_trim_and_remove_itself)
{
    unsigned calls = 0;
    void *ptr;

    reopen(OPTIONS(.limit_bytes = LIMIT));
    take(CHUNK, stream_a);
    assert_ok(ebb_pool_add_pressure_callback(pool, misbehave, &calls));
    assert_fails(ebb_alloc(pool, LIMIT, stream_a, &ptr), EBB_ERR_NO_MEMORY, "");
    assert_fails(ebb_alloc(pool, LIMIT, stream_a, &ptr), EBB_ERR_NO_MEMORY, "");
    cr_assert_eq(calls, 1);
}

static atomic_int phase;

static void dawdle(void *context, ebb_pool *from, size_t bytes)
{
    (void)context, (void)from, (void)bytes;
    phase = 1;
    ebb_clock_sleep(100 * MILLISECOND);
    phase = 2;
}

static void *ask_too_much(void *unused)
{
    void *ptr;

    RIG_ASSERT(ebb_alloc(pool, LIMIT, stream_a, &ptr) == EBB_ERR_NO_MEMORY, "it fitted");
    return unused;
}

Test(pressure, removal_waits_for_a_callback_on_another_thread)
{
    pthread_t thread;

    reopen(OPTIONS(.limit_bytes = LIMIT));
    take(CHUNK, stream_a);
    assert_ok(ebb_pool_add_pressure_callback(pool, dawdle, NULL));
    cr_assert_eq(pthread_create(&thread, NULL, ask_too_much, NULL), 0);
    while (!phase)
        ebb_clock_sleep(MILLISECOND);
    assert_ok(ebb_pool_remove_pressure_callback(pool, dawdle, NULL));
    cr_assert_eq(phase, 2);
    pthread_join(thread, NULL);
}

/* Live blocks keep a quarter of each default chunk under the limit. */
static ebb_status ask_beside_survivors(size_t chunk_bytes, size_t bytes)
{
    enum { CHUNKS = 8 };
    char *scratch[CHUNKS];
    void *ptr;

    reopen(OPTIONS(.limit_bytes = CHUNKS * CHUNK, .chunk_bytes = chunk_bytes));
    for (size_t i = 0; i < CHUNKS; i++) {
        take(CHUNK / 4, stream_a);
        scratch[i] = take(CHUNK - CHUNK / 4, stream_a);
    }
    for (size_t i = 0; i < CHUNKS; i++)
        give(scratch[i], stream_a);
    return ebb_alloc(pool, bytes, stream_a, &ptr);
}

Test(pressure, the_message_suggests_smaller_chunks_only_where_they_can_help)
{
    assert_fails(ask_beside_survivors(0, 6 * CHUNK), EBB_ERR_NO_MEMORY, "EBB_CHUNK");
    assert_ok(ask_beside_survivors(2 * MIB, 6 * CHUNK));
    assert_fails(ask_beside_survivors(0, 6 * CHUNK + 1), EBB_ERR_NO_MEMORY, "too little");
    cr_assert_null(strstr(ebb_last_error(), "EBB_CHUNK"));
}

Test(pressure, the_message_says_who_holds_what)
{
    static const char *const words[] = {"3.00 GiB", "torch",    "5.00 GiB", "cupy",
                                        "1.00 GiB", "6.00 GiB", "2.00 GiB"};
    ebb_pool *neighbour;
    void *ptr;

    restart(EMULATOR(.capacity_bytes = 10 * GIB + 512 * MIB), NULL);
    skip_on(MACHINE_INTEGRATED, "the driver's count of free memory is too low");
    assert_ok(ebb_pool_create(0, OPTIONS(.flags = EBB_POOL_NO_THREAD), &neighbour));
    assert_ok(ebb_alloc(neighbour, 2 * GIB, NULL, &ptr));
    take_with(REQUEST(.bytes = 5 * GIB, .owner = owner_named("torch")));
    take_with(REQUEST(.bytes = GIB, .owner = owner_named("cupy")));
    for (size_t i = 0; i < COUNT_OF(words); i++)
        assert_fails(ebb_alloc(pool, 3 * GIB, NULL, &ptr), EBB_ERR_NO_MEMORY, words[i]);
    cr_assert_null(ptr);
    assert_size(stats().live_bytes, ==, 6 * GIB);
    assert_size(stats().held_bytes, ==, 6 * GIB);

    assert_ok(ebb_pool_destroy(neighbour));
    churn(3 * GIB, NULL);
}

Test(pressure, a_request_larger_than_the_card_is_refused_without_filling_it)
{
    void *ptr;

    assert_fails(ebb_alloc(pool, 1024 * GIB, stream_a, &ptr), EBB_ERR_NO_MEMORY, "1.00 TiB");
    assert_fails(ebb_alloc(pool, EBB_MAX_BYTES, stream_a, &ptr), EBB_ERR_NO_MEMORY, "64.00 TiB");
    assert_size(stats().create_calls, ==, 0);
}

static unsigned sleeps;

/* It would deadlock if the pool slept with its lock held. */
static void *use_the_pool(void)
{
    give(take(100, stream_b), stream_b);
    return NULL;
}

static bool interrupt_at_five(void *unused)
{
    (void)unused;
    return ++sleeps == 5;
}

Test(pressure, a_wait_has_a_deadline_holds_no_lock_and_can_be_interrupted)
{
    static const ebb_wait_hooks hooks = {sizeof hooks, use_the_pool, interrupt_at_five};
    void *ptr;

    reopen(OPTIONS(.limit_bytes = LIMIT + CHUNK, .wait_timeout_ms = 200,
                   .flags = EBB_POOL_NO_STREAM_WAITS));
    take(100, stream_b);
    struct gate gate = rig_block(stream_a);
    churn(LIMIT, stream_a);
    ebb_set_wait_hooks(&hooks);
    assert_fails(ebb_alloc(pool, LIMIT, stream_b, &ptr), EBB_ERR_INTERRUPTED, "");
    ebb_set_wait_hooks(NULL);
    ebb_status status = ebb_alloc(pool, LIMIT, stream_b, &ptr);
    cr_assert(status == EBB_ERR_TIMEOUT || status == EBB_ERR_NO_MEMORY, "%s",
              ebb_status_name(status));
    rig_open(gate);
    churn(LIMIT, stream_b);
}

Test(pressure, what_does_not_fit_spills_to_the_host_up_to_a_bound)
{
    void *ptr;

    reopen(OPTIONS(.limit_bytes = LIMIT, .spill_bytes = 4 * CHUNK));
    char *fits = take_filled(6 * CHUNK, stream_a, 1);
    cr_assert_not(lookup(fits).flags & EBB_BLOCK_HOST);
    char *spilled = take_filled(4 * CHUNK, stream_a, 2);
    cr_assert(lookup(spilled).flags & EBB_BLOCK_HOST);
    assert_size(stats().held_bytes, <=, LIMIT);
    assert_size(stats().held_bytes + stats().host_bytes, ==, 10 * CHUNK);
    assert_fails(ebb_alloc(pool, 3 * CHUNK, stream_a, &ptr), EBB_ERR_NO_MEMORY, "");

    give_checked(spilled, stream_a, 2);
    give_checked(fits, stream_a, 1);
    cr_assert_not(lookup(take(4 * CHUNK, stream_a)).flags & EBB_BLOCK_HOST);
    trim_down_to(4 * CHUNK);
    assert_size(stats().host_bytes, ==, 0);
}
