/* Growable buffers, as their header promises them. */
#include "tools.h"

CONTENTS_SUITE(buffers);

static void expect_committed(const ebb_buffer *buffer, size_t bytes)
{
    assert_size(buffer_info(buffer).committed_bytes, ==, bytes);
    assert_ok(ebb_pool_check(pool));
}

/* Runs the pool's round itself, in case the pool has no thread. */
static void await_committed(const ebb_buffer *buffer, size_t bytes)
{
    struct wait wait = {ebb_clock_now, ebb_clock_sleep, .timeout_ns = 20 * SECOND};

    do
        assert_ok(ebb_pool_maintain(pool));
    while (buffer_info(buffer).committed_bytes < bytes && ebb_wait_pause(&wait, "pages") == EBB_OK);
    expect_committed(buffer, bytes);
}

Test(buffers, it_grows_and_shrinks_in_place)
{
    ebb_buffer *buffer = new_buffer(64 * GIB, NULL);
    char *data = ebb_buffer_data(buffer);

    assert_size(stats().held_bytes, ==, 0);
    assert_size(stats().reserved_bytes, ==, 64 * GIB);
    assert_ok(ebb_buffer_resize(buffer, CHUNK + 4, stream_a));
    paint(stream_a, data, CHUNK + 4, 10);
    assert_ok(ebb_buffer_resize(buffer, 5 * CHUNK, stream_a));
    expect_painted(stream_a, data, CHUNK + 4, 10);
    paint(stream_a, data, 5 * CHUNK, 20);
    assert_size(stats().live_bytes, ==, 5 * CHUNK);
    assert_size(stats().held_bytes, ==, 5 * CHUNK);

    assert_ok(ebb_buffer_resize(buffer, 2 * CHUNK - 4, stream_a));
    assert_size(buffer_info(buffer).bytes, ==, 2 * CHUNK - 4);
    expect_committed(buffer, 2 * CHUNK);
    trim_down_to(2 * CHUNK);
    expect_painted(stream_a, data, 2 * CHUNK - 4, 20);
    cr_assert_eq(ebb_buffer_data(buffer), data);

    assert_ok(ebb_buffer_destroy(buffer, stream_a));
    trim_down_to(0);
    assert_size(stats().reserved_bytes, ==, 0);
}

Test(buffers, small_pages_hold_no_more_than_themselves)
{
    ebb_buffer *buffer = new_buffer(GIB, BUFFER_OPTIONS(.page_bytes = GRANULE));

    for (size_t pages = 1; pages <= 6; pages++) {
        assert_ok(ebb_buffer_resize(buffer, pages * GRANULE - 100, ANY));
        assert_size(stats().held_bytes, ==, pages * GRANULE);
    }
    assert_ok(ebb_buffer_resize(buffer, 1, ANY));
    trim_down_to(GRANULE);
}

Test(buffers, a_commit_rounds_outwards_and_a_decommit_inwards)
{
    ebb_buffer *buffer = new_buffer(10 * CHUNK + 100, NULL);
    char *data = ebb_buffer_data(buffer);

    assert_ok(ebb_buffer_commit(buffer, 3 * CHUNK - 4, CHUNK + 8, stream_a));
    expect_committed(buffer, 3 * CHUNK);
    paint(stream_a, data + 2 * CHUNK, 3 * CHUNK, 10);
    assert_ok(ebb_buffer_commit(buffer, CHUNK, 9 * CHUNK + 100, stream_a));
    expect_committed(buffer, 10 * CHUNK);
    expect_painted(stream_a, data + 2 * CHUNK, 3 * CHUNK, 10);

    assert_ok(ebb_buffer_decommit(buffer, 2 * CHUNK + 1, 3 * CHUNK - 2, stream_a));
    assert_ok(ebb_buffer_decommit(buffer, 6 * CHUNK + 1, 100, stream_a));
    assert_ok(ebb_buffer_decommit(buffer, 9 * CHUNK, CHUNK + 100, stream_a));
    assert_ok(ebb_buffer_commit(buffer, 1, 0, stream_a));
    expect_committed(buffer, 7 * CHUNK);
    cr_assert(ebb_buffer_is_committed(buffer, CHUNK, 2 * CHUNK));
    cr_assert(ebb_buffer_is_committed(buffer, 4 * CHUNK, 5 * CHUNK));
    cr_assert_not(ebb_buffer_is_committed(buffer, CHUNK, 2 * CHUNK + 1));
    cr_assert_not(ebb_buffer_is_committed(buffer, CHUNK - 1, 2));
    trim_down_to(7 * CHUNK);
    expect_painted(stream_a, data + 2 * CHUNK, CHUNK, 10);
}

