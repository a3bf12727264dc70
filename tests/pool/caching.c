/* A caching owner's blocks are as safe as on a caching allocator: the all-stream fence, and graphs.
 */
#include "fixture.h"

#include <ebballoc/caching.h>

#include <pthread.h>

#define BLOCK (4 * CHUNK)

static ebb_owner *cache;
static cu_stream reader; /* watched, and never allocates */

static void begin_caching(void)
{
    cache = owner_named("cache");
    assert_ok(ebb_owner_set_caching(cache));
}

static void start_caching(void)
{
    start();
    reader = new_stream(CU_NON_BLOCKING_STREAM);
    assert_ok(ebb_watch_stream(0, stream_a));
    assert_ok(ebb_watch_stream(0, stream_b));
    begin_caching();
    assert_ok(ebb_watch_stream(0, reader));
}

TestSuite(caching, .init = start_caching, .fini = finish, .timeout = 60);

static void reopen_caching(const ebb_pool_options *options)
{
    reopen(options);
    begin_caching();
}

static char *take_cached(size_t bytes, cu_stream stream, uint32_t value)
{
    char *block = take_with(REQUEST(.bytes = bytes, .stream = stream, .owner = cache));

    rig_fill(stream, block, bytes, value);
    return block;
}

/* Frees a block of stream A that `other` reads only once the gate opens. */
static struct gate free_under_reader(cu_stream other, size_t bytes, char **block)
{
    *block = take_cached(bytes, stream_a, 1);
    rig_order(stream_a, other);
    struct gate gate = rig_block(other);
    rig_expect(other, *block, bytes, 1);
    give(*block, stream_a);
    rig_sync(stream_a);
    return gate;
}

static void let_all_finish(void)
{
    for (int round = 0; round < 2; round++) {
        rig_pass(20 * MILLISECOND);
        assert_ok(ebb_pool_maintain(pool));
    }
}

/* Whether stream B has to grow the pool for a block. It keeps the block. */
static bool another_stream_grows(size_t bytes)
{
    let_all_finish();
    size_t held = stats().held_bytes;
    take_cached(bytes, stream_b, 2);
    return stats().held_bytes > held;
}

Test(caching, another_stream_gets_a_block_only_once_every_stream_has_passed_the_free)
{
    char *block;
    struct gate gate = free_under_reader(reader, BLOCK, &block);

    cr_assert(another_stream_grows(BLOCK));
    rig_open(gate);
    cr_assert_not(another_stream_grows(BLOCK));
}

Test(caching, a_small_block_that_was_parked_waits_too)
{
    char *block;
    struct gate gate = free_under_reader(reader, 4 * KIB, &block);

    let_all_finish();
    for (int i = 0; i < 4; i++)
        cr_assert_not(overlap(block, 4 * KIB, take_cached(4 * KIB, stream_b, 2), 4 * KIB));
    rig_open(gate);
}

Test(caching, its_own_stream_reuses_a_block_at_once_beside_a_spinning_kernel)
{
    struct gate gate = rig_block(reader);

    for (size_t i = 0; i < 20; i++)
        give(take_cached((1 + i % 4) * CHUNK, stream_a, 1), stream_a);
    assert_size(stats().peak_held_bytes, ==, BLOCK);
    assert_size(stats().host_waits, ==, 0);
    rig_open(gate);
}

Test(caching, a_block_comes_back_to_its_stream_once_the_streams_it_was_marked_with_are_done)
{
    struct gate gate = rig_block(reader);
    char *block = take_cached(BLOCK, stream_a, 1);

    assert_ok(ebb_use_on(pool, block, stream_b));
    give(block, stream_a);
    let_all_finish();
    cr_assert_eq(take_cached(BLOCK, stream_a, 2), block);
    rig_open(gate);
}

Test(caching, the_one_stream_that_is_behind_need_not_wait_for_itself)
{
    char *block;
    struct gate gate = free_under_reader(stream_b, BLOCK, &block);

    cr_assert_not(another_stream_grows(BLOCK));
    rig_open(gate);
}

Test(caching, a_stream_that_is_behind_takes_no_more_than_it_asks_for)
{
    char *block = take_cached(6 * BLOCK, stream_a, 1);
    struct gate gate = rig_block(stream_b);

    rig_sync(stream_a);
    give(block, stream_a);
    cr_assert_not(another_stream_grows(CHUNK));
    take_cached(5 * BLOCK, stream_a, 2);
    assert_size(stats().held_bytes, ==, 6 * BLOCK);
    assert_size(stats().moved_chunks, ==, 0);
    rig_open(gate);
}

