/* Allocation and free are in stream order, whatever the program does with its streams. */
#include "fixture.h"

#include <pthread.h>

#define BLOCK (4 * CHUNK)

POOL_SUITE(streams);

/* Frees a block whose check is still queued behind the gate. */
static struct gate free_under_work(cu_stream stream, char **block)
{
    *block = take_filled(BLOCK, stream, 1);
    struct gate gate = rig_block(stream);
    give_checked(*block, stream, 1);
    return gate;
}

Test(streams, a_stream_reuses_its_own_block_at_once)
{
    char *block;
    struct gate gate = free_under_work(stream_a, &block);

    cr_assert_eq(take_filled(BLOCK, stream_a, 2), block);
    rig_open(gate);
}

static void check_that_others_keep_off(cu_stream freeing, cu_stream other)
{
    char *block;
    struct gate gate = free_under_work(freeing, &block);
    char *second = take_filled(BLOCK, other, 2);

    rig_sync(other);
    assert_size(stats().held_bytes, ==, 2 * BLOCK);
    rig_open(gate);
    rig_sync(freeing);

    /* The fence may be recorded only now, so give it time to pass. */
    assert_ok(ebb_pool_maintain(pool));
    rig_pass(50 * MILLISECOND);
    give_checked(take_filled(BLOCK, other, 3), other, 3);
    give_checked(second, other, 2);
    assert_size(stats().held_bytes, ==, 2 * BLOCK);
    assert_size(stats().stream_waits + stats().host_waits, ==, 0);
}

Test(streams, another_stream_takes_a_block_only_after_its_work)
{
    check_that_others_keep_off(stream_a, stream_b);
}

Test(streams, the_same_holds_for_a_long_lived_stream)
{
    assert_ok(ebb_stream_declare_long_lived(pool, stream_a));
    check_that_others_keep_off(stream_a, stream_b);
}

Test(streams, the_same_holds_for_the_legacy_stream)
{
    check_that_others_keep_off(NULL, stream_b);
}

Test(streams, the_same_holds_for_the_per_thread_stream)
{
    check_that_others_keep_off(CU_PER_THREAD_STREAM, stream_b);
}

Test(streams, both_names_of_the_legacy_stream_are_one_stream)
{
    char *block;
    struct gate gate = free_under_work(NULL, &block);

    cr_assert_eq(take(BLOCK, CU_LEGACY_STREAM), block);
    rig_open(gate);
}

static void *churn_on_own_stream(void *unused)
{
    RIG_CU(rig.driver->context_push(rig.context));
    churn(BLOCK, CU_PER_THREAD_STREAM);
    rig_sync(CU_PER_THREAD_STREAM);
    return unused;
}

Test(streams, each_thread_has_its_own_per_thread_stream)
{
    pthread_t thread;
    char *block;
    struct gate gate = free_under_work(CU_PER_THREAD_STREAM, &block);

    cr_assert_eq(pthread_create(&thread, NULL, churn_on_own_stream, NULL), 0);
    pthread_join(thread, NULL);
    assert_size(stats().held_bytes, ==, 2 * BLOCK);
    rig_open(gate);
    trim_down_to(0);
}

Test(streams, a_new_stream_under_an_old_handle_is_another_stream)
{
    cu_stream old = new_stream(CU_NON_BLOCKING_STREAM);
    char *block;
    struct gate gate = free_under_work(old, &block);

    drop_stream(old);
    cu_stream fresh = new_stream(CU_NON_BLOCKING_STREAM);
    cr_assert_not(overlap(take_filled(BLOCK, fresh, 2), BLOCK, block, BLOCK));
    rig_sync(fresh);
    rig_open(gate);
}

Test(streams, a_forgotten_stream_may_be_destroyed_under_its_work)
{
    cu_stream stream = new_stream(CU_NON_BLOCKING_STREAM);
    char *block;

    assert_ok(ebb_stream_declare_long_lived(pool, stream));
    struct gate gate = free_under_work(stream, &block);
    assert_ok(ebb_stream_forget(pool, stream));
    drop_stream(stream);
    churn(BLOCK, new_stream(CU_NON_BLOCKING_STREAM));
    assert_size(stats().held_bytes, ==, 2 * BLOCK);
    rig_open(gate);
    trim_down_to(0);
}

