/* Scopes in which each stream has addresses of its own. */
#include "fixture.h"

#include <ebballoc/caching.h>
#include <ebballoc/sleep.h>

#define BLOCK (2 * CHUNK)

EMULATED_SUITE(groups);

static ebb_status try_in(ebb_scope *group, cu_stream stream, uint64_t flags, void **out)
{
    return ebb_alloc_with(
        pool, REQUEST(.bytes = BLOCK, .stream = stream, .flags = flags, .scope = group), out);
}

static char *take_in(ebb_scope *group, cu_stream stream, uint64_t flags)
{
    void *block;

    assert_ok(try_in(group, stream, flags, &block));
    return block;
}

static void let_all_pass(void)
{
    rig_pass(20 * MILLISECOND);
    assert_ok(ebb_pool_maintain(pool));
    rig_pass(20 * MILLISECOND);
}

Test(groups, a_stream_gets_its_own_addresses_back_and_never_anothers)
{
    ebb_scope *group = new_scope(EBB_SCOPE_PER_STREAM | EBB_SCOPE_KEEP_BACKED);
    char *first = take_in(group, stream_a, 0);

    give(first, stream_a);
    let_all_pass();
    char *second = take_in(group, stream_b, 0);
    cr_assert(!overlap(first, BLOCK, second, BLOCK));
    cr_assert_eq(take_in(group, stream_a, 0), first);
    cr_assert(ebb_scope_member_count(group) == 2 && ebb_scope_member_count(NULL) == 0);
    cr_assert_eq(lookup(first).scope_id, ebb_scope_id(group));
    cr_assert_eq(lookup(second).scope_id, ebb_scope_id(group));
}

Test(groups, backing_trims_and_the_close_cover_every_stream)
{
    ebb_scope *group = new_scope(EBB_SCOPE_PER_STREAM);

    give(take_in(group, stream_a, 0), stream_a);
    assert_ok(ebb_scope_keep_backed(group, true));
    give(take_in(group, stream_b, 0), stream_b);
    assert_ok(ebb_pool_trim(pool));
    assert_size(stats().held_bytes, ==, 2 * BLOCK);
    assert_ok(ebb_scope_keep_backed(group, false));
    assert_ok(ebb_pool_trim_scope(pool, ebb_scope_id(group)));
    assert_size(stats().held_bytes, ==, 0);

    assert_ok(ebb_scope_close(group));
    assert_ok(ebb_pool_trim(pool));
    assert_size(stats().reserved_bytes, ==, 0);
}

Test(groups, a_graph_keeps_what_every_stream_has_had)
{
    ebb_scope *group = new_scope(EBB_SCOPE_PER_STREAM | EBB_SCOPE_SHARED_BY_GRAPHS);
    char *blocks[] = {take_in(group, stream_a, 0), take_in(group, stream_b, 0)};

    RIG_CU(rig.driver->capture_begin(stream_a, CU_MODE_GLOBAL));
    assert_ok(ebb_scope_keep_for_graph(group, stream_a));
    cu_graph_exec exec = rig_end_capture(stream_a);
    give(blocks[0], stream_a);
    give(blocks[1], stream_b);
    assert_ok(ebb_scope_close(group));
    assert_ok(ebb_pool_trim(pool));
    assert_size(stats().held_bytes, ==, 2 * BLOCK);
    RIG_CU(rig.driver->graph_exec_destroy(exec));
    trim_down_to(0);
}

Test(groups, an_address_is_had_again_from_any_stream)
{
    ebb_scope *group = new_scope(EBB_SCOPE_PER_STREAM | EBB_SCOPE_KEEP_BACKED);
    char *block = take_in(group, stream_a, 0);
    char *outside = take(BLOCK, stream_a);
    ebb_request request = {sizeof request, BLOCK, stream_b, .scope = group, .address = block};

    give(block, stream_a);
    give(outside, stream_a);
    cr_assert_eq(take_with(&request), block);
    request.address = outside;
    cr_assert_eq(ebb_alloc_with(pool, &request, &(void *){NULL}), EBB_ERR_FOREIGN_POINTER);
}

Test(groups, a_request_at_an_address_takes_only_that_block_from_a_graph)
{
    ebb_request request = {sizeof request, BLOCK, stream_a, .owner = owner_named("cache"),
                           .scope = new_scope(EBB_SCOPE_PER_STREAM)};

    assert_ok(ebb_owner_set_caching(request.owner));
    char *blocks[] = {take_with(&request), take_with(&request)};
    RIG_CU(rig.driver->capture_begin(stream_b, CU_MODE_GLOBAL));
    assert_ok(ebb_note_capture(0, stream_b));
    cu_graph_exec exec = rig_end_capture(stream_b);
    give(blocks[0], stream_a);
    give(blocks[1], stream_a);
    request.address = blocks[0];
    cr_assert_eq(take_with(&request), blocks[0]);
    assert_ok(ebb_pool_trim(pool));
    assert_size(stats().held_bytes, ==, 2 * BLOCK);
    RIG_CU(rig.driver->graph_exec_destroy(exec));
}

static bool add_live_bytes(void *sum, const ebb_block_info *block)
{
    *(size_t *)sum += block->bytes;
    return true;
}

Test(groups, a_walk_of_one_sees_all_its_streams_and_nothing_else)
{
    ebb_scope *group = new_scope(EBB_SCOPE_PER_STREAM);
    size_t live = 0;

    take(MIB, stream_a);
    take_in(new_scope(0), stream_a, 0);
    take_in(group, stream_a, 0);
    take_in(group, stream_b, 0);
    give(take_in(group, stream_b, 0), stream_b);
    assert_ok(ebb_pool_walk_scope(pool, ebb_scope_id(group), add_live_bytes, &live));
    assert_size(live, ==, 2 * BLOCK);
}

Test(groups, one_spares_another_streams_memory_only_if_asked_to)
{
    ebb_scope *group = new_scope(EBB_SCOPE_PER_STREAM | EBB_SCOPE_KEEP_BACKED);
    char *block = take_in(group, stream_a, 0);
    void *spared;

    give(block, stream_a);
    give(take_in(group, stream_a, EBB_ALLOC_SPARE), stream_a);
    let_all_pass();
    assert_fails(try_in(group, stream_b, EBB_ALLOC_SPARE, &spared), EBB_ERR_NO_MEMORY, "to spare");
    cr_assert_eq(take_in(group, stream_b, EBB_ALLOC_SPARE | EBB_ALLOC_ACROSS_STREAMS), block);
    assert_fails(try_in(new_scope(0), stream_a, EBB_ALLOC_UNTAGGED, &spared), EBB_ERR_INVALID,
                 "EBB_SCOPE_PER_STREAM");
}

Test(groups, one_sleeps_under_the_tag_of_its_first_tagged_request)
{
    ebb_scope *group = new_scope(EBB_SCOPE_PER_STREAM);
    char *shared = take_in(group, stream_a, EBB_ALLOC_UNTAGGED);
    ebb_region *region;

    assert_ok(ebb_region_begin("model", &region));
    char *first = take_in(group, stream_a, 0);
    char *inside = take_in(group, stream_b, EBB_ALLOC_UNTAGGED);
    ebb_region_end(region);
    char *later = take_in(group, stream_b, 0);

    assert_ok(ebb_sleep(pool, "model", EBB_SLEEP_DISCARD));
    cr_assert(lookup(first).flags & lookup(later).flags & EBB_BLOCK_ASLEEP);
    cr_assert(!((lookup(shared).flags | lookup(inside).flags) & EBB_BLOCK_ASLEEP));
}
