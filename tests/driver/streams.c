/* The order of work, on which the emulator and the hardware must agree. */
#include "chunks.h"

TestSuite(streams, .init = start_driver, .fini = rig_verify);

static bool is_held_back(cu_event event)
{
    rig_pass(20 * MILLISECOND);
    return cu->event_query(event) == CU_ERR_NOT_READY;
}

static void await(cu_event event)
{
    struct wait wait = {.now_ns = cu->now_ns, .sleep_ns = cu->sleep_ns, .timeout_ns = 10 * SECOND};

    while (cu->event_query(event) != CU_OK)
        assert_ok(ebb_wait_pause(&wait, "an event"));
}

static cu_id id_of(cu_stream stream)
{
    cu_id id;

    RIG_CU(cu->stream_id(stream, &id));
    return id;
}

/* Tells whether an event on `later` waits for work that was queued before it on `earlier`. */
static bool waits_for(cu_stream later, cu_stream earlier)
{
    cu_event event = new_event();
    struct gate gate = rig_block(earlier);

    RIG_CU(cu->event_record(event, later));
    rig_pass(20 * MILLISECOND);
    /* A busy GPU may take a while to get to it. */
    for (int i = 0; i < 10 && is_held_back(event); i++)
        continue;
    bool waited = is_held_back(event);
    rig_open(gate);
    await(event);
    rig_sync(earlier);
    return waited;
}

Test(streams, blocking_streams_and_the_legacy_stream_wait_for_each_other)
{
    cu_stream blocking = blocking_stream();

    cr_expect(waits_for(blocking, NULL));
    cr_expect(waits_for(CU_LEGACY_STREAM, blocking));
    cr_expect(waits_for(CU_PER_THREAD_STREAM, NULL));
    cr_expect(waits_for(NULL, CU_PER_THREAD_STREAM));
}

Test(streams, others_do_not)
{
    cu_stream stream = rig_stream();

    cr_expect_not(waits_for(stream, NULL));
    cr_expect_not(waits_for(NULL, stream));
    cr_expect_not(waits_for(blocking_stream(), blocking_stream()));
}

Test(streams, every_new_event_on_a_blocking_stream_covers_the_legacy_stream)
{
    cu_stream blocking = blocking_stream();

    for (int round = 0; round < 3; round++)
        cr_expect(waits_for(blocking, NULL), "round %d", round);
}

Test(streams, a_wait_is_for_the_record_that_came_before_it)
{
    cu_stream first = rig_stream();
    cu_stream second = rig_stream();
    cu_event event = new_event();

    expect_result(cu->event_query(event), CU_OK);
    struct gate gate = rig_block(first);
    RIG_CU(cu->event_record(event, first));
    RIG_CU(cu->stream_wait_event(second, event, 0));
    RIG_CU(cu->event_record(event, rig_stream()));
    await(event);
    RIG_CU(cu->event_destroy(event));
    cr_expect(is_held_back(record(second)));
    rig_open(gate);
}

Test(streams, work_and_events_outlive_their_stream)
{
    cu_stream stream = rig_stream();
    void *chunk = mapped_chunk();
    struct gate gate = rig_block(stream);

    rig_fill(stream, chunk, CHUNK, 4);
    cu_event event = record(stream);
    RIG_CU(cu->stream_destroy(stream));
    cr_expect(is_held_back(event));
    rig_open(gate);
    await(event);
    cr_assert_eq(read_word(chunk), 4);
}

Test(streams, handles_are_reused_and_ids_are_not)
{
    cu_stream streams[64];
    cu_id ids[COUNT_OF(streams)];
    bool reused = false;

    for (size_t i = 0; i < COUNT_OF(streams); i++) {
        streams[i] = rig_stream();
        ids[i] = id_of(streams[i]);
        RIG_CU(cu->stream_destroy(streams[i]));
        for (size_t j = 0; j < i; j++) {
            cr_assert_neq(ids[i], ids[j]);
            reused |= streams[i] == streams[j];
        }
    }
    cr_expect(reused);
}

static void *read_default_ids(void *ids)
{
    RIG_CU(cu->context_push(rig.context));
    ((cu_id *)ids)[0] = id_of(NULL);
    ((cu_id *)ids)[1] = id_of(CU_PER_THREAD_STREAM);
    return NULL;
}

Test(streams, the_per_thread_handle_is_another_stream_in_each_thread)
{
    cu_id theirs[2];

    on_another_thread(read_default_ids, theirs);
    cr_expect_eq(theirs[0], id_of(CU_LEGACY_STREAM));
    cr_expect_neq(theirs[1], id_of(CU_PER_THREAD_STREAM));
    cr_expect_neq(id_of(NULL), id_of(CU_PER_THREAD_STREAM));
}

Test(streams, a_context_event_covers_every_stream_and_holds_none_up)
{
    cu_stream stream = rig_stream();
    cu_stream other = rig_stream();
    cu_event event = new_event();

    if (!cu->context_record_event)
        cr_skip_test("the driver is older than CUDA 12.5");
    struct gate gate = rig_block(stream);
    RIG_CU(cu->stream_destroy(stream));
    RIG_CU(cu->context_record_event(rig.context, event));
    cr_expect(is_held_back(event));
    rig_open_from(other, gate);
    await(event);
}

Test(streams, one_can_wait_for_a_word_that_another_writes)
{
    cu_stream waiter = rig_stream();
    cu_stream writer = rig_stream();
    char *chunk = mapped_chunk();

    rig_fill(writer, chunk, CHUNK, 0);
    rig_sync(writer);
    RIG_CU(cu->stream_wait32(waiter, rig_address(chunk), 2, CU_WAIT_GEQ));
    rig_expect(waiter, chunk + MIB, MIB, 6);
    RIG_CU(cu->stream_write32(writer, rig_address(chunk), 1, 0));
    cr_expect(is_held_back(record(waiter)));
    rig_fill(writer, chunk + MIB, MIB, 6);
    RIG_CU(cu->stream_write32(writer, rig_address(chunk), 3, 0));
}

Test(streams, work_goes_on_while_the_program_makes_no_call)
{
    struct wait wait = {.now_ns = cu->now_ns, .sleep_ns = cu->sleep_ns, .timeout_ns = 10 * SECOND};
    cu_stream stream = rig_stream();
    void *pinned;

    RIG_CU(cu->host_alloc(&pinned, 64, CU_HOST_DEVICE_MAP));
    *(uint32_t *)pinned = 0;
    rig_delay(stream, 5 * MILLISECOND);
    RIG_CU(cu->stream_write32(stream, rig_address(pinned), 1, 0));
    while (!__atomic_load_n((uint32_t *)pinned, __ATOMIC_ACQUIRE))
        assert_ok(ebb_wait_pause(&wait, "the word"));
    rig_sync(stream);
    RIG_CU(cu->host_free(pinned));
}

/* Without this, no other test's patterns would prove anything. */
TestSuite(rig, .init = start_driver);

Test(rig, finds_one_wrong_word)
{
    char *chunk = mapped_chunk();

    rig_fill(NULL, chunk, CHUNK, 1);
    rig_expect(NULL, chunk, CHUNK, 1);
    cr_assert_null(rig_problem());
    rig_fill(NULL, chunk + CHUNK - 4, 4, 2);
    rig_expect(NULL, chunk, CHUNK, 1);
    const char *problem = rig_problem();
    cr_assert(problem && strstr(problem, "holds 0x2, not 0x1"));
}
