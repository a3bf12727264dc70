/* Options by struct and by variable, from older and newer callers. */
#include "fixture.h"

#include <stdlib.h>

EMULATED_SUITE(options);

Test(options, a_field_beats_its_variable_which_beats_the_default)
{
    setenv("EBB_LIMIT", "1GiB", 1);
    setenv("EBB_CHUNK", "32 MiB", 1);
    reopen(OPTIONS(.limit_bytes = 2 * GIB));
    assert_size(stats().limit_bytes, ==, 2 * GIB);
    assert_size(stats().chunk_bytes, ==, 32 * MIB);
    reopen(NULL);
    assert_size(stats().limit_bytes, ==, GIB);
    reopen(OPTIONS(.driver = "emulated", .flags = EBB_POOL_NO_ENVIRONMENT));
    assert_size(stats().limit_bytes, ==, EBB_NO_LIMIT);
    assert_size(stats().chunk_bytes, ==, CHUNK);
}

Test(options, any_multiple_of_the_granularity_works_as_a_chunk)
{
    static const size_t sizes[] = {2 * MIB, 6 * MIB, 64 * MIB, GIB};

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        reopen(OPTIONS(.chunk_bytes = sizes[i]));
        char *hole = take(3 * sizes[i], stream_a);
        char *kept = take_filled(sizes[i], stream_a, 1);
        give(hole, stream_a);
        churn(5 * sizes[i], stream_a);
        assert_size(stats().held_bytes, ==, 6 * sizes[i]);
        churn(100, stream_a);
        give_checked(kept, stream_a, 1);
    }
}

static bool is_released_within(const char *delay, uint64_t duration_ns)
{
    setenv("EBB_RELEASE_DELAY", delay, 1);
    reopen(NULL);
    churn(CHUNK, stream_a);
    for (int i = 0; i < 50; i++) {
        rig_pass(duration_ns / 50);
        assert_ok(ebb_pool_maintain(pool));
    }
    return stats().held_bytes == 0;
}

Test(options, the_release_delay_takes_a_unit_or_never)
{
    cr_expect(is_released_within("200ms", SECOND));
    cr_expect_not(is_released_within("60s", 50 * SECOND));
    cr_expect(is_released_within("60s", 150 * SECOND));
    cr_expect_not(is_released_within("never", 100000 * SECOND));
}

Test(options, the_wait_timeout_and_the_spill_come_from_variables)
{
    setenv("EBB_WAIT_TIMEOUT", "2s", 1);
    setenv("EBB_SPILL", "64MiB", 1);
    reopen(OPTIONS(.limit_bytes = CHUNK));
    struct gate gate = rig_block(stream_a);
    churn(4 * CHUNK, stream_a);
    uint64_t began = rig.driver->now_ns();
    assert_fails(ebb_pool_trim(pool), EBB_ERR_TIMEOUT, "");
    assert_size((rig.driver->now_ns() - began) / SECOND, ==, 2);
    rig_open(gate);
}

Test(options, a_bad_variable_is_named)
{
    static const char *const cases[][2] = {
        {"EBB_LIMIT", "lots"},         {"EBB_LIMIT", "-1"},
        {"EBB_CHUNK", "8 MiBs"},       {"EBB_SPILL", "%s%n"},
        {"EBB_RELEASE_DELAY", "soon"}, {"EBB_WAIT_TIMEOUT", "99999999999999999999999s"},
        {"EBB_DRIVER", "opencl"},
    };
    ebb_pool *other;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        setenv(cases[i][0], cases[i][1], 1);
        assert_fails(ebb_pool_create(0, NULL, &other), EBB_ERR_INVALID, cases[i][0]);
        assert_fails(ebb_device_pool(0, &other), EBB_ERR_INVALID, cases[i][1]);
        unsetenv(cases[i][0]);
    }
}

