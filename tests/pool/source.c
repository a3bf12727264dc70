/* A private pool on top of a foreign allocator, which here is another pool. */
#include "fixture.h"

#include <ebballoc/caching.h>

static struct {
    ebb_pool *pool;
    size_t acquisitions;
    size_t lent_bytes;
    size_t last_bytes;
} lender;

static void *acquire(void *context, size_t bytes, ebb_stream stream)
{
    void *ptr;

    RIG_ASSERT(context == &lender, "the context changed");
    stats(); /* no lock is held */
    if (ebb_alloc(lender.pool, bytes, stream, &ptr) != EBB_OK)
        return NULL;
    lender.acquisitions++;
    lender.lent_bytes += bytes;
    lender.last_bytes = bytes;
    return ptr;
}

/* On the emulator, the write is a race unless the GPU is done with the memory. */
static void release(void *context, void *ptr, size_t bytes)
{
    (void)context;
    rig_fill(NULL, ptr, bytes, 0);
    RIG_OK(ebb_free(lender.pool, ptr, NULL));
    lender.lent_bytes -= bytes;
}

static void borrow(size_t segment_bytes, bool no_split)
{
    ebb_source source = {sizeof source, &lender, acquire, release, segment_bytes, no_split, NULL};

    RIG_OK(ebb_pool_create(0, OPTIONS(.limit_bytes = 8 * CHUNK, .flags = EBB_POOL_NO_THREAD),
                           &lender.pool));
    reopen(OPTIONS(.source = &source, .release_delay_ms = 1));
    memset(&source, 0, sizeof source);
}

static void finish_borrowing(void)
{
    close_pool();
    RIG_ASSERT(lender.lent_bytes == 0, "%zu bytes were not given back", lender.lent_bytes);
    RIG_OK(ebb_pool_destroy(lender.pool));
    finish();
}

TestSuite(source, .init = start, .fini = finish_borrowing, .timeout = 120);

Test(source, segments_are_split_reused_and_given_back_after_their_work)
{
    char *blocks[8];

    borrow(4 * MIB, false);
    for (uint32_t i = 0; i < COUNT_OF(blocks); i++)
        blocks[i] = take_filled(512 * KIB, stream_a, i);
    assert_size(lender.acquisitions, ==, 1);
    assert_size(stats().held_bytes, ==, 4 * MIB);
    cr_assert_eq(lookup(blocks[3] + 5).base, blocks[3]);
    churn(5 * MIB, stream_a);
    churn(6 * MIB, stream_a);
    assert_size(lender.acquisitions, ==, 2);
    assert_size(lender.last_bytes, ==, 8 * MIB);

    rig_delay(stream_a, 50 * MILLISECOND);
    for (uint32_t i = 1; i < COUNT_OF(blocks); i++)
        give_checked(blocks[i], stream_a, i);
    assert_ok(ebb_pool_trim(pool));
    assert_size(lender.lent_bytes, ==, 4 * MIB);
    assert_size(stats().map_calls, ==, 0);
}

Test(source, only_a_whole_segment_is_idle)
{
    bool has_idle;

    borrow(4 * CHUNK, false);
    char *block = take(2 * MIB, stream_a);
    assert_ok(ebb_pool_has_idle(pool, 0, &has_idle));
    cr_assert_not(has_idle);
    give(block, stream_a);
    assert_ok(ebb_pool_has_idle(pool, 0, &has_idle));
    cr_assert(has_idle);
}

Test(source, neighbouring_segments_are_not_merged)
{
    borrow(0, false);
    char *first = take(2 * MIB, stream_a);
    char *second = take(2 * MIB, stream_a);
    cr_assert_eq(lookup(second).reservation, second);
    give(first, stream_a);
    give(second, stream_a);
    churn(4 * MIB, stream_a);
    assert_size(lender.acquisitions, ==, 3);
}

Test(source, without_splitting_each_block_is_an_acquisition)
{
    borrow(0, true);
    for (int i = 0; i < 3; i++) {
        char *block = take(100, stream_a);
        cr_assert_eq(lookup(block).reservation, block);
    }
    assert_size(lender.acquisitions, ==, 3);
}

Test(source, upkeep_never_calls_the_lender)
{
    borrow(0, false);
    churn(CHUNK, stream_a);
    for (int i = 0; i < 5; i++) {
        rig_pass(20 * MILLISECOND);
        assert_ok(ebb_pool_maintain(pool));
    }
    assert_size(lender.lent_bytes, ==, CHUNK);
}

Test(source, a_request_that_does_not_fit_gives_idle_segments_back_first)
{
    void *ptr;

    borrow(0, false);
    churn(5 * CHUNK, stream_a);
    take_filled(6 * CHUNK, stream_b, 1);
    assert_fails(ebb_alloc(pool, 3 * CHUNK, stream_a, &ptr), EBB_ERR_NO_MEMORY, "24.00 MiB");
    assert_size(lender.lent_bytes, ==, 6 * CHUNK);
}

Test(source, alignment_holds_whatever_the_lender_gives)
{
    void *offset;

    borrow(0, false);
    assert_ok(ebb_alloc(lender.pool, 2 * MIB + 256, stream_a, &offset));
    for (size_t alignment = 512; alignment <= 4 * MIB; alignment *= 2) {
        char *block =
            take_with(REQUEST(.bytes = 2 * MIB, .stream = stream_a, .alignment = alignment));
        assert_size(rig_address(block) % alignment, ==, 0);
        give(block, stream_a);
    }
}

Test(source, equal_segments_serve_in_the_order_of_acquisition_whatever_their_addresses)
{
    void *low;

    borrow(4 * MIB, false);
    assert_ok(ebb_alloc(lender.pool, 4 * MIB, stream_a, &low));
    char *first = take(3 * MIB, stream_a);
    assert_ok(ebb_free(lender.pool, low, stream_a));
    char *second = take(3 * MIB + KIB, stream_a);
    cr_assert_lt(second, first);
    give(first, stream_a);
    give(second, stream_a);
    cr_assert_eq(take(2 * MIB, stream_a), first);
}

Test(source, a_full_one_serves_a_request_with_what_a_destroyed_graph_kept)
{
    use_real_clock(NULL);
    borrow(2 * MIB, false);
    ebb_scope *scope = new_scope(EBB_SCOPE_SHARED_BY_GRAPHS);

    RIG_CU(rig.driver->capture_begin(stream_a, CU_MODE_RELAXED));
    give(take_with(REQUEST(.bytes = 8 * CHUNK, .stream = stream_a, .scope = scope)), stream_a);
    RIG_CU(rig.driver->graph_exec_destroy(rig_end_capture(stream_a)));
    assert_ok(ebb_scope_close(scope));
    assert_ok(ebb_stream_declare_long_lived(pool, stream_a));
    churn(8 * CHUNK, NULL);
}