Test(buffers, a_decommit_is_behind_the_streams_work)
{
    ebb_buffer *buffer = new_buffer(GIB, NULL);
    char *data = ebb_buffer_data(buffer);

    assert_ok(ebb_buffer_resize(buffer, 2 * CHUNK, stream_a));
    rig_fill(stream_a, data, 2 * CHUNK, 1);
    rig_delay(stream_a, 100 * MILLISECOND);
    rig_expect(stream_a, data, 2 * CHUNK, 1);
    assert_ok(ebb_buffer_resize(buffer, 0, stream_a));
    take_filled(2 * CHUNK, stream_b, 2);
    assert_ok(ebb_buffer_resize(buffer, 2 * CHUNK, stream_b));
    rig_fill(stream_b, data, 2 * CHUNK, 3);

    rig_delay(stream_b, 100 * MILLISECOND);
    rig_expect(stream_b, data, 2 * CHUNK, 3);
    assert_ok(ebb_buffer_destroy(buffer, ANY));
    take_filled(2 * CHUNK, stream_a, 4);
    assert_ok(ebb_pool_trim(pool));
}

Test(buffers, a_stream_takes_its_own_pages_again_for_nothing)
{
    ebb_buffer *buffer = new_buffer(GIB, NULL);

    assert_ok(ebb_buffer_resize(buffer, 4 * CHUNK, stream_a));
    struct gate gate = rig_block(stream_a);
    assert_ok(ebb_buffer_resize(buffer, 0, stream_a));
    assert_ok(ebb_buffer_resize(buffer, 4 * CHUNK, stream_a));
    rig_open(gate);
    cr_assert_eq(stats().map_calls, 4);
    cr_assert_eq(stats().host_waits, 0);
}

Test(buffers, waiting_for_a_pages_old_work_costs_the_pool_no_idle_memory)
{
    ebb_buffer *buffer = new_buffer(GIB, NULL);
    char *data = ebb_buffer_data(buffer);

    assert_ok(ebb_buffer_resize(buffer, 2 * CHUNK, ANY));
    churn(4 * CHUNK, stream_b);
    rig_sync(stream_b);
    rig_delay(stream_a, 50 * MILLISECOND);
    rig_fill(stream_a, data, 2 * CHUNK, 1);
    assert_ok(ebb_buffer_resize(buffer, 0, ANY));
    assert_ok(ebb_buffer_resize(buffer, 2 * CHUNK, ANY));
    cr_assert_not(rig_is_busy(stream_a));
    cr_assert_eq(stats().release_calls, 0);
}

Test(buffers, a_second_stream_does_not_meet_the_old_work_on_a_shared_page)
{
    for (int by_resize = 0; by_resize < 2; by_resize++) {
        reopen(NULL);
        ebb_buffer *buffer = new_buffer(GIB, NULL);
        char *second = (char *)ebb_buffer_data(buffer) + MIB;

        rig_delay(stream_a, 50 * MILLISECOND);
        churn(CHUNK, stream_a);
        assert_ok(ebb_buffer_resize(buffer, MIB, stream_a));
        cr_assert_eq(stats().moved_chunks, 1);
        assert_ok(by_resize ? ebb_buffer_resize(buffer, 2 * MIB, stream_b)
                            : ebb_buffer_commit(buffer, MIB, MIB, ANY));
        rig_fill(stream_b, second, MIB, 2);
        rig_order(stream_a, stream_b);
        rig_expect(stream_b, second, MIB, 2);
        rig_verify();
    }
}