Test(streams, a_warm_pair_on_a_long_lived_stream_makes_no_event_call)
{
    start_emulated();
    assert_ok(ebb_stream_declare_long_lived(pool, stream_a));
    churn(MIB, stream_a);
    churn(MIB, NULL);
    uint64_t before = ebb_emulator_calls("cuEventRecord") + ebb_emulator_calls("cuEventQuery");
    for (int i = 0; i < 100; i++)
        churn(MIB, i % 2 ? stream_a : NULL);
    assert_size(ebb_emulator_calls("cuEventRecord") + ebb_emulator_calls("cuEventQuery"), ==,
                before);
}

Test(streams, thousands_of_short_lived_streams_leave_little_behind)
{
    start_emulated();
    for (int i = 0; i < 5000; i++) {
        cu_stream stream = new_stream(CU_NON_BLOCKING_STREAM);
        churn(CHUNK, stream);
        drop_stream(stream);
        rig_pass(LAG / 4);
    }
    assert_size(stats().peak_held_bytes, <=, 16 * CHUNK);
    assert_size(ebb_emulator_census().events, <=, 500);
}

Test(streams, a_block_used_on_another_stream_is_reused_only_after_that_work)
{
    reopen(OPTIONS(.limit_bytes = 4 * GIB));
    take(MIB, stream_a);
    char *large = take_filled(3 * GIB, stream_a, 1);
    rig_order(stream_a, stream_b);
    rig_delay(stream_b, 200 * MILLISECOND);
    rig_expect(stream_b, large, 3 * GIB, 1);
    assert_ok(ebb_use_on(pool, large + 100, stream_b));
    give(large, stream_a);
    give_checked(take_filled(3 * GIB, stream_a, 2), stream_a, 2);
}

Test(streams, a_free_is_behind_work_queued_after_the_block_was_marked)
{
    cu_stream users[12];
    char *block = take_filled(BLOCK, stream_a, 1);

    for (size_t i = 0; i < COUNT_OF(users); i++) {
        users[i] = new_stream(CU_NON_BLOCKING_STREAM);
        assert_ok(ebb_use_on(pool, block, users[i]));
    }
    for (size_t i = 0; i < COUNT_OF(users); i++) {
        rig_order(stream_a, users[i]);
        rig_delay(users[i], (i * 7 % COUNT_OF(users)) * MILLISECOND);
        rig_expect(users[i], block, BLOCK, 1);
    }
    give(block, stream_a);
    for (size_t i = 0; i < COUNT_OF(users); i++) {
        drop_stream(users[i]);
        churn(BLOCK, stream_a);
        rig_pass(MILLISECOND);
    }
    trim_down_to(0);
}

Test(streams, a_chunk_freed_by_two_streams_waits_for_both)
{
    for (int first = 0; first < 2; first++) {
        reopen(OPTIONS(.wait_timeout_ms = 30));
        cu_stream streams[] = {new_stream(CU_NON_BLOCKING_STREAM), stream_b};
        char *halves[] = {take_filled(CHUNK / 2, stream_b, 0), take_filled(CHUNK / 2, stream_b, 1)};
        struct gate gates[2];

        assert_size(stats().held_bytes, ==, CHUNK);
        rig_sync(stream_b);
        for (uint32_t i = 0; i < 2; i++) {
            gates[i] = rig_block(streams[i]);
            give_checked(halves[i], streams[i], i);
        }
        drop_stream(streams[0]);
        rig_open(gates[first]);
        assert_fails(ebb_pool_trim(pool), EBB_ERR_TIMEOUT, "");
        assert_size(stats().unmap_calls, ==, 0);
        rig_open(gates[!first]);
        trim_down_to(0);
    }
}