Test(caching, another_owners_use_of_the_block_does_not_end_the_wait)
{
    char *block;
    struct gate gate = free_under_reader(reader, BLOCK, &block);

    cr_assert_eq(take(BLOCK, stream_a), block);
    give(block, stream_a);
    cr_assert(another_stream_grows(BLOCK));
    rig_open(gate);
}

Test(caching, a_request_does_not_pace_itself_by_a_stream_that_only_reads)
{
    char *blocks[] = {take_cached(GIB, stream_a, 1), take_cached(GIB, stream_a, 1)};
    struct gate gate = rig_block(reader);

    for (size_t i = 0; i < COUNT_OF(blocks); i++) {
        give(blocks[i], stream_a);
        let_all_finish();
    }
    take_cached(2 * GIB, stream_b, 2);
    assert_size(stats().host_waits, ==, 0);
    rig_open(gate);
}

Test(caching, no_address_is_unmapped_under_a_reader)
{
    char *block;

    reopen_caching(OPTIONS(.release_delay_ms = 1, .wait_timeout_ms = 50));
    struct gate gate = free_under_reader(reader, BLOCK, &block);
    let_all_finish();
    cr_assert_eq(ebb_pool_trim(pool), EBB_ERR_TIMEOUT);
    assert_size(stats().unmap_calls, ==, 0);
    rig_open(gate);
    let_all_finish();
    assert_size(stats().held_bytes, ==, 0);
}

Test(caching, a_warm_free_makes_no_call_but_the_capture_query)
{
    if (rig.on_gpu)
        cr_skip_test("only the emulator counts calls");
    char *block = take_cached(BLOCK, stream_a, 1);
    uint64_t calls = calls_but_capture_queries();
    give(block, stream_a);
    cr_assert_eq(calls_but_capture_queries(), calls);
}

Test(caching, at_the_limit_a_request_waits_for_the_reader_and_does_not_spill)
{
    for (size_t spill = 0; spill <= BLOCK; spill += BLOCK) {
        reopen_caching(OPTIONS(.limit_bytes = BLOCK, .spill_bytes = spill));
        char *block = take_cached(BLOCK, stream_a, 1);
        rig_order(stream_a, reader);
        rig_delay(reader, 100 * MILLISECOND);
        rig_expect(reader, block, BLOCK, 1);
        give(block, stream_a);
        take_cached(BLOCK, stream_b, 2);
        assert_size(stats().stream_waits, ==, 0);
        assert_size(stats().peak_host_bytes, ==, 0);
    }
}

Test(caching, the_fence_breaks_no_capture_whether_its_stream_is_watched_or_not)
{
    cu_stream streams[] = {reader, new_stream(CU_NON_BLOCKING_STREAM)};

    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        char *block = take_cached(BLOCK, stream_a, 1);
        RIG_CU(rig.driver->capture_begin(streams[i], CU_MODE_RELAXED));
        give(block, stream_a);
        (void)another_stream_grows(BLOCK);
        assert_ok(ebb_pool_trim(pool));
        RIG_CU(rig.driver->graph_exec_destroy(rig_end_capture(streams[i])));
    }
}

Test(caching, a_stream_is_waited_for_after_it_is_unwatched_and_destroyed)
{
    char *block;
    struct gate gate = free_under_reader(reader, BLOCK, &block);

    assert_ok(ebb_unwatch_stream(reader));
    drop_stream(reader);
    cr_assert(another_stream_grows(BLOCK));
    rig_open(gate);
    cr_assert_not(another_stream_grows(BLOCK));
}

Test(caching, an_entered_stream_is_waited_for_before_and_after_it_is_left)
{
    cu_stream streams[] = {new_stream(CU_NON_BLOCKING_STREAM), CU_PER_THREAD_STREAM};

    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        char *block;

        assert_ok(ebb_enter_stream(0, streams[i]));
        struct gate gate = free_under_reader(streams[i], BLOCK, &block);
        cr_assert(another_stream_grows(BLOCK));
        assert_ok(ebb_leave_stream(streams[i]));
        if (streams[i] != CU_PER_THREAD_STREAM)
            drop_stream(streams[i]);
        cr_assert(another_stream_grows(BLOCK));
        rig_open(gate);
        cr_assert_not(another_stream_grows(BLOCK));
    }
}

