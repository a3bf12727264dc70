/* Each kind of bad input has its own error, and the pool stays whole. */
#include "fixture.h"

#include <dlfcn.h>
#include <stdlib.h>

EMULATED_SUITE(bad_input);

static void assert_refused(void *ptr, ebb_status status)
{
    ebb_block_info info = {.struct_size = sizeof info};
    size_t live = stats().live_bytes;

    assert_fails(ebb_free(pool, ptr, stream_a), status, "");
    assert_fails(ebb_free(pool, ptr, NULL), status, "");
    assert_fails(ebb_free_any_stream(pool, ptr), status, "");
    if (status != EBB_ERR_INTERIOR_POINTER) {
        assert_fails(ebb_lookup(pool, ptr, &info), status, "");
        assert_fails(ebb_use_on(pool, ptr, stream_b), status, "");
        assert_fails(ebb_pin(pool, ptr), status, "");
        assert_fails(ebb_unpin(pool, ptr), status, "");
    }
    assert_size(stats().live_bytes, ==, live);
    assert_ok(ebb_pool_check(pool));
}

Test(bad_input, null_foreign_interior_and_twice_freed_pointers)
{
    for (size_t bytes = 1024; bytes <= GIB; bytes *= 1024) {
        char *before = take_filled(bytes, stream_a, 1);
        char *freed = take(bytes, stream_a);
        char *after = take_filled(bytes, stream_a, 2);

        give(freed, stream_a);
        assert_refused(NULL, EBB_ERR_NULL_POINTER);
        assert_refused(&bytes, EBB_ERR_FOREIGN_POINTER);
        assert_refused(rig_pointer(1), EBB_ERR_FOREIGN_POINTER);
        assert_refused(rig_pointer(UINTPTR_MAX), EBB_ERR_FOREIGN_POINTER);
        assert_refused(before + 1, EBB_ERR_INTERIOR_POINTER);
        assert_refused(before + bytes - 256, EBB_ERR_INTERIOR_POINTER);
        assert_refused(freed, EBB_ERR_NOT_ALLOCATED);
        assert_refused(freed + 256, EBB_ERR_NOT_ALLOCATED);
        assert_ok(ebb_pool_trim(pool));
        assert_refused(freed + bytes / 2, EBB_ERR_NOT_ALLOCATED);
        give_checked(before, stream_a, 1);
        give_checked(after, stream_a, 2);
    }
}

Test(bad_input, a_size_of_zero_gives_null_and_counts_for_nothing)
{
    void *ptr = &ptr;

    assert_ok(ebb_alloc(pool, 0, stream_a, &ptr));
    cr_assert_null(ptr);
    cr_assert_null(take_with(REQUEST(.flags = EBB_ALLOC_CONTIGUOUS)));
    assert_size(stats().live_blocks + stats().held_bytes, ==, 0);
}

Test(bad_input, a_size_that_overflows)
{
    static const size_t sizes[] = {EBB_MAX_BYTES + 1, SIZE_MAX / 2 + 1, SIZE_MAX - 255, SIZE_MAX};

    churn(100, stream_a);
    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        void *ptr = &ptr;
        assert_fails(ebb_alloc(pool, sizes[i], stream_a, &ptr), EBB_ERR_OVERFLOW, "");
        cr_assert_null(ptr);
        assert_fails(ebb_alloc_with(pool, REQUEST(.bytes = sizes[i], .alignment = GIB), &ptr),
                     EBB_ERR_OVERFLOW, "");
    }
}

Test(bad_input, a_request_that_makes_no_sense)
{
    ebb_owner *owner = owner_named("elsewhere");
    ebb_scope *scope = new_scope(0);
    ebb_pool *other;
    void *ptr;

    assert_fails(ebb_alloc_with(pool, REQUEST(.bytes = 1, .alignment = 768), &ptr), EBB_ERR_INVALID,
                 "alignment");
    assert_fails(ebb_alloc_with(pool, REQUEST(.bytes = 1, .alignment = 2 * GIB), &ptr),
                 EBB_ERR_INVALID, "alignment");
    cr_assert_neq(ebb_alloc_with(pool, REQUEST(.bytes = 1, .flags = 1ULL << 40), &ptr), EBB_OK);
    assert_fails(ebb_alloc_with(pool, &(ebb_request){.bytes = 1}, &ptr), EBB_ERR_INVALID,
                 "struct_size");
    assert_ok(ebb_pool_create(0, OPTIONS(.flags = EBB_POOL_NO_THREAD), &other));
    assert_fails(ebb_alloc_with(other, REQUEST(.bytes = 1, .owner = owner), &ptr), EBB_ERR_INVALID,
                 "owner");
    assert_fails(ebb_alloc_with(other, REQUEST(.bytes = 1, .scope = scope), &ptr), EBB_ERR_INVALID,
                 "scope");
    assert_ok(ebb_pool_destroy(other));
}

Test(bad_input, a_scope_that_makes_no_sense)
{
    char tag[EBB_MAX_NAME + 2] = {0};
    ebb_scope_options options = {.struct_size = sizeof options, .tag = tag};
    ebb_scope *scope;

    memset(tag, 'x', EBB_MAX_NAME + 1);
    assert_fails(ebb_scope_create(pool, &options, &scope), EBB_ERR_INVALID, "63");
    options = (ebb_scope_options){.struct_size = sizeof options, .flags = 1ULL << 40};
    cr_assert_neq(ebb_scope_create(pool, &options, &scope), EBB_OK);
    assert_ok(ebb_scope_create(pool, NULL, &scope));
}