Test(buffers, a_capture_can_grow_into_what_its_long_lived_stream_decommitted)
{
    ebb_buffer *buffer = new_buffer(GIB, NULL);

    assert_ok(ebb_stream_declare_long_lived(pool, stream_a));
    assert_ok(ebb_buffer_resize(buffer, 2 * CHUNK, stream_a));
    assert_ok(ebb_buffer_resize(buffer, 0, stream_a));
    RIG_CU(rig.driver->capture_begin(stream_a, CU_MODE_GLOBAL));
    assert_ok(ebb_buffer_resize(buffer, CHUNK, stream_a));
    rig_fill(stream_a, ebb_buffer_data(buffer), CHUNK, 1);
    RIG_CU(rig.driver->graph_exec_destroy(rig_end_capture(stream_a)));
}

Test(buffers, pages_and_blocks_trade_chunks)
{
    ebb_buffer *buffer = new_buffer(GIB, NULL);
    char *data = ebb_buffer_data(buffer);

    churn(8 * CHUNK, stream_a);
    for (uint32_t round = 0; round < 3; round++) {
        assert_ok(ebb_buffer_resize(buffer, 4 * CHUNK, stream_a));
        paint(stream_a, data, 4 * CHUNK, round);
        expect_painted(stream_a, data, 4 * CHUNK, round);
        assert_ok(ebb_buffer_resize(buffer, 0, stream_a));
        churn(8 * CHUNK, stream_a);
        rig_sync(stream_a);
    }
    cr_assert_eq(stats().create_calls, 8);
}

Test(buffers, growth_that_does_not_fit_changes_nothing)
{
    reopen(OPTIONS(.limit_bytes = 6 * CHUNK));
    ebb_buffer *buffer = new_buffer(1024 * GIB, NULL);
    char *data = ebb_buffer_data(buffer);

    take(2 * CHUNK, stream_a);
    assert_ok(ebb_buffer_resize(buffer, CHUNK, stream_a));
    assert_ok(ebb_buffer_commit(buffer, 2 * CHUNK, CHUNK, stream_a));
    rig_fill(stream_a, data + 2 * CHUNK, CHUNK, 1);
    uint64_t creates = stats().create_calls;
    assert_fails(ebb_buffer_resize(buffer, 1024 * GIB, stream_a), EBB_ERR_NO_MEMORY,
                 "allow 48.00 MiB at most");
    cr_assert_eq(stats().create_calls, creates);
    assert_fails(ebb_buffer_resize(buffer, 5 * CHUNK, stream_a), EBB_ERR_NO_MEMORY,
                 "cannot commit 32.00 MiB of the buffer");
    assert_size(buffer_info(buffer).bytes, ==, CHUNK);
    expect_committed(buffer, 2 * CHUNK);
    assert_ok(ebb_buffer_resize(buffer, 4 * CHUNK, stream_a));
    rig_expect(stream_a, data + 2 * CHUNK, CHUNK, 1);
}

Test(buffers, pages_count_towards_their_owner)
{
    ebb_owner *owner = owner_named("cache");
    ebb_buffer *buffer = new_buffer(GIB, BUFFER_OPTIONS(.owner = owner));

    assert_ok(ebb_owner_set_limit(owner, 2 * CHUNK));
    assert_ok(ebb_buffer_resize(buffer, 2 * CHUNK, ANY));
    cr_assert_str_eq(lookup(ebb_buffer_data(buffer)).owner, "cache");
    assert_fails(ebb_buffer_resize(buffer, 3 * CHUNK, ANY), EBB_ERR_NO_MEMORY, "its own limit");
}

Test(buffers, growth_into_pages_committed_ahead_calls_no_driver)
{
    ebb_buffer *buffer = new_buffer(8 * CHUNK, BUFFER_OPTIONS(.ahead_bytes = 2 * CHUNK));
    char *data = ebb_buffer_data(buffer);

    assert_ok(ebb_buffer_resize(buffer, 0, stream_a));
    for (size_t pages = 0; pages < 8; pages++) {
        await_committed(buffer, min_size(pages + 2, 8) * CHUNK);
        uint64_t calls = ebb_emulator_calls(NULL);
        assert_ok(ebb_buffer_resize(buffer, (pages + 1) * CHUNK, stream_a));
        cr_assert_eq(ebb_emulator_calls(NULL), calls);
        rig_fill(stream_a, data + pages * CHUNK, CHUNK, 1);
    }
    rig_expect(stream_a, data, 8 * CHUNK, 1);
    assert_ok(ebb_buffer_resize(buffer, CHUNK, stream_a));
    expect_committed(buffer, 3 * CHUNK);
    rig_sync(stream_a);
    assert_ok(ebb_buffer_resize(buffer, 2 * CHUNK, stream_a));
    await_committed(buffer, 4 * CHUNK);
}