static void on_another_thread(void *(*work)(void *), void *argument)
{
    pthread_t thread;

    cr_assert_eq(pthread_create(&thread, NULL, work, argument), 0);
    pthread_join(thread, NULL);
}

static void *maintain_elsewhere(void *unused)
{
    let_all_finish();
    return unused;
}

static void *visit(void *stream)
{
    RIG_OK(ebb_enter_stream(0, stream));
    RIG_OK(ebb_leave_stream(stream));
    return NULL;
}

static void *trim(void *urgently)
{
    if (urgently)
        RIG_OK(ebb_pool_fence_context(pool));
    RIG_OK(ebb_pool_trim(pool));
    return NULL;
}

Test(caching, a_thread_still_fences_its_stream_after_another_has_visited_it)
{
    cu_stream external = new_stream(CU_NON_BLOCKING_STREAM);

    assert_ok(ebb_enter_stream(0, external));
    on_another_thread(visit, external);
    give(take_cached(BLOCK, stream_a, 1), stream_a);
    cr_assert_not(another_stream_grows(BLOCK));
    assert_ok(ebb_leave_stream(external));
}

Test(caching, a_trim_spares_a_capture_on_a_stream_that_another_thread_has_entered)
{
    cu_stream external = new_stream(CU_NON_BLOCKING_STREAM);

    assert_ok(ebb_enter_stream(0, external));
    give(take_cached(BLOCK, stream_a, 1), stream_a);
    RIG_CU(rig.driver->capture_begin(external, CU_MODE_RELAXED));
    on_another_thread(trim, NULL);
    assert_ok(ebb_note_capture(0, external));
    on_another_thread(trim, pool);
    RIG_CU(rig.driver->graph_exec_destroy(rig_end_capture(external)));
    assert_ok(ebb_leave_stream(external));
}

Test(caching, a_stream_that_is_entered_in_a_capture_is_waited_for_only_if_it_went_on_after_that)
{
    cu_stream external = new_stream(CU_NON_BLOCKING_STREAM);
    char *block;

    RIG_CU(rig.driver->capture_begin(external, CU_MODE_RELAXED));
    visit(external);
    give(take_cached(BLOCK, stream_a, 1), stream_a);
    cr_assert_not(another_stream_grows(BLOCK));

    assert_ok(ebb_enter_stream(0, external));
    cu_graph_exec exec = rig_end_capture(external);
    struct gate gate = free_under_reader(external, BLOCK, &block);
    assert_ok(ebb_abandon_stream(external));
    cr_assert(another_stream_grows(BLOCK));
    rig_open(gate);
    RIG_CU(rig.driver->graph_exec_destroy(exec));
}

Test(caching, another_thread_releases_what_a_thread_freed_on_the_stream_that_it_has_entered)
{
    cu_stream external = new_stream(CU_NON_BLOCKING_STREAM);

    reopen_caching(OPTIONS(.release_delay_ms = 1));
    assert_ok(ebb_enter_stream(0, external));
    give(take_cached(BLOCK, external, 1), external);
    for (int round = 0; round < 2; round++)
        on_another_thread(maintain_elsewhere, NULL);
    assert_size(stats().held_bytes, ==, 0);
    assert_ok(ebb_leave_stream(external));
}

Test(caching, an_abandoned_stream_holds_memory_back_until_the_context_is_fenced)
{
    cu_stream external = new_stream(CU_NON_BLOCKING_STREAM);
    char *block;

    assert_ok(ebb_enter_stream(0, external));
    struct gate gate = free_under_reader(external, BLOCK, &block);
    drop_stream(external);
    assert_ok(ebb_abandon_stream(external));
    rig_open(gate);
    cr_assert(another_stream_grows(BLOCK));
    assert_ok(ebb_pool_fence_context(pool));
    cr_assert_not(another_stream_grows(BLOCK));
}

Test(caching, a_deferred_free_serves_its_own_stream_and_touches_no_handle)
{
    cu_stream external = new_stream(CU_NON_BLOCKING_STREAM);
    char *block = take_cached(BLOCK, external, 1);

    assert_ok(ebb_free_deferred(pool, block));
    cr_assert_eq(take_cached(BLOCK, external, 2), block);
    drop_stream(external);
    let_all_finish();
    assert_ok(ebb_free_deferred(pool, block));
    assert_size(stats().live_bytes, ==, 0);
    cr_assert(another_stream_grows(BLOCK));
    assert_ok(ebb_pool_fence_context(pool));
    cr_assert_not(another_stream_grows(BLOCK));

    cr_assert_eq(ebb_free_deferred(pool, take(BLOCK, stream_a)), EBB_ERR_INVALID);
}

