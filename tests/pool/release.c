/* Idle memory goes back to the driver: by trim, by itself, and when the pool ends. */
#include "pool/pool.h" /* first: the fixture has a global called pool */

#include "fixture.h"

#include <pthread.h>

POOL_SUITE(release);

/* Stands in for the background thread on the manual clock. */
static void idle_for(uint64_t duration_ns)
{
    for (uint64_t passed = 0; passed < duration_ns; passed += 100 * MILLISECOND) {
        rig_pass(100 * MILLISECOND);
        assert_ok(ebb_pool_maintain(pool));
    }
}

static void await_held(size_t bytes)
{
    struct wait wait = {
        .now_ns = ebb_clock_now, .sleep_ns = ebb_clock_sleep, .timeout_ns = 20 * SECOND};

    while (stats().held_bytes != bytes)
        assert_ok(ebb_wait_pause(&wait, "the background release"));
}

static void *trim_without_a_context(void *unused)
{
    RIG_OK(ebb_pool_trim(pool));
    return unused;
}

Test(release, a_trim_from_any_thread_waits_for_queued_work)
{
    for (int legacy = 0; legacy < 2; legacy++) {
        cu_stream stream = legacy ? NULL : stream_a;
        char *block = take(256 * MIB, stream);
        pthread_t thread;

        rig_delay(stream, 500 * MILLISECOND);
        rig_fill(stream, block, 256 * MIB, 1);
        give(block, stream);
        cr_assert_eq(pthread_create(&thread, NULL, trim_without_a_context, NULL), 0);
        pthread_join(thread, NULL);
        assert_size(stats().held_bytes, ==, 0);
    }
}

/* Like a miss it waits to change mappings, and its grants count those that are left by then. */
static void *enable_peer(void *unused)
{
    RIG_OK(ebb_pool_enable_peer(pool, 1));
    return unused;
}

static void start_waiter_once(void *context, const ebb_event *event)
{
    pthread_t *waiter = context;

    (void)event;
    if (*waiter || pthread_create(waiter, NULL, enable_peer, NULL) != 0)
        return;
    while (!pool_slow_lock_is_awaited(pool))
        sched_yield();
}

static void trim(void)
{
    assert_ok(ebb_pool_trim(pool));
}

static void idle(void)
{
    idle_for(10 * SECOND);
}

static size_t unmaps_ahead_of_a_waiter(void (*release)(void))
{
    enum { CHUNKS = 100 };
    pthread_t waiter = 0;

    restart(EMULATOR(.device_count = 2), NULL);
    churn(CHUNKS * CHUNK, stream_a);
    uint64_t grants = stats().set_access_calls;
    assert_ok(ebb_pool_add_observer(pool, EBB_EVENT_UNMAP, start_waiter_once, &waiter));
    release();
    assert_size(stats().held_bytes, ==, 0);
    pthread_join(waiter, NULL);
    return CHUNKS - (stats().set_access_calls - grants);
}

Test(release, another_thread_waits_for_one_unmap_of_the_background_and_one_batch_of_a_trim)
{
    assert_size(unmaps_ahead_of_a_waiter(idle), ==, 1);
    assert_size(unmaps_ahead_of_a_waiter(trim), ==, REAP_BATCH);
}

Test(release, a_trim_leaves_live_blocks_alone)
{
    char *first = take_filled(CHUNK + 256, stream_a, 1);
    char *middle = take(4 * CHUNK, stream_a);
    char *last = take_filled(CHUNK + 256, stream_a, 2);

    give(middle, stream_a);
    trim_down_to(4 * CHUNK);
    churn(4 * CHUNK, stream_b);
    give_checked(first, stream_a, 1);
    give_checked(last, stream_a, 2);
}

Test(release, what_a_trim_gave_up_on_follows_in_the_background)
{
    use_real_clock(OPTIONS(.wait_timeout_ms = 20, .release_delay_ms = EBB_NEVER));
    struct gate gate = rig_block(stream_a);
    churn(4 * CHUNK, stream_a);
    assert_fails(ebb_pool_trim(pool), EBB_ERR_TIMEOUT, "");
    assert_size(stats().held_bytes, ==, 4 * CHUNK);
    rig_open(gate);
    await_held(0);
}