Test(buffers, committing_ahead_stops_in_silence_at_the_limit)
{
    reopen(OPTIONS(.limit_bytes = 3 * CHUNK));
    ebb_buffer *buffer = new_buffer(GIB, NULL);

    assert_ok(ebb_buffer_commit_ahead(buffer, CHUNK, 100 * CHUNK));
    await_committed(buffer, 3 * CHUNK);
    cr_assert_eq(stats().failed_allocations, 0);
}

Test(buffers, a_decommit_takes_back_a_wish)
{
    restart(EMULATOR(), NULL);
    ebb_buffer *buffer = new_buffer(GIB, NULL);
    ebb_buffer *doomed = new_buffer(GIB, NULL);

    assert_ok(ebb_buffer_commit_ahead(doomed, 0, GIB));
    assert_ok(ebb_buffer_commit_ahead(buffer, 0, 6 * CHUNK));
    assert_ok(ebb_buffer_decommit(buffer, 0, CHUNK, ANY));
    assert_ok(ebb_buffer_decommit(buffer, 4 * CHUNK, 9 * CHUNK, ANY));
    assert_ok(ebb_buffer_destroy(doomed, ANY));
    await_committed(buffer, 3 * CHUNK);
    cr_assert(ebb_buffer_is_committed(buffer, CHUNK, 3 * CHUNK));
    assert_size(stats().live_bytes, ==, 3 * CHUNK);
}

Test(buffers, the_background_thread_and_the_caller_do_not_trip_over_each_other)
{
    use_real_clock(NULL);
    ebb_buffer *buffer =
        new_buffer(GIB, BUFFER_OPTIONS(.page_bytes = GRANULE, .ahead_bytes = 4 * GRANULE));
    char *data = ebb_buffer_data(buffer);

    for (uint32_t round = 0; round < 30; round++) {
        for (size_t pages = 1; pages <= 12; pages++)
            assert_ok(ebb_buffer_resize(buffer, pages * GRANULE, stream_a));
        rig_fill(stream_a, data, 12 * GRANULE, round);
        rig_expect(stream_a, data, 12 * GRANULE, round);
        assert_ok(ebb_buffer_resize(buffer, 0, stream_a));
        assert_size(buffer_info(buffer).committed_bytes, <=, 4 * GRANULE);
        if (round % 2)
            assert_ok(ebb_pool_trim(pool));
    }
    assert_ok(ebb_buffer_commit_ahead(buffer, 0, 64 * GRANULE));
    assert_ok(ebb_buffer_destroy(buffer, stream_a));
    assert_size(stats().live_bytes, ==, 0);
}

Test(buffers, a_capture_may_grow_it_and_not_shrink_it)
{
    ebb_buffer *buffer = new_buffer(GIB, NULL);
    char *data = ebb_buffer_data(buffer);

    RIG_CU(rig.driver->capture_begin(stream_a, CU_MODE_GLOBAL));
    assert_ok(ebb_buffer_resize(buffer, 2 * CHUNK, stream_a));
    rig_fill(stream_a, data, 2 * CHUNK, 1);
    assert_fails(ebb_buffer_resize(buffer, 0, stream_a), EBB_ERR_STATE, "capturing");
    assert_fails(ebb_buffer_destroy(buffer, stream_a), EBB_ERR_STATE, "capturing");
    cu_graph_exec graph = rig_end_capture(stream_a);
    assert_size(buffer_info(buffer).bytes, ==, 2 * CHUNK);
    RIG_CU(rig.driver->graph_launch(graph, stream_a));
    rig_expect(stream_a, data, 2 * CHUNK, 1);
    RIG_CU(rig.driver->graph_exec_destroy(graph));
}