Test(options, a_bad_field_is_named)
{
    ebb_source empty = {.struct_size = sizeof empty};
    ebb_pool *other;

    assert_fails(ebb_pool_create(0, OPTIONS(.chunk_bytes = 3 * MIB), &other), EBB_ERR_INVALID,
                 "chunk");
    assert_fails(ebb_pool_create(0, OPTIONS(.chunk_bytes = SIZE_MAX - 2 * MIB + 1), &other),
                 EBB_ERR_INVALID, "chunk");
    assert_fails(ebb_pool_create(0, OPTIONS(.driver = "opencl"), &other), EBB_ERR_INVALID,
                 "opencl");
    assert_fails(ebb_pool_create(0, OPTIONS(.source = &empty), &other), EBB_ERR_INVALID, "acquire");
    assert_fails(ebb_configure(OPTIONS(.source = &empty)), EBB_ERR_INVALID, "");
    assert_fails(ebb_pool_create(0, &(ebb_pool_options){0}, &other), EBB_ERR_INVALID,
                 "struct_size");
    cr_assert_neq(ebb_pool_create(0, OPTIONS(.flags = 1ULL << 40), &other), EBB_OK);
    cr_assert_null(other);
}

Test(options, an_older_caller_is_read_and_written_no_further_than_its_struct)
{
    ebb_pool_options options = {offsetof(ebb_pool_options, chunk_bytes), .limit_bytes = GIB,
                                .chunk_bytes = 1};
    ebb_request request = {offsetof(ebb_request, alignment), .bytes = 100, .alignment = 3};
    ebb_stats out = {offsetof(ebb_stats, held_bytes), .held_bytes = 17};
    ebb_block_info info = {offsetof(ebb_block_info, span_bytes), .span_bytes = 17};

    close_pool();
    assert_ok(ebb_pool_create(0, &options, &pool));
    assert_size(stats().limit_bytes, ==, GIB);
    assert_ok(ebb_lookup(pool, take_with(&request), &info));
    assert_ok(ebb_pool_stats(pool, &out));
    cr_assert(out.live_bytes == 100 && out.held_bytes == 17);
    cr_assert(info.bytes == 100 && info.span_bytes == 17);
}

Test(options, a_newer_caller_works_until_it_sets_what_this_version_lacks)
{
    struct {
        ebb_request known;
        size_t unknown;
    } request = {{sizeof request, .bytes = 100}, 0};
    struct {
        ebb_stats known;
        size_t unknown;
    } out = {{.struct_size = sizeof out}, 17};
    void *ptr;

    take_with(&request.known);
    request.unknown = 1;
    assert_fails(ebb_alloc_with(pool, &request.known, &ptr), EBB_ERR_UNSUPPORTED, "ebb_request");
    assert_ok(ebb_pool_stats(pool, &out.known));
    cr_assert(out.known.live_bytes == 100 && out.unknown == 0);
}

Test(options, a_driver_without_host_chunks_refuses_spill_and_host_scopes)
{
    ebb_scope_options on_host = {sizeof on_host, .flags = EBB_SCOPE_HOST};
    ebb_scope *scope;
    ebb_pool *other;

    /* The first attribute is VMM itself, and such a driver knows none of the later ones. */
    ebb_emulator_fail("cuDeviceGetAttribute", 2, CU_ERR_INVALID_VALUE, true);
    assert_fails(ebb_pool_create(0, OPTIONS(.spill_bytes = GIB), &other), EBB_ERR_UNSUPPORTED,
                 "spill needs a driver for CUDA 12.2");
    ebb_emulator_fail("cuDeviceGetAttribute", 2, CU_ERR_INVALID_VALUE, true);
    reopen(NULL);
    cr_assert(ebb_emulator_disarm());
    assert_fails(ebb_scope_create(pool, &on_host, &scope), EBB_ERR_UNSUPPORTED, "CUDA 12.2");
    churn(CHUNK, stream_a);
}
