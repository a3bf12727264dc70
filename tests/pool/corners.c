/* Rare meetings of streams, captures, peers and threads. */
#include "pool/pool.h" /* first: the fixture has a global called pool */

#include "fixture.h"

#include "pool/block/export.h"

#include <pthread.h>
#include <stdlib.h>

#define BLOCK (4 * CHUNK)

EMULATED_SUITE(corners);

static void begin(cu_stream stream)
{
    RIG_CU(rig.driver->capture_begin(stream, CU_MODE_GLOBAL));
}

static void destroy(cu_graph_exec exec)
{
    RIG_CU(rig.driver->graph_exec_destroy(exec));
    rig_pass(100 * MILLISECOND);
}

static void assert_capture_survived(cu_stream stream)
{
    cu_graph graph;
    cu_result result = rig.driver->capture_end(stream, &graph);

    cr_assert_eq(result, CU_OK, "the capture ended with %d", result);
    RIG_CU(rig.driver->graph_destroy(graph));
}

static void assert_no_problem(void)
{
    const char *problem = rig_problem();

    cr_assert_null(problem, "%s", problem);
}

static void on_another_thread(void *(*fn)(void *), void *argument)
{
    pthread_t thread;

    cr_assert_eq(pthread_create(&thread, NULL, fn, argument), 0);
    pthread_join(thread, NULL);
}

/* A copy of the driver table, in which a test plays another thread between two calls. */
static struct driver hooked;
static bool armed;

static void hook_driver(void)
{
    hooked = *rig.driver;
    pool->device.driver = &hooked;
    armed = true;
}

static cu_context peer_context(void)
{
    cu_context context;

    restart(EMULATOR(.device_count = 2), NULL);
    assert_ok(ebb_pool_enable_peer(pool, 1));
    RIG_CU(rig.driver->primary_retain(&context, 1));
    ours.primary_retains++;
    return context;
}

Test(corners, a_promise_made_in_a_capture_can_be_taken_back)
{
    cu_stream first = new_stream(CU_NON_BLOCKING_STREAM);

    churn(256, first);
    begin(first);
    assert_ok(ebb_stream_declare_long_lived(pool, first));
    destroy(rig_end_capture(first));
    assert_ok(ebb_stream_forget(pool, first));
    drop_stream(first);

    cu_stream second = new_stream(CU_NON_BLOCKING_STREAM);
    cr_assert_eq(second, first, "the test needs the handle to be reused");
    char *block = take_filled(BLOCK, second, 1);
    rig_delay(second, SECOND);
    give_checked(block, second, 1);
    drop_stream(second);
    take_filled(BLOCK, new_stream(CU_NON_BLOCKING_STREAM), 2);
    assert_no_problem();
}

Test(corners, an_allocation_at_an_address_waits_for_work_that_a_captive_range_hides)
{
    ebb_scope *scope = new_scope(EBB_SCOPE_SHARED_BY_GRAPHS);

    assert_ok(ebb_stream_declare_long_lived(pool, stream_a));
    begin(stream_a);
    char *result = take_with(REQUEST(.bytes = BLOCK, .stream = stream_a, .scope = scope));
    give(take_with(REQUEST(.bytes = BLOCK, .stream = stream_a, .scope = scope)), stream_a);
    rig_fill(stream_a, result, BLOCK, 1);
    cu_graph_exec exec = rig_end_capture(stream_a);
    RIG_CU(rig.driver->graph_launch(exec, stream_a));
    rig_sync(stream_a);
    rig_delay(stream_a, SECOND);
    give_checked(result, stream_a, 1); /* plain queued work, not a graph */

    take_with(REQUEST(.bytes = BLOCK, .stream = stream_b, .scope = scope, .address = result));
    rig_fill(stream_b, result, BLOCK, 2);
    assert_no_problem();
    destroy(exec);
}

static void *give_on_a(void *block)
{
    RIG_CU(rig.driver->context_push(rig.context));
    (void)ebb_free(pool, block, stream_a);
    return NULL;
}

Test(corners, a_peers_per_thread_stream_is_fenced_from_another_thread)
{
    cu_context peer = peer_context();
    char *block = take_filled(BLOCK, stream_a, 1);

    rig_sync(stream_a);
    RIG_CU(rig.driver->context_push(peer));
    RIG_CU(ebb_emulator_delay(CU_PER_THREAD_STREAM, SECOND));
    RIG_CU(ebb_emulator_touch(CU_PER_THREAD_STREAM, rig_address(block), BLOCK, false));
    assert_ok(ebb_use_on_peer(pool, block, 1, CU_PER_THREAD_STREAM));
    RIG_CU(rig.driver->context_pop(&peer));
    on_another_thread(give_on_a, block);
    rig_pass(10 * MILLISECOND);
    take_filled(BLOCK, stream_a, 2);
    rig_pass(2 * SECOND);
    assert_no_problem();
}