Test(buffers, it_sleeps_with_its_tag)
{
    ebb_buffer *buffer = new_buffer(GIB, BUFFER_OPTIONS(.tag = "cache"));
    char *data = ebb_buffer_data(buffer);

    assert_ok(ebb_buffer_resize(buffer, 3 * CHUNK, stream_a));
    paint(stream_a, data, 3 * CHUNK, 10);
    assert_ok(ebb_sleep(pool, "cache", 0));
    assert_size(stats().held_bytes, ==, 0);
    assert_fails(ebb_buffer_resize(buffer, 4 * CHUNK, stream_a), EBB_ERR_STATE, "asleep");
    assert_ok(ebb_buffer_commit_ahead(buffer, 0, 9 * CHUNK));
    assert_ok(ebb_buffer_resize(buffer, 2 * CHUNK, stream_a));
    assert_ok(ebb_wake(pool, "cache", 0));
    assert_size(stats().held_bytes, ==, 2 * CHUNK);
    assert_ok(ebb_buffer_resize(buffer, 4 * CHUNK, stream_a));
    expect_painted(stream_a, data, 2 * CHUNK, 10);
}

Test(buffers, bad_input_is_refused)
{
    ebb_buffer *buffer;
    ebb_pool *other;
    ebb_owner *foreign;

    assert_ok(ebb_pool_create(0, NULL, &other));
    assert_ok(ebb_pool_owner(other, "foreign", &foreign));
    assert_fails(ebb_buffer_create(pool, GIB, BUFFER_OPTIONS(.owner = foreign), &buffer),
                 EBB_ERR_INVALID, "another pool");
    assert_ok(ebb_pool_destroy(other));
    assert_fails(ebb_buffer_create(NULL, GIB, NULL, &buffer), EBB_ERR_INVALID, "`pool` is null");
    assert_fails(ebb_buffer_create(pool, GIB, NULL, NULL), EBB_ERR_INVALID, "`out` is null");
    assert_fails(ebb_buffer_create(pool, 0, NULL, &buffer), EBB_ERR_INVALID, "0 bytes");
    assert_fails(ebb_buffer_create(pool, SIZE_MAX, NULL, &buffer), EBB_ERR_OVERFLOW, "64 TiB");
    assert_fails(ebb_buffer_create(pool, GIB, BUFFER_OPTIONS(.page_bytes = MIB), &buffer),
                 EBB_ERR_INVALID, "not a multiple of 2.00 MiB");
    assert_fails(ebb_buffer_create(pool, GIB, BUFFER_OPTIONS(.tag = ""), &buffer), EBB_ERR_INVALID,
                 "1 to 63 bytes");
    cr_assert_null(buffer);

    buffer = new_buffer(1000, BUFFER_OPTIONS(.ahead_bytes = SIZE_MAX));
    assert_ok(ebb_buffer_resize(buffer, 10, ANY));
    assert_fails(ebb_buffer_resize(buffer, 1001, ANY), EBB_ERR_INVALID, "maximum of 1000 bytes");
    assert_fails(ebb_buffer_commit(buffer, 1, SIZE_MAX, ANY), EBB_ERR_INVALID, "go past");
    assert_fails(ebb_buffer_commit_ahead(buffer, SIZE_MAX, 2), EBB_ERR_INVALID, "go past");
    assert_fails(ebb_buffer_decommit(buffer, 1001, 0, ANY), EBB_ERR_INVALID, "go past");
    assert_fails(ebb_buffer_decommit(buffer, 0, 1000, ANY), EBB_ERR_STATE, "resize it instead");
    assert_fails(ebb_buffer_resize(NULL, 0, ANY), EBB_ERR_INVALID, "`buffer` is null");
    assert_fails(ebb_buffer_destroy(NULL, ANY), EBB_ERR_INVALID, "`buffer` is null");
    cr_assert_not(ebb_buffer_is_committed(buffer, 0, 1001));
    cr_assert_not(ebb_buffer_is_committed(NULL, 0, 0));
    cr_assert_null(ebb_buffer_data(NULL));
    expect_committed(buffer, CHUNK);
}