static void *fence_context(void *unused)
{
    RIG_OK(ebb_pool_fence_context(pool));
    return unused;
}

TestSuite(old_driver, .init = start_emulated, .fini = finish, .timeout = 20);

Test(old_driver, a_wait_for_the_context_holds_up_no_free_and_covers_no_later_one)
{
    pthread_t thread;

    restart(EMULATOR(.no_context_events = true), NULL);
    begin_caching();
    char *before = take_cached(BLOCK, stream_a, 1);
    take(BLOCK, stream_a);
    char *during = take_cached(BLOCK, stream_a, 1);
    struct gate first = rig_block(stream_a);
    assert_ok(ebb_free_deferred(pool, before));

    uint64_t calls = ebb_emulator_calls("cuCtxSynchronize");
    cr_assert_eq(pthread_create(&thread, NULL, fence_context, NULL), 0);
    while (ebb_emulator_calls("cuCtxSynchronize") == calls)
        sched_yield();
    struct gate second = rig_block(stream_a);
    rig_expect(stream_a, during, BLOCK, 1);
    assert_ok(ebb_free_deferred(pool, during));
    rig_open(first);
    pthread_join(thread, NULL);

    cr_assert_not(another_stream_grows(BLOCK));
    cr_assert(another_stream_grows(BLOCK));
    rig_open(second);
    fence_context(NULL);
    cr_assert_not(another_stream_grows(BLOCK));
}

Test(caching, a_peers_streams_are_watched_once_it_has_access)
{
    cu_context peer;
    char *block;

    assert_ok(ebb_unwatch_stream(stream_a));
    assert_ok(ebb_unwatch_stream(stream_b));
    assert_ok(ebb_unwatch_stream(reader));
    restart(EMULATOR(.device_count = 2), NULL);
    begin_caching();
    RIG_CU(rig.driver->primary_retain(&peer, 1));
    ours.primary_retains++;
    RIG_CU(rig.driver->context_push(peer));
    cu_stream on_peer = new_stream(CU_NON_BLOCKING_STREAM);
    RIG_CU(rig.driver->context_pop(&peer));
    assert_ok(ebb_watch_stream(1, on_peer));
    assert_ok(ebb_pool_enable_peer(pool, 1));

    block = take_cached(BLOCK, stream_a, 1);
    rig_order(stream_a, on_peer);
    rig_delay(on_peer, SECOND);
    rig_expect(on_peer, block, BLOCK, 1);
    give(block, stream_a);
    cr_assert(another_stream_grows(BLOCK));
}

/* ---- Graphs ---- */

/* A graph that writes to the block, and neither allocates nor frees. */
static cu_graph_exec capture_writer(char *block)
{
    RIG_CU(rig.driver->capture_begin(stream_b, CU_MODE_GLOBAL));
    assert_ok(ebb_note_capture(0, stream_b));
    rig_fill(stream_b, block, BLOCK, 9);
    return rig_end_capture(stream_b);
}

static void destroy(cu_graph_exec exec)
{
    RIG_CU(rig.driver->graph_exec_destroy(exec));
}

Test(caching, a_block_that_lived_during_a_capture_stays_until_the_last_such_graph_ends)
{
    char *block = take_cached(BLOCK, stream_a, 1);
    cu_graph_exec first = capture_writer(block);
    cu_graph_exec second = capture_writer(block);

    rig_sync(stream_a);
    give(block, stream_a);
    destroy(second);
    char *later = take_cached(BLOCK, stream_a, 2);
    RIG_CU(rig.driver->graph_launch(first, stream_a));
    give_checked(later, stream_a, 2);
    trim_down_to(BLOCK);
    assert_size(stats().held_bytes, ==, BLOCK);
    RIG_CU(rig.driver->graph_launch(first, stream_a));
    destroy(first);
    rig_sync(stream_a);
    trim_down_to(0);
}