Test(streams, an_allocation_does_not_queue_behind_a_stream_that_waits_for_it)
{
    char *block;
    struct gate gate = free_under_work(stream_a, &block);

    take_filled(BLOCK, stream_b, 2);
    rig_open_from(stream_b, gate);
    rig_sync(stream_a);
    assert_size(stats().stream_waits + stats().host_waits, ==, 0);
}

Test(streams, at_the_limit_one_stream_waits_for_another)
{
    char *block;

    reopen(OPTIONS(.limit_bytes = BLOCK));
    struct gate gate = free_under_work(stream_a, &block);
    churn(BLOCK, stream_b);
    assert_size(stats().stream_waits, >, 0);
    assert_size(stats().host_waits, ==, 0);
    rig_open(gate);
}

Test(streams, or_the_host_waits_where_that_is_forbidden)
{
    reopen(OPTIONS(.limit_bytes = BLOCK, .flags = EBB_POOL_NO_STREAM_WAITS));
    char *block = take_filled(BLOCK, stream_a, 1);
    rig_delay(stream_a, 200 * MILLISECOND);
    give_checked(block, stream_a, 1);
    churn(BLOCK, stream_b);
    assert_size(stats().stream_waits, ==, 0);
    assert_size(stats().host_waits, >, 0);
}

Test(streams, a_ready_block_is_usable_on_any_stream)
{
    char *block;
    struct gate gate = free_under_work(stream_a, &block);
    char *ready = take_with(REQUEST(.bytes = BLOCK, .stream = stream_a, .flags = EBB_ALLOC_READY));

    rig_fill(stream_b, ready, BLOCK, 2);
    rig_sync(stream_b);
    rig_open(gate);
    give_checked(ready, stream_b, 2);
}

Test(streams, at_the_limit_a_ready_block_waits_on_the_host)
{
    reopen(OPTIONS(.limit_bytes = BLOCK));
    char *block = take_filled(BLOCK, stream_a, 1);
    rig_delay(stream_a, 200 * MILLISECOND);
    give_checked(block, stream_a, 1);
    rig_fill(stream_b, take_with(REQUEST(.bytes = BLOCK, .flags = EBB_ALLOC_READY)), BLOCK, 2);
    assert_size(stats().host_waits, >, 0);
}

Test(streams, an_any_stream_free_is_behind_every_stream_and_does_not_wait)
{
    char *block = take_filled(BLOCK, stream_a, 1);

    if (!rig.driver->context_record_event)
        cr_skip_test("the driver is older than CUDA 12.5");
    rig_order(stream_a, stream_b);
    struct gate gate = rig_block(stream_b);
    rig_expect(stream_b, block, BLOCK, 1);
    assert_ok(ebb_free_any_stream(pool, block));
    churn(BLOCK, stream_a);
    rig_sync(stream_a);
    assert_size(stats().host_waits, ==, 0);
    rig_open(gate);
    trim_down_to(0);
}

Test(streams, on_an_older_driver_an_any_stream_free_synchronises)
{
    restart(EMULATOR(.no_context_events = true), NULL);
    char *block = take_filled(BLOCK, stream_b, 1);
    rig_delay(stream_b, SECOND);
    rig_expect(stream_b, block, BLOCK, 1);
    assert_ok(ebb_free_any_stream(pool, block));
    cr_assert_not(rig_is_busy(stream_b));
    churn(BLOCK, stream_a);
    assert_size(stats().held_bytes, ==, BLOCK);
}

Test(streams, no_call_needs_a_context_or_changes_the_current_one)
{
    cu_context context;

    RIG_CU(rig.driver->context_pop(&context));
    for (int i = 0; i < 3; i++) {
        cu_stream stream = i ? stream_a : NULL;
        char *block = take(BLOCK, stream);
        assert_ok(ebb_use_on(pool, block, i ? NULL : stream_b));
        if (i == 2)
            assert_ok(ebb_free_any_stream(pool, block));
        else
            give(block, stream);
    }
    assert_ok(ebb_pool_trim(pool));
    RIG_CU(rig.driver->context_current(&context));
    cr_assert_null(context);
    RIG_CU(rig.driver->context_push(rig.context));
}
