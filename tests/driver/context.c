/* Which calls need a context, and what a context's end takes with it. */
#include "chunks.h"

TestSuite(context, .init = start_driver);

static void leave_context(void)
{
    cu_context popped;

    RIG_CU(cu->context_pop(&popped));
    cr_assert_eq(popped, rig.context);
}

Test(context, describes_its_device)
{
    char name[64];
    struct cu_uuid uuid;
    size_t bytes;
    int value;

    RIG_CU(cu->init(0));
    RIG_CU(cu->version(&value));
    cr_expect_geq(value, 12000);
    RIG_CU(cu->context_device(&value));
    cr_expect_eq(value, 0);
    RIG_CU(cu->device_name(name, sizeof name, 0));
    cr_expect_str_not_empty(name);
    RIG_CU(cu->device_uuid(&uuid, 0));
    RIG_CU(cu->device_memory(&bytes, 0));
    assert_size(bytes, >=, rig_free_bytes());
    RIG_CU(cu->can_access_peer(&value, 0, 0));
    cr_expect_eq(value, 0);
    RIG_CU(cu->device_count(&value));
    expect_result(cu->device_memory(&bytes, value), CU_ERR_INVALID_DEVICE);
    expect_result(cu->device_attribute(&value, CU_ATTR_VMM, value), CU_ERR_INVALID_DEVICE);
}

Test(context, is_not_needed_for_virtual_memory)
{
    leave_context();
    cu_ptr ptr = rig_address(mapped_chunk());
    expect_result(cu->unmap(ptr, CHUNK), CU_OK);
    expect_result(cu->address_free(ptr, CHUNK), CU_OK);
}

Test(context, is_not_needed_for_streams_and_events_that_exist)
{
    cu_stream stream = rig_stream();
    cu_event event = new_event();
    cu_context context;
    cu_id id;
    int status;

    leave_context();
    expect_result(cu->stream_id(stream, &id), CU_OK);
    expect_result(cu->is_capturing(stream, &status), CU_OK);
    expect_result(cu->stream_context(stream, &context), CU_OK);
    cr_expect_eq(context, rig.context);
    expect_result(cu->event_record(event, stream), CU_OK);
    expect_result(cu->stream_wait_event(stream, event, 0), CU_OK);
    expect_result(cu->stream_synchronize(stream), CU_OK);
    expect_result(cu->event_query(event), CU_OK);
    expect_result(cu->event_destroy(event), CU_OK);
    expect_result(cu->stream_destroy(stream), CU_OK);
}

Test(context, is_needed_to_make_things_and_to_name_a_default_stream)
{
    cu_event event = new_event();
    cu_context context;
    cu_stream stream;
    size_t bytes;
    void *pinned;
    cu_id id;
    int value;

    leave_context();
    RIG_CU(cu->context_current(&context));
    cr_expect_null(context);
    expect_result(cu->context_pop(&context), CU_ERR_INVALID_CONTEXT);
    expect_result(cu->context_device(&value), CU_ERR_INVALID_CONTEXT);
    expect_result(cu->context_synchronize(), CU_ERR_INVALID_CONTEXT);
    expect_result(cu->memory_info(&bytes, &bytes), CU_ERR_INVALID_CONTEXT);
    expect_result(cu->stream_create(&stream, 0), CU_ERR_INVALID_CONTEXT);
    expect_result(cu->host_alloc(&pinned, 64, 0), CU_ERR_INVALID_CONTEXT);
    expect_result(cu->event_record(event, NULL), CU_ERR_INVALID_CONTEXT);
    expect_result(cu->is_capturing(NULL, &value), CU_ERR_INVALID_CONTEXT);
    expect_result(cu->stream_id(NULL, &id), CU_ERR_INVALID_CONTEXT);
    expect_result(cu->stream_id(CU_PER_THREAD_STREAM, &id), CU_ERR_INVALID_CONTEXT);
    expect_result(cu->event_create(&event, 0), CU_ERR_INVALID_CONTEXT);
}

Test(context, virtual_memory_outlives_it)
{
    void *chunk = mapped_chunk();
    cu_stream stream;
    cu_context again;

    rig_fill(NULL, chunk, CHUNK, 8);
    rig_sync(NULL);
    RIG_CU(cu->primary_release(0));
    expect_result(cu->stream_create(&stream, 0), CU_ERR_CONTEXT_IS_DESTROYED);
    RIG_CU(cu->primary_retain(&again, 0));
    cr_expect_eq(again, rig.context);
    cr_assert_eq(read_word(chunk), 8);
}
