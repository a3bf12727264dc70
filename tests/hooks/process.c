/* What adapters and launchers ask about the process-wide pools. */
#include "support/expect.h"

#include <ebballoc/process.h>
#include <ebballoc/sleep.h>

#include <stdlib.h>

static ebb_pool *shared;

static void start(void)
{
    rig_start_emulated(&(struct emulator_config){.capacity_bytes = GIB, .no_contents = true});
    RIG_OK(ebb_device_pool(0, &shared));
}

static void finish(void)
{
    RIG_OK(ebb_shutdown());
}

TestSuite(adapters, .init = start, .fini = finish, .timeout = 60);

static void *take(ebb_pool *pool, size_t bytes)
{
    void *ptr = NULL;

    RIG_OK(ebb_alloc(pool, bytes, NULL, &ptr));
    return ptr;
}

static void *borrow(void *lender, size_t bytes, ebb_stream stream)
{
    (void)stream;
    return take(lender, bytes);
}

static void give_back(void *lender, void *ptr, size_t bytes)
{
    (void)bytes;
    RIG_OK(ebb_free(lender, ptr, NULL));
}

static ebb_pool *pool_on(ebb_pool *lender)
{
    ebb_source source = {sizeof source, lender, borrow, give_back, 0, false, NULL};
    ebb_pool *pool = NULL;

    RIG_OK(ebb_pool_create(0, &(ebb_pool_options){sizeof(ebb_pool_options), .source = &source},
                           &pool));
    return pool;
}

Test(adapters, foreign_memory_and_the_pool_peak_together)
{
    ebb_foreign_stats joint = {.struct_size = sizeof joint};
    ebb_pool *outsider;

    assert_ok(ebb_pool_create(0, NULL, &outsider));
    ebb_pool *foreign = pool_on(outsider);
    ebb_pool *nested = pool_on(shared);
    assert_ok(ebb_free(shared, take(shared, 80 * MIB), NULL));
    take(foreign, 64 * MIB);
    take(nested, 32 * MIB);
    assert_ok(ebb_pool_destroy(nested));
    assert_ok(ebb_pool_destroy(foreign));
    take(shared, 88 * MIB);

    assert_ok(ebb_device_foreign_stats(0, &joint));
    assert_size(joint.need_bytes, ==, 96 * MIB);
    assert_size(joint.owner_share_bytes[0], ==, 32 * MIB);
    assert_size(joint.foreign_share_bytes, ==, 64 * MIB);
    assert_size(joint.peak_foreign_bytes, ==, 64 * MIB);
    assert_size(joint.foreign_bytes, ==, 0);
    assert_fails(ebb_device_foreign_stats(1, &joint), EBB_ERR_STATE, "no process-wide pool");
    assert_ok(ebb_pool_destroy(outsider));
}

static void describe(void *shortage, ebb_pool *pool, size_t bytes)
{
    (void)pool;
    (void)bytes;
    RIG_OK(ebb_describe_shortage(shortage));
}

Test(adapters, a_pressure_callback_learns_how_much_is_missing)
{
    ebb_shortage shortage = {.struct_size = sizeof shortage};
    ebb_request request = {.struct_size = sizeof request, .bytes = 768 * MIB};
    void *ptr;

    assert_ok(ebb_pool_owner(shared, "mine", &request.owner));
    assert_ok(ebb_pool_add_pressure_callback(shared, describe, &shortage));
    take(shared, 512 * MIB);
    assert_fails(ebb_alloc_with(shared, &request, &ptr), EBB_ERR_NO_MEMORY, "");
    cr_assert_str_eq(shortage.owner, "mine");
    assert_size(shortage.missing_bytes, ==, 256 * MIB);
    assert_size(shortage.others_bytes, ==, 512 * MIB);

    assert_ok(ebb_owner_set_limit(request.owner, 760 * MIB));
    assert_fails(ebb_alloc_with(shared, &request, &ptr), EBB_ERR_NO_MEMORY, "");
    assert_size(shortage.missing_bytes, ==, 8 * MIB);
    assert_size(shortage.others_bytes + shortage.own_bytes, ==, 0);
    assert_fails(ebb_describe_shortage(&shortage), EBB_ERR_STATE, "no request");
}

Test(adapters, each_sleeping_tag_is_named_once)
{
    ebb_request request = {.struct_size = sizeof request, .bytes = MIB};
    char name[EBB_MAX_NAME + 1];
    void *ptr;

    assert_ok(ebb_scope_create(
        shared, &(ebb_scope_options){sizeof(ebb_scope_options), .tag = "weights"}, &request.scope));
    assert_ok(ebb_alloc_with(shared, &request, &ptr));
    assert_ok(ebb_sleep(shared, "weights", EBB_SLEEP_DISCARD));
    assert_ok(ebb_pool_sleeping_tag(shared, 0, name));
    cr_assert_str_eq(name, "weights");
    assert_ok(ebb_pool_sleeping_tag(shared, 1, name));
    cr_assert_str_empty(name);
}

Test(adapters, a_capture_is_seen_on_the_named_stream_and_on_long_lived_ones)
{
    cu_stream stream;
    cu_graph graph;

    RIG_CU(rig.driver->stream_create(&stream, CU_NON_BLOCKING_STREAM));
    for (int long_lived = 0; long_lived <= 1; long_lived++) {
        cr_assert_not(ebb_pool_sees_capture(shared, stream));
        RIG_CU(rig.driver->capture_begin(stream, 0));
        cr_assert(ebb_pool_sees_capture(shared, stream));
        cr_assert_eq(ebb_pool_sees_capture(shared, NULL), long_lived);
        RIG_CU(rig.driver->capture_end(stream, &graph));
        assert_ok(ebb_stream_declare_long_lived(shared, stream));
    }
}

Test(adapters, a_switch_is_a_digit_or_a_word)
{
    bool value = true;

    assert_ok(ebb_read_switch("EBB_TEST_SWITCH", &value));
    cr_assert(value);
    setenv("EBB_TEST_SWITCH", "False", 1);
    assert_ok(ebb_read_switch("EBB_TEST_SWITCH", &value));
    cr_assert_not(value);
    setenv("EBB_TEST_SWITCH", "2", 1);
    assert_fails(ebb_read_switch("EBB_TEST_SWITCH", &value), EBB_ERR_INVALID, "neither 0 nor 1");
}