Test(corners, a_free_of_a_block_marked_with_a_peers_default_stream_breaks_no_capture)
{
    cu_context peer = peer_context();
    char *block = take(BLOCK, stream_a);

    assert_ok(ebb_use_on_peer(pool, block, 1, NULL));
    RIG_CU(rig.driver->context_push(peer));
    cu_stream capturing = new_stream(CU_BLOCKING_STREAM);
    begin(capturing);
    RIG_CU(rig.driver->context_pop(&peer));
    (void)ebb_free(pool, block, stream_a);
    assert_capture_survived(capturing);
}

/* Leaves a debt on an entry that no event of its stream will pay. */
static void free_in_a_capture_on_a_new_stream(void)
{
    cu_stream stream = new_stream(CU_NON_BLOCKING_STREAM);
    char *input = take(BLOCK, stream_a);

    begin(stream);
    give(input, stream);
    destroy(rig_end_capture(stream));
}

Test(corners, one_graph_does_not_keep_what_another_freed)
{
    begin(stream_b);
    churn(256, stream_b);
    cu_graph_exec other = rig_end_capture(stream_b);

    free_in_a_capture_on_a_new_stream();
    trim_down_to(CHUNK);
    destroy(other);
}

Test(corners, a_debt_does_not_keep_every_block_of_five_streams)
{
    cu_stream streams[4];

    begin(stream_b);
    churn(256, stream_b);
    cu_graph_exec other = rig_end_capture(stream_b);
    free_in_a_capture_on_a_new_stream();
    for (size_t i = 0; i < COUNT_OF(streams); i++)
        streams[i] = new_stream(CU_NON_BLOCKING_STREAM);
    for (int round = 0; round < 20; round++) {
        char *block = take(BLOCK, stream_a);
        for (size_t i = 0; i < COUNT_OF(streams); i++)
            assert_ok(ebb_use_on(pool, block, streams[i]));
        give(block, stream_a);
        rig_pass(10 * MILLISECOND);
    }
    trim_down_to(BLOCK + CHUNK);
    destroy(other);
}

static cu_result record_inside_a_whole_capture(cu_event event, cu_stream stream)
{
    if (!armed)
        return rig.driver->event_record(event, stream);
    armed = false;
    RIG_CU(rig.driver->capture_begin(stream, CU_MODE_RELAXED));
    rig_delay(stream, 0);
    cu_result result = rig.driver->event_record(event, stream);
    RIG_CU(rig.driver->graph_exec_destroy(rig_end_capture(stream)));
    return result;
}

Test(corners, a_whole_capture_around_a_late_record_does_not_wedge_the_pool)
{
    assert_ok(ebb_stream_declare_long_lived(pool, stream_a));
    churn(BLOCK, stream_a);
    hook_driver();
    hooked.event_record = record_inside_a_whole_capture;
    (void)ebb_pool_maintain(pool);
    rig_pass(SECOND);
    (void)ebb_pool_maintain(pool);
    assert_ok(ebb_pool_trim(pool));
}

static cu_result begin_after_asking(cu_stream stream, int *status)
{
    cu_result result = rig.driver->is_capturing(stream, status);

    if (armed && stream == stream_b) {
        armed = false;
        begin(stream_b);
    }
    return result;
}

Test(corners, a_marked_stream_may_begin_a_capture_during_the_free)
{
    char *block = take(BLOCK, stream_a);

    assert_ok(ebb_use_on(pool, block, stream_b));
    hook_driver();
    hooked.is_capturing = begin_after_asking;
    (void)ebb_free(pool, block, stream_a);
    assert_capture_survived(stream_b);
}

static char *raced_block;

static cu_result promise_and_free_after_recording(cu_event event, cu_stream stream)
{
    cu_result result = rig.driver->event_record(event, stream);

    if (armed) {
        armed = false;
        assert_ok(ebb_stream_declare_long_lived(pool, stream));
        rig_delay(stream, SECOND);
        give_checked(raced_block, stream, 1);
    }
    return result;
}

Test(corners, a_recorded_free_does_not_vouch_for_a_later_unrecorded_one)
{
    char *small = take(256, stream_a);

    raced_block = take_filled(BLOCK, stream_a, 1);
    hook_driver();
    hooked.event_record = promise_and_free_after_recording;
    give(small, stream_a);
    rig_pass(10 * MILLISECOND);
    take_filled(BLOCK, stream_b, 2);
    assert_no_problem();
}

