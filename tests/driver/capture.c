/* What breaks a capture and what does not. The emulator and the hardware must agree. */
#include "chunks.h"

#include <stdatomic.h>

TestSuite(capture, .init = start_driver, .fini = rig_verify);

static cu_stream begin(cu_stream stream, int mode)
{
    RIG_CU(cu->capture_begin(stream, mode));
    rig_delay(stream, 0);
    return stream;
}

static cu_result end(cu_stream stream)
{
    cu_graph graph = NULL;
    cu_result result = cu->capture_end(stream, &graph);

    if (graph)
        RIG_CU(cu->graph_destroy(graph));
    return result;
}

static void set_mode(int mode)
{
    RIG_CU(cu->exchange_capture_mode(&mode));
}

static int status_of(cu_stream stream)
{
    int status = -1;

    expect_result(cu->is_capturing(stream, &status), CU_OK);
    return status;
}

Test(capture, runs_nothing_until_the_graph_is_launched)
{
    cu_stream stream = rig_stream();
    void *chunk = mapped_chunk();

    rig_fill(stream, chunk, CHUNK, 1);
    begin(stream, CU_MODE_GLOBAL);
    cr_expect_eq(status_of(stream), CU_CAPTURE_ACTIVE);
    expect_result(cu->capture_begin(stream, CU_MODE_GLOBAL), CU_ERR_ILLEGAL_STATE);
    rig_fill(stream, chunk, CHUNK, 2);
    cu_graph_exec exec = rig_end_capture(stream);
    cr_expect_eq(status_of(stream), CU_CAPTURE_NONE);
    cr_expect_eq(read_word(chunk), 1);
    RIG_CU(cu->graph_launch(exec, stream));
    RIG_CU(cu->graph_exec_destroy(exec));
    cr_expect_eq(read_word(chunk), 2);
    expect_result(end(stream), CU_ERR_ILLEGAL_STATE);
    expect_result(cu->capture_begin(NULL, CU_MODE_GLOBAL), CU_ERR_CAPTURE_UNSUPPORTED);
}

Test(capture, allows_virtual_memory_calls_and_new_streams_and_events)
{
    cu_stream stream = begin(rig_stream(), CU_MODE_GLOBAL);
    cu_ptr ptr = rig_address(mapped_chunk());
    cu_stream other = blocking_stream();
    size_t bytes;

    expect_result(cu->unmap(ptr, CHUNK), CU_OK);
    expect_result(cu->address_free(ptr, CHUNK), CU_OK);
    expect_result(cu->memory_info(&bytes, &bytes), CU_OK);
    expect_result(cu->event_destroy(record(other)), CU_OK);
    expect_result(cu->stream_destroy(other), CU_OK);
    expect_result(end(stream), CU_OK);
}

Test(capture, allows_asking_for_a_context_or_for_the_id_of_another_stream)
{
    cu_stream other = rig_stream();
    cu_stream stream = begin(blocking_stream(), CU_MODE_GLOBAL);
    cu_context context;
    cu_id id;

    expect_result(cu->stream_context(stream, &context), CU_OK);
    expect_result(cu->stream_id(other, &id), CU_OK);
    expect_result(end(stream), CU_OK);
}

Test(capture, is_broken_by_asking_for_the_id_of_its_stream_or_of_the_legacy_stream)
{
    cu_stream stream = blocking_stream();
    cu_id id;

    set_mode(CU_MODE_RELAXED);
    expect_result(cu->stream_id(begin(stream, CU_MODE_GLOBAL), &id), CU_ERR_CAPTURE_UNSUPPORTED);
    expect_result(end(stream), CU_ERR_CAPTURE_INVALIDATED);
    begin(stream, CU_MODE_GLOBAL);
    expect_result(cu->stream_id(NULL, &id), CU_ERR_CAPTURE_IMPLICIT);
    expect_result(end(stream), CU_ERR_CAPTURE_INVALIDATED);
}

Test(capture, only_a_relaxed_thread_may_destroy_an_executable_graph_or_pin_memory)
{
    cu_stream stream = rig_stream();

    for (int mode = CU_MODE_GLOBAL; mode <= CU_MODE_RELAXED; mode += CU_MODE_RELAXED) {
        cu_result allowed = mode == CU_MODE_RELAXED ? CU_OK : CU_ERR_CAPTURE_UNSUPPORTED;
        cu_result ended = mode == CU_MODE_RELAXED ? CU_OK : CU_ERR_CAPTURE_INVALIDATED;
        cu_graph_exec exec = rig_end_capture(begin(stream, CU_MODE_GLOBAL));
        void *pinned;

        set_mode(mode);
        begin(stream, CU_MODE_GLOBAL);
        expect_result(cu->graph_exec_destroy(exec), allowed);
        expect_result(end(stream), ended);
        begin(stream, CU_MODE_GLOBAL);
        expect_result(cu->host_alloc(&pinned, 64, 0), allowed);
        expect_result(end(stream), ended);
    }
}

struct query {
    cu_event event;
    int mode;
    cu_result result;
};