Test(release, idle_memory_of_every_kind_of_stream_leaves_with_no_further_call)
{
    use_real_clock(OPTIONS(.release_delay_ms = 50));
    assert_ok(ebb_stream_declare_long_lived(pool, stream_b));
    char *kept = take_filled(CHUNK, stream_a, 1);
    cu_stream streams[] = {stream_a, stream_b, NULL, CU_PER_THREAD_STREAM};
    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        rig_delay(streams[i], 100 * MILLISECOND);
        churn(4 * CHUNK, streams[i]);
        churn(100, streams[i]);
    }
    await_held(CHUNK);
    give_checked(kept, stream_a, 1);
    await_held(0);
}

Test(release, by_default_idle_memory_leaves_within_ten_seconds)
{
    start_emulated();
    churn(GIB, NULL);
    idle_for(SECOND);
    assert_size(stats().held_bytes, ==, GIB);
    idle_for(9 * SECOND);
    assert_size(stats().held_bytes, ==, 0);
    assert_size(stats().host_waits, ==, 0);
}

Test(release, a_delay_of_never_keeps_it)
{
    restart(EMULATOR(), OPTIONS(.release_delay_ms = EBB_NEVER));
    churn(GIB, stream_a);
    idle_for(600 * SECOND);
    assert_size(stats().held_bytes, ==, GIB);
}

Test(release, a_loop_keeps_what_it_reuses_and_loses_the_rest)
{
    restart(EMULATOR(), OPTIONS(.release_delay_ms = 2000));
    churn(GIB, stream_a);
    uint64_t created = stats().create_calls;
    for (int i = 0; i < 60; i++) {
        churn(256 * MIB, stream_a);
        idle_for(500 * MILLISECOND);
    }
    assert_size(stats().create_calls, ==, created);
    assert_size(stats().held_bytes, ==, 256 * MIB);
}

Test(release, memory_under_queued_work_stays_however_long_it_idles)
{
    start_emulated();
    struct gate gate = rig_block(stream_a);
    churn(GIB, stream_a);
    idle_for(60 * SECOND);
    assert_size(stats().held_bytes, ==, GIB);
    rig_open(gate);
    idle_for(10 * SECOND);
    assert_size(stats().held_bytes, ==, 0);
}

Test(release, a_lower_limit_takes_idle_memory_and_leaves_live_blocks)
{
    char *kept = take_filled(4 * CHUNK, stream_a, 1);
    void *ptr;

    churn(16 * CHUNK, stream_a);
    rig_sync(stream_a);
    assert_ok(ebb_pool_set_limit(pool, 2 * CHUNK));
    assert_size(stats().held_bytes, ==, 4 * CHUNK);
    assert_size(stats().limit_bytes, ==, 2 * CHUNK);
    assert_fails(ebb_alloc(pool, 1, stream_a, &ptr), EBB_ERR_NO_MEMORY, "limit");
    assert_ok(ebb_pool_set_limit(pool, EBB_NO_LIMIT));
    churn(16 * CHUNK, stream_a);
    give_checked(kept, stream_a, 1);
}

Test(release, destroy_waits_for_work_on_live_blocks)
{
    char *block = take(4 * CHUNK, stream_a);

    rig_delay(stream_a, 100 * MILLISECOND);
    rig_fill(stream_a, block, 4 * CHUNK, 1);
    close_pool();
    cr_assert_not(rig_is_busy(stream_a));
}

Test(release, a_destroy_that_gave_up_can_be_repeated)
{
    reopen(OPTIONS(.wait_timeout_ms = 20));
    struct gate gate = rig_block(stream_a);
    churn(4 * CHUNK, stream_a);
    assert_fails(ebb_pool_destroy(pool), EBB_ERR_TIMEOUT, "");
    churn(CHUNK, stream_b);
    rig_open(gate);
    RIG_CU(rig.driver->context_synchronize());
}
