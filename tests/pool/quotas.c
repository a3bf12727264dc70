/* A framework's memory fraction beside the user's limits: the least binds. */
#include "fixture.h"

#include <ebballoc/caching.h>

#define QUOTA (8 * CHUNK)

static ebb_owner *framework;
static ebb_pool *elsewhere; /* stands for another allocator */

static void start_with_owner(void)
{
    start_emulated();
    framework = owner_named("framework");
    assert_ok(ebb_pool_create(0, OPTIONS(.flags = EBB_POOL_NO_THREAD | EBB_POOL_NO_NEIGHBOURS),
                              &elsewhere));
}

static void finish_both(void)
{
    RIG_OK(ebb_pool_destroy(elsewhere));
    finish();
}

static void *acquire_from(void *lender, size_t bytes, ebb_stream stream)
{
    void *ptr;

    return ebb_alloc(lender, bytes, stream, &ptr) == EBB_OK ? ptr : NULL;
}

static void release_to(void *lender, void *ptr, size_t bytes)
{
    (void)bytes;
    RIG_OK(ebb_free(lender, ptr, NULL));
}

TestSuite(quotas, .init = start_with_owner, .fini = finish_both, .timeout = 60);

static size_t owners_limit(void)
{
    ebb_owner_stats owner = {.struct_size = sizeof owner};

    assert_ok(ebb_pool_owner_stats(pool, 1, &owner));
    return owner.limit_bytes;
}

static char *take_own(size_t bytes)
{
    return take_with(REQUEST(.bytes = bytes, .stream = stream_a, .owner = framework));
}

static bool is_refused(size_t bytes)
{
    void *block;

    return ebb_alloc_with(pool, REQUEST(.bytes = bytes, .stream = stream_a, .owner = framework),
                          &block) == EBB_ERR_NO_MEMORY;
}

/* A private pool whose source takes from `lender`, and is charged to the framework. */
static ebb_pool *open_foreign(ebb_pool *lender)
{
    ebb_source source = {sizeof source, lender, acquire_from, release_to, .charged_to = framework};
    ebb_pool *foreign;

    assert_ok(
        ebb_pool_create(0, OPTIONS(.flags = EBB_POOL_NO_THREAD, .source = &source), &foreign));
    return foreign;
}

static ebb_status try_foreign(ebb_pool *foreign, size_t bytes)
{
    return ebb_alloc(foreign, bytes, stream_a, &(void *){NULL});
}

static bool is_bound_by(size_t bytes, size_t card_free, ebb_bound expected, size_t expected_limit)
{
    ebb_bound bound;
    size_t limit;

    assert_ok(ebb_owner_find_bound(framework, bytes, card_free, &bound, &limit));
    return bound == expected && limit == expected_limit;
}

Test(quotas, the_least_binds_in_any_order_and_the_users_limits_outlast_a_quota)
{
    assert_ok(ebb_owner_set_limit(framework, QUOTA / 2));
    assert_ok(ebb_pool_set_limit(pool, QUOTA / 2));
    assert_ok(ebb_owner_set_quota(framework, QUOTA, true));
    cr_assert(owners_limit() == QUOTA / 2 && stats().limit_bytes == QUOTA / 2);

    assert_ok(ebb_owner_set_limit(framework, 2 * QUOTA));
    assert_ok(ebb_pool_set_limit(pool, 3 * QUOTA));
    cr_assert(owners_limit() == QUOTA && stats().limit_bytes == QUOTA);
    cr_assert(is_refused(QUOTA + 1));

    assert_ok(ebb_owner_set_quota(framework, EBB_NO_LIMIT, true));
    cr_assert(owners_limit() == 2 * QUOTA && stats().limit_bytes == 3 * QUOTA);
}

Test(quotas, a_users_limit_that_equals_the_quota_outlasts_it_too)
{
    assert_ok(ebb_owner_set_quota(framework, QUOTA, true));
    assert_ok(ebb_owner_set_limit(framework, QUOTA));
    assert_ok(ebb_pool_set_limit(pool, QUOTA));
    assert_ok(ebb_owner_set_quota(framework, EBB_NO_LIMIT, true));
    cr_assert(owners_limit() == QUOTA && stats().limit_bytes == QUOTA);
}

Test(quotas, one_of_zero_gives_idle_memory_back_and_refuses_even_a_cached_block)
{
    give(take_own(256), stream_a);
    assert_ok(ebb_owner_set_quota(framework, 0, false));
    cr_assert(is_refused(256));
    cr_assert_eq(stats().limit_bytes, EBB_NO_LIMIT);
    cr_assert_gt(stats().held_bytes, 0);

    assert_ok(ebb_owner_set_quota(framework, 0, true));
    cr_assert_eq(stats().held_bytes, 0);
}

Test(quotas, held_is_bounded_until_another_owner_needs_the_room)
{
    assert_ok(ebb_owner_set_quota(framework, QUOTA, true));
    char *own = take_own(QUOTA);
    cr_assert(is_refused(CHUNK));
    cr_assert_eq(stats().limit_bytes, QUOTA);

    char *others =
        take_with(REQUEST(.bytes = QUOTA, .stream = stream_a, .flags = EBB_ALLOC_NO_CALLBACKS));
    cr_assert(stats().limit_bytes == EBB_NO_LIMIT && owners_limit() == QUOTA);
    give(others, stream_a);
    give(own, stream_a);
}