static void *run_query(void *argument)
{
    struct query *query = argument;

    set_mode(query->mode);
    query->result = cu->event_query(query->event);
    set_mode(CU_MODE_GLOBAL);
    return NULL;
}

Test(capture, the_modes_rule_on_who_may_query_an_event)
{
    /* By the capture's mode, then by the querying thread's. */
    static const bool own_may[3][3] = {
        {false, false, true}, {false, false, true}, {true, true, true}};
    static const bool other_may[3][3] = {
        {false, true, true}, {true, true, true}, {true, true, true}};
    cu_stream stream = rig_stream();
    cu_event event = record(rig_stream());

    RIG_CU(cu->context_synchronize());
    for (int i = 0; i < 2 * 3 * 3; i++) {
        bool own = i < 9;
        int mode = i / 3 % 3;
        struct query query = {event, i % 3, CU_ERR_UNKNOWN};
        bool may = (own ? own_may : other_may)[mode][query.mode];

        begin(stream, mode);
        if (own)
            run_query(&query);
        else
            on_another_thread(run_query, &query);
        cu_result ended = end(stream);
        cr_expect(query.result == (may ? CU_OK : CU_ERR_CAPTURE_UNSUPPORTED) &&
                      ended == (may ? CU_OK : CU_ERR_CAPTURE_INVALIDATED),
                  "own %d, capture mode %d, thread mode %d: query %d, end %d", own, mode,
                  query.mode, query.result, ended);
    }
}

Test(capture, only_a_relaxed_thread_may_wait_for_another_stream)
{
    cu_stream other = rig_stream();
    cu_stream stream = begin(rig_stream(), CU_MODE_GLOBAL);

    expect_result(cu->stream_synchronize(other), CU_ERR_CAPTURE_UNSUPPORTED);
    expect_result(end(stream), CU_ERR_CAPTURE_INVALIDATED);
    begin(stream, CU_MODE_GLOBAL);
    set_mode(CU_MODE_RELAXED);
    expect_result(cu->stream_synchronize(other), CU_OK);
    expect_result(end(stream), CU_OK);
}

Test(capture, nobody_may_ask_after_captured_work)
{
    cu_stream stream = begin(rig_stream(), CU_MODE_RELAXED);

    set_mode(CU_MODE_RELAXED);
    expect_result(cu->event_query(record(stream)), CU_ERR_CAPTURED_EVENT);
    expect_result(end(stream), CU_ERR_CAPTURE_INVALIDATED);

    begin(stream, CU_MODE_RELAXED);
    expect_result(cu->stream_query(stream), CU_ERR_CAPTURE_UNSUPPORTED);
    cr_expect_eq(status_of(stream), CU_CAPTURE_INVALIDATED);
    expect_result(cu->event_record(new_event(), stream), CU_ERR_CAPTURE_INVALIDATED);
    expect_result(end(stream), CU_ERR_CAPTURE_INVALIDATED);

    cu_event event = record(begin(stream, CU_MODE_RELAXED));
    expect_result(end(stream), CU_OK);
    expect_result(cu->event_query(event), CU_ERR_INVALID_VALUE);
    RIG_CU(cu->event_record(event, stream));
    rig_sync(stream);
    expect_result(cu->event_query(event), CU_OK);
}

Test(capture, is_broken_by_whatever_covers_the_whole_context)
{
    cu_stream stream = begin(rig_stream(), CU_MODE_RELAXED);

    set_mode(CU_MODE_RELAXED);
    expect_result(cu->context_synchronize(), CU_ERR_CAPTURE_UNSUPPORTED);
    expect_result(end(stream), CU_ERR_CAPTURE_INVALIDATED);
    if (!cu->context_record_event)
        return;
    begin(stream, CU_MODE_RELAXED);
    expect_result(cu->context_record_event(rig.context, new_event()), CU_ERR_CAPTURE_UNSUPPORTED);
    expect_result(end(stream), CU_ERR_CAPTURE_INVALIDATED);
}

Test(capture, may_not_wait_for_work_outside_it)
{
    cu_event outside = record(rig_stream());
    cu_stream stream = begin(rig_stream(), CU_MODE_GLOBAL);

    expect_result(cu->stream_wait_event(stream, outside, 0), CU_ERR_CAPTURE_ISOLATION);
    expect_result(end(stream), CU_ERR_CAPTURE_INVALIDATED);
}

Test(capture, two_may_not_merge)
{
    cu_stream first = begin(rig_stream(), CU_MODE_RELAXED);
    cu_stream second = begin(rig_stream(), CU_MODE_RELAXED);

    expect_result(cu->stream_wait_event(second, record(first), 0), CU_ERR_CAPTURE_MERGE);
    expect_result(end(first), CU_ERR_CAPTURE_INVALIDATED);
    expect_result(end(second), CU_ERR_CAPTURE_INVALIDATED);
}