Test(bad_input, the_per_thread_stream_cannot_be_promised_to_live_long)
{
    churn(CHUNK, CU_PER_THREAD_STREAM);
    assert_fails(ebb_stream_declare_long_lived(pool, CU_PER_THREAD_STREAM), EBB_ERR_INVALID, "");
}

static bool visit_nothing(void *context, const ebb_block_info *block)
{
    return context == block;
}

Test(bad_input, null_arguments)
{
    ebb_stats out = {.struct_size = sizeof out};
    ebb_owner_stats owner_out = {.struct_size = sizeof owner_out};
    ebb_measure *measure;
    ebb_owner *owner;
    ebb_scope *scope;
    void *block = take(100, stream_a);
    void *ptr;
    size_t bytes;

    const ebb_status results[] = {
        ebb_device_count(NULL),
        ebb_current_device(NULL),
        ebb_device_pool(0, NULL),
        ebb_pool_create(0, NULL, NULL),
        ebb_pool_set_limit(NULL, GIB),
        ebb_pool_enable_peer(NULL, 0),
        ebb_pool_trim(NULL),
        ebb_pool_maintain(NULL),
        ebb_alloc(NULL, 1, NULL, &ptr),
        ebb_alloc(pool, 1, NULL, NULL),
        ebb_alloc_with(NULL, REQUEST(.bytes = 1), &ptr),
        ebb_alloc_with(pool, NULL, &ptr),
        ebb_alloc_with(pool, REQUEST(.bytes = 1), NULL),
        ebb_free(NULL, block, NULL),
        ebb_free_any_stream(NULL, block),
        ebb_use_on(NULL, block, NULL),
        ebb_use_on_peer(NULL, block, 0, NULL),
        ebb_stream_declare_long_lived(NULL, stream_a),
        ebb_stream_forget(NULL, stream_a),
        ebb_pool_add_pressure_callback(pool, NULL, NULL),
        ebb_pool_remove_pressure_callback(NULL, NULL, NULL),
        ebb_pool_stats(NULL, &out),
        ebb_pool_stats(pool, NULL),
        ebb_pool_owner_stats(NULL, 0, &owner_out),
        ebb_pool_owner_stats(pool, 0, NULL),
        ebb_pool_owner_stats(pool, SIZE_MAX, &owner_out),
        ebb_pool_device_memory(NULL, &bytes, &bytes),
        ebb_measure_begin(NULL, &measure),
        ebb_measure_begin(pool, NULL),
        ebb_measure_stats(NULL, &out),
        ebb_measure_owner_stats(NULL, 0, &owner_out),
        ebb_lookup(pool, block, NULL),
        ebb_pool_walk(NULL, visit_nothing, NULL),
        ebb_pool_walk(pool, NULL, NULL),
        ebb_pool_check(NULL),
        ebb_pool_add_observer(pool, EBB_EVENT_ALLOC, NULL, NULL),
        ebb_pool_remove_observer(NULL, NULL, NULL),
        ebb_pin(NULL, block),
        ebb_unpin(NULL, block),
        ebb_pool_owner(NULL, "x", &owner),
        ebb_pool_owner(pool, NULL, &owner),
        ebb_pool_owner(pool, "x", NULL),
        ebb_owner_set_limit(NULL, 1),
        ebb_scope_create(NULL, NULL, &scope),
        ebb_scope_create(pool, NULL, NULL),
    };
    for (size_t i = 0; i < COUNT_OF(results); i++)
        cr_expect_eq(results[i], EBB_ERR_INVALID, "call %zu gave %s", i,
                     ebb_status_name(results[i]));
    ebb_measure_end(NULL);
    (void)ebb_pool_destroy(NULL);
    (void)ebb_scope_close(NULL);
    assert_size(stats().live_blocks, ==, 1);
}

Test(bad_input, a_device_that_does_not_exist)
{
    static const int devices[] = {-1, 1, 1000, INT32_MIN, INT32_MAX};
    ebb_pool *other;

    for (size_t i = 0; i < COUNT_OF(devices); i++) {
        assert_fails(ebb_pool_create(devices[i], NULL, &other), EBB_ERR_BAD_DEVICE, "device");
        assert_fails(ebb_device_pool(devices[i], &other), EBB_ERR_BAD_DEVICE, "device");
        cr_assert_null(ebb_device_pool_if_any(devices[i]));
    }
}

Test(no_device, a_device_without_virtual_memory_management)
{
    ebb_pool *other;

    rig_start_emulated(EMULATOR(.no_vmm = true));
    struct emulator_census before = ebb_emulator_census();
    assert_fails(ebb_pool_create(0, NULL, &other), EBB_ERR_UNSUPPORTED, "virtual memory");
    cr_assert_null(other);
    rig_verify_census(before);
}

Test(no_device, a_missing_driver_is_an_error_and_never_means_the_emulator)
{
    ebb_pool *other;
    int count;

    if (dlopen("libcuda.so.1", RTLD_NOW))
        cr_skip_test("this machine has a driver");
    unsetenv("EBB_DRIVER");
    assert_fails(ebb_pool_create(0, NULL, &other), EBB_ERR_NO_DRIVER, "libcuda.so.1");
    assert_fails(ebb_device_pool(0, &other), EBB_ERR_NO_DRIVER, "libcuda.so.1");
    assert_fails(ebb_device_count(&count), EBB_ERR_NO_DRIVER, "libcuda.so.1");
}