Test(corners, borrowing_for_the_default_stream_breaks_no_capture)
{
    cu_stream capturing = new_stream(CU_BLOCKING_STREAM);
    void *ptr;

    reopen(OPTIONS(.limit_bytes = BLOCK));
    rig_delay(stream_a, SECOND);
    churn(BLOCK, stream_a);
    begin(capturing);
    assert_ok(ebb_alloc(pool, BLOCK, NULL, &ptr));
    assert_capture_survived(capturing);
}

Test(corners, destroy_waits_for_a_peer_that_a_live_block_is_marked_with)
{
    cu_context peer = peer_context();
    char *block = take(BLOCK, stream_a);

    RIG_CU(rig.driver->context_push(peer));
    cu_stream stream = new_stream(CU_NON_BLOCKING_STREAM);
    RIG_CU(rig.driver->context_pop(&peer));
    RIG_CU(ebb_emulator_delay(stream, SECOND));
    RIG_CU(ebb_emulator_touch(stream, rig_address(block), BLOCK, false));
    assert_ok(ebb_use_on_peer(pool, block, 1, stream));
    close_pool();
    rig_pass(2 * SECOND);
    assert_no_problem();
}

static void *acquire_askew(void *context, size_t bytes, ebb_stream stream)
{
    uintptr_t *next = context;

    (void)stream;
    *next += bytes + GIB;
    return (void *)(*next + 256);
}

static void release_nothing(void *context, void *ptr, size_t bytes)
{
    (void)context, (void)ptr, (void)bytes;
}

Test(corners, a_source_that_aligns_to_256_serves_larger_alignments)
{
    static uintptr_t next = (uintptr_t)1 << 40;
    void *ptr;

    reopen(OPTIONS(.source = &(ebb_source){sizeof(ebb_source), &next, .acquire = acquire_askew,
                                           release_nothing, 0, false}));
    assert_ok(ebb_alloc_with(pool, REQUEST(.bytes = 2 * MIB, .stream = stream_a, .alignment = 512),
                             &ptr));
}

Test(corners, a_miss_takes_back_from_a_trim_only_what_it_can_use)
{
    reopen(OPTIONS(.release_delay_ms = EBB_NEVER, .wait_timeout_ms = 10));
    rig_delay(stream_a, SECOND);
    churn(BLOCK, stream_a);
    assert_fails(ebb_pool_trim(pool), EBB_ERR_TIMEOUT, "");
    take(BLOCK, stream_b);
    rig_pass(2 * SECOND);
    assert_ok(ebb_pool_maintain(pool));
    assert_size(stats().held_bytes, ==, BLOCK);
}

Test(corners, a_hopeless_request_reserves_no_addresses_to_spill_to)
{
    void *ptr;

    reopen(OPTIONS(.spill_bytes = GIB));
    assert_fails(ebb_alloc(pool, (size_t)4 << 40, stream_a, &ptr), EBB_ERR_NO_MEMORY, "");
    assert_size(stats().reserved_bytes, <, (size_t)1 << 40);
}

Test(corners, a_destroy_that_gave_up_leaves_scopes_open)
{
    reopen(OPTIONS(.wait_timeout_ms = 10));
    ebb_scope *scope = new_scope(0);
    rig_delay(stream_a, SECOND);
    churn(BLOCK, stream_a);
    assert_fails(ebb_pool_destroy(pool), EBB_ERR_TIMEOUT, "");
    rig_pass(2 * SECOND);
    assert_ok(ebb_pool_maintain(pool));
    cr_assert(!list_is_empty(&pool->heap.scopes), "the scope has been freed under its handle");
    assert_ok(ebb_scope_close(scope));
}

Test(corners, an_exported_chunk_is_not_taken_back_through_its_older_mapping)
{
    struct exposure exposure;
    char *first = take(CHUNK, stream_a);
    struct gate gate = rig_block(stream_a);

    give(first, stream_a);
    char *moved = take_with(REQUEST(.bytes = CHUNK, .stream = stream_a, .scope = new_scope(0)));
    assert_ok(ebb_pool_expose(pool, moved, false, &exposure));
    free(exposure.chunks);
    assert_ok(ebb_unpin(pool, moved));
    give(moved, stream_b);
    rig_sync(stream_b);
    assert_ok(ebb_pool_maintain(pool));
    rig_open(gate);
    rig_sync(stream_a);
    take(CHUNK, stream_a);
    assert_size(stats().create_calls, ==, 2);
}