Test(capture, the_legacy_stream_breaks_that_of_a_blocking_stream_only)
{
    cu_event event = new_event();
    cu_stream stream = begin(rig_stream(), CU_MODE_GLOBAL);
    int status;

    expect_result(cu->event_record(event, NULL), CU_OK);
    expect_result(end(stream), CU_OK);

    stream = begin(blocking_stream(), CU_MODE_GLOBAL);
    expect_result(cu->is_capturing(NULL, &status), CU_ERR_CAPTURE_IMPLICIT);
    cr_expect_eq(status_of(stream), CU_CAPTURE_ACTIVE);
    expect_result(cu->event_record(event, NULL), CU_ERR_CAPTURE_IMPLICIT);
    expect_result(end(stream), CU_ERR_CAPTURE_INVALIDATED);
}

Test(capture, a_blocking_stream_can_fence_the_legacy_stream_during_one)
{
    cu_stream proxy = blocking_stream();
    cu_stream stream = blocking_stream();
    cu_event event = new_event();
    struct gate gate = rig_block(NULL);

    begin(stream, CU_MODE_GLOBAL);
    set_mode(CU_MODE_RELAXED);
    expect_result(cu->event_record(event, proxy), CU_OK);
    rig_pass(50 * MILLISECOND);
    expect_result(cu->event_query(event), CU_ERR_NOT_READY);
    rig_open(gate);
    expect_result(cu->stream_synchronize(proxy), CU_OK);
    expect_result(cu->event_query(event), CU_OK);
    expect_result(end(stream), CU_OK);
}

static uint64_t capture_id(cu_stream stream, cu_graph *graph)
{
    uint64_t id;
    int status;

    RIG_CU(cu->capture_info(stream, &status, &id, graph, NULL, NULL));
    cr_assert_eq(status, CU_CAPTURE_ACTIVE);
    return id;
}

Test(capture, spreads_by_events_and_must_be_joined)
{
    char *chunk = mapped_chunk();
    cu_stream side = rig_stream();
    cu_stream stream = begin(rig_stream(), CU_MODE_GLOBAL);
    uint64_t first = capture_id(stream, NULL);

    rig_order(stream, side);
    cr_expect_eq(capture_id(side, NULL), first);
    rig_fill(side, chunk, MIB, 1);
    rig_fill(stream, chunk + MIB, MIB, 1);
    rig_order(side, stream);
    rig_expect(stream, chunk, CHUNK, 1);
    cu_graph_exec exec = rig_end_capture(stream);
    cr_expect_eq(status_of(side), CU_CAPTURE_NONE);
    RIG_CU(cu->graph_launch(exec, stream));
    RIG_CU(cu->graph_launch(exec, side));

    cr_expect_neq(capture_id(begin(stream, CU_MODE_GLOBAL), NULL), first);
    rig_order(stream, side);
    rig_delay(side, 0);
    expect_result(end(stream), CU_ERR_CAPTURE_UNJOINED);
}

static atomic_int destroyed;

static void note_destruction(void *unused)
{
    (void)unused;
    destroyed++;
}

static void attach_object(cu_stream stream)
{
    cu_user_object object;
    cu_graph graph;

    capture_id(stream, &graph);
    RIG_CU(
        cu->user_object_create(&object, &destroyed, note_destruction, 1, CU_USER_OBJECT_NO_SYNC));
    RIG_CU(cu->graph_retain(graph, object, 1, 0));
    RIG_CU(cu->user_object_release(object, 1));
}

static bool is_destroyed_within(uint64_t duration_ns)
{
    struct wait wait = {.now_ns = cu->now_ns, .sleep_ns = cu->sleep_ns, .timeout_ns = duration_ns};

    while (!destroyed && ebb_wait_pause(&wait, "a destructor") == EBB_OK)
        continue;
    return destroyed == 1;
}

Test(capture, a_user_object_lives_as_long_as_the_executable_graph)
{
    cu_stream stream = begin(rig_stream(), CU_MODE_GLOBAL);

    attach_object(stream);
    cu_graph_exec exec = rig_end_capture(stream);
    RIG_CU(cu->graph_launch(exec, stream));
    rig_sync(stream);
    cr_expect_not(is_destroyed_within(50 * MILLISECOND));
    RIG_CU(cu->graph_exec_destroy(exec));
    cr_expect(is_destroyed_within(5 * SECOND));
}

Test(capture, a_user_object_lives_until_the_last_launch_ends_and_no_longer)
{
    cu_stream stream = begin(rig_stream(), CU_MODE_GLOBAL);

    attach_object(stream);
    cu_graph_exec exec = rig_end_capture(stream);
    struct gate gate = rig_block(stream);
    RIG_CU(cu->graph_launch(exec, stream));
    RIG_CU(cu->graph_exec_destroy(exec));
    cr_expect_not(is_destroyed_within(50 * MILLISECOND));
    rig_open(gate);
    cr_expect(is_destroyed_within(5 * SECOND), "with no further call");
    rig_sync(stream);
    cr_expect(is_destroyed_within(SECOND), "after a synchronise");
}

Test(capture, a_user_object_ends_with_a_broken_capture)
{
    cu_stream stream = begin(rig_stream(), CU_MODE_GLOBAL);

    attach_object(stream);
    expect_result(cu->stream_query(stream), CU_ERR_CAPTURE_UNSUPPORTED);
    expect_result(end(stream), CU_ERR_CAPTURE_INVALIDATED);
    cr_expect(is_destroyed_within(5 * SECOND));
}