Test(caching, emptying_the_cache_takes_only_that_owners_blocks_from_graphs)
{
    char *block = take_cached(BLOCK, stream_a, 1);
    cu_graph_exec exec = capture_writer(block);

    give(block, stream_a);
    assert_ok(ebb_owner_empty_cache(owner_named("other"), 0));
    assert_ok(ebb_pool_trim(pool));
    assert_size(stats().held_bytes, ==, BLOCK);
    assert_ok(ebb_owner_empty_cache(cache, 0));
    trim_down_to(0);
    destroy(exec);
}

Test(caching, a_request_that_would_fail_takes_its_own_streams_blocks_from_graphs_first)
{
    reopen_caching(OPTIONS(.limit_bytes = 2 * BLOCK));
    char *workspace = take_cached(BLOCK, stream_b, 1);
    char *own = take_cached(BLOCK, stream_a, 1);
    cu_graph_exec exec = capture_writer(workspace);
    void *ptr;

    give(workspace, stream_b);
    give(own, stream_a);
    cr_assert_eq(ebb_alloc(pool, 3 * BLOCK, stream_a, &ptr), EBB_ERR_NO_MEMORY);
    char *later = take_cached(BLOCK, stream_a, 2);
    RIG_CU(rig.driver->graph_launch(exec, stream_a));
    rig_expect(stream_a, later, BLOCK, 2);
    take_cached(BLOCK, stream_a, 3);
    destroy(exec);
}

Test(caching, a_stream_gets_its_own_block_back_from_a_graph_beside_a_spinning_kernel)
{
    reopen_caching(OPTIONS(.limit_bytes = 2 * BLOCK));
    char *used = take_cached(BLOCK, stream_a, 1);
    char *unrelated = take_cached(BLOCK, stream_a, 1);
    cu_graph_exec exec = capture_writer(used);

    give(unrelated, stream_a);
    struct gate gate = rig_block(reader);
    uint64_t began = rig.driver->now_ns();
    cr_assert_eq(take_cached(BLOCK, stream_a, 2), unrelated);
    cr_assert(rig.on_gpu || rig.driver->now_ns() - began < 5 * SECOND);
    rig_open(gate);
    destroy(exec);
}

Test(caching, a_block_that_is_freed_in_a_capture_is_kept_without_the_rest_of_its_scope)
{
    ebb_scope *scope = new_scope(EBB_SCOPE_SHARED_BY_GRAPHS);
    ebb_request request =
        *REQUEST(.bytes = BLOCK, .stream = stream_b, .owner = cache, .scope = scope);
    char *used = take_with(&request);
    char *unused = take_with(&request);

    give(unused, stream_b);
    let_all_finish();
    RIG_CU(rig.driver->capture_begin(stream_b, CU_MODE_GLOBAL));
    rig_fill(stream_b, used, BLOCK, 9);
    give(used, stream_b);
    cu_graph_exec exec = rig_end_capture(stream_b);
    trim_down_to(BLOCK);
    RIG_CU(rig.driver->graph_launch(exec, stream_b));
    request.address = used;
    cr_assert_eq(take_with(&request), used);
    destroy(exec);
    assert_ok(ebb_scope_close(scope));
}

Test(caching, bad_streams_and_devices_are_refused)
{
    cr_assert_eq(ebb_watch_stream(0, CU_PER_THREAD_STREAM), EBB_ERR_INVALID);
    cr_assert_eq(ebb_watch_stream(-1, stream_a), EBB_ERR_BAD_DEVICE);
    cr_assert_eq(ebb_note_capture(64, stream_a), EBB_ERR_BAD_DEVICE);
    cr_assert_eq(ebb_owner_set_caching(NULL), EBB_ERR_INVALID);
}

/* The driver answers so for the streams of a green context that has been destroyed. */
Test(caching, memory_that_was_freed_on_a_stream_outlives_its_context)
{
    if (rig.on_gpu)
        cr_skip_test("only the emulator can be made to fail");
    char *early = take_with(REQUEST(.bytes = BLOCK, .stream = stream_a, .owner = cache));
    char *late = take_with(REQUEST(.bytes = BLOCK, .stream = stream_a, .owner = cache));

    give(early, stream_a);
    ebb_emulator_fail("cuStreamIsCapturing", 1, CU_ERR_CONTEXT_IS_DESTROYED, true);
    assert_ok(ebb_free_deferred(pool, late));
    assert_ok(ebb_pool_trim(pool));
    ebb_emulator_disarm();
    assert_size(stats().held_bytes, ==, 0);
}