Test(quotas, the_blocks_of_others_take_nothing_from_it)
{
    assert_ok(ebb_owner_set_quota(framework, QUOTA, true));
    char *others = take(QUOTA / 2, stream_a);
    cr_assert_eq(stats().limit_bytes, QUOTA);
    give(take_own(QUOTA), stream_a);

    assert_ok(ebb_owner_set_quota(framework, QUOTA, true));
    cr_assert_eq(stats().limit_bytes, EBB_NO_LIMIT);
    give(others, stream_a);
    assert_ok(ebb_owner_set_quota(framework, QUOTA, true));
    cr_assert_eq(stats().limit_bytes, QUOTA);
}

Test(quotas, foreign_memory_counts_once_also_from_before_the_quota)
{
    ebb_pool *outside = open_foreign(elsewhere);
    ebb_pool *inside = open_foreign(pool);

    assert_ok(try_foreign(outside, CHUNK));
    cr_assert_eq(owners_limit(), EBB_NO_LIMIT);
    assert_ok(ebb_owner_set_quota(framework, QUOTA, true));
    assert_ok(try_foreign(inside, 2 * CHUNK));
    cr_assert(owners_limit() == QUOTA - 3 * CHUNK && stats().limit_bytes == QUOTA - CHUNK);

    assert_ok(ebb_pool_destroy(outside));
    assert_ok(ebb_pool_destroy(inside));
    cr_assert(owners_limit() == QUOTA && stats().limit_bytes == QUOTA);
}

Test(quotas, idle_chunks_make_room_for_foreign_memory_and_live_blocks_do_not)
{
    ebb_pool *foreign = open_foreign(elsewhere);

    assert_ok(ebb_owner_set_quota(framework, QUOTA, true));
    take_own(QUOTA / 2);
    give(take_own(QUOTA / 2), stream_a);
    assert_ok(try_foreign(foreign, QUOTA / 4));
    cr_assert(stats().held_bytes == QUOTA / 2 && stats().limit_bytes == QUOTA - QUOTA / 4);
    cr_assert_eq(try_foreign(foreign, QUOTA / 4 + 1), EBB_ERR_NO_MEMORY);

    take(QUOTA / 4, stream_a); /* another owner's, for which the quota lets go of held */
    assert_ok(try_foreign(foreign, QUOTA / 4));
    cr_assert_eq(stats().limit_bytes, EBB_NO_LIMIT);
    assert_ok(ebb_pool_destroy(foreign));
}

Test(quotas, a_source_on_a_full_card_gets_idle_memory_and_last_what_graphs_may_reach)
{
    ebb_pool *foreign = open_foreign(elsewhere);
    size_t card_free;
    size_t card;

    assert_ok(ebb_pool_device_memory(pool, &card_free, &card));
    size_t part = round_down(card / 5 * 2, CHUNK);
    assert_ok(ebb_owner_set_caching(framework));
    char *reached = take_own(part);
    RIG_CU(rig.driver->capture_begin(stream_b, CU_MODE_GLOBAL));
    assert_ok(ebb_note_capture(0, stream_b));
    cu_graph_exec exec = rig_end_capture(stream_b);
    give(reached, stream_a);
    give(take_own(part), stream_a);

    assert_ok(try_foreign(foreign, part));
    assert_size(stats().held_bytes, ==, part);
    assert_ok(try_foreign(foreign, part));
    assert_size(stats().held_bytes, ==, 0);
    cr_assert_eq(try_foreign(foreign, part), EBB_ERR_NO_MEMORY);
    RIG_CU(rig.driver->graph_exec_destroy(exec));
    assert_ok(ebb_pool_destroy(foreign));
}

Test(quotas, the_bound_that_a_request_meets_is_named)
{
    ebb_pool *foreign = open_foreign(elsewhere);
    size_t card_free;
    size_t card;

    assert_ok(ebb_pool_device_memory(pool, &card_free, &card));
    assert_ok(try_foreign(foreign, CHUNK));
    assert_ok(ebb_owner_set_quota(framework, QUOTA, true));
    cr_assert(is_bound_by(QUOTA, card_free, EBB_BOUND_QUOTA, QUOTA));
    cr_assert(is_bound_by(2 * CHUNK, card_free, EBB_BOUND_QUOTA, QUOTA));
    cr_assert(is_bound_by(2 * CHUNK, CHUNK, EBB_BOUND_CARD, card));
    assert_ok(ebb_pool_set_limit(pool, CHUNK));
    cr_assert(is_bound_by(2 * CHUNK, card_free, EBB_BOUND_POOL, CHUNK));
    assert_ok(ebb_owner_set_limit(framework, MIB));
    cr_assert(is_bound_by(2 * CHUNK, card_free, EBB_BOUND_OWNER, MIB));
    assert_ok(ebb_pool_destroy(foreign));
}
