/* A stream's own heap for small blocks: nothing but speed tells its blocks from others. */
#include "pool/block/cache.h"

#include "fixture.h"

#include <ebballoc/caching.h>

EMULATED_SUITE(subheaps);

enum { LIVE = 40, WARM_STEPS = 20 * SUBHEAP_FROM_HITS };

/* Replaces one of its blocks with one of a random size, again and again. */
struct churner {
    cu_stream stream;
    ebb_owner *owner;
    uint64_t random;
    unsigned halvings; /* of its largest size, 1 MiB */
    char *blocks[LIVE];
    size_t sizes[LIVE];
    size_t live_bytes;
    size_t need_bytes;
    size_t allocations;
};

static void drop(struct churner *churner, size_t slot)
{
    if (churner->blocks[slot])
        RIG_OK(ebb_free(pool, churner->blocks[slot], churner->stream));
    churner->live_bytes -= churner->sizes[slot];
    churner->blocks[slot] = NULL;
    churner->sizes[slot] = 0;
}

static void drop_all(struct churner *churner)
{
    for (size_t slot = 0; slot < LIVE; slot++)
        drop(churner, slot);
}

static void replace(struct churner *churner, size_t steps)
{
    while (steps--) {
        size_t slot = random_below(&churner->random, LIVE);
        size_t bytes = random_size(&churner->random, 1, MIB >> churner->halvings);

        drop(churner, slot);
        RIG_OK(ebb_alloc_with(pool,
                              REQUEST(.bytes = bytes, .stream = churner->stream,
                                      .owner = churner->owner, .user_data = &churner->blocks[slot]),
                              (void **)&churner->blocks[slot]));
        churner->sizes[slot] = bytes;
        churner->live_bytes += bytes;
        churner->need_bytes = max_size(churner->need_bytes, churner->live_bytes);
        churner->allocations++;
    }
}

static size_t subheap_blocks(void)
{
    size_t count = 0;

    EACH_CACHE(stream, pool)
        count += stream->subheap ? stream->subheap->live_blocks : 0;
    return count;
}

/* Until all of its blocks lie in the subheap. */
static void warm_up(struct churner *churner)
{
    replace(churner, WARM_STEPS);
    for (int tries = 0; tries < 100 && subheap_blocks() < LIVE; tries++)
        replace(churner, SUBHEAP_FROM_HITS);
    assert_size(subheap_blocks(), ==, LIVE);
}

Test(subheaps, warm_requests_of_any_small_size_do_without_the_pools_lock)
{
    struct churner churner = {.stream = stream_a};

    assert_ok(ebb_stream_declare_long_lived(pool, stream_a));
    warm_up(&churner);
    drop_all(&churner);
    pool_lock(pool);
    for (size_t bytes = 1; bytes <= 64 * KIB; bytes += 77)
        give(take(bytes, stream_a), stream_a);
    pool_unlock(pool);
}

static void assert_records(const struct churner *churner, cu_stream hint)
{
    ebb_block_record record = {.struct_size = sizeof record};

    for (size_t slot = 0; slot < LIVE; slot++) {
        RIG_OK(ebb_owner_read_record(churner->owner, churner->blocks[slot], hint, &record));
        cr_assert(record.bytes == churner->sizes[slot] &&
                  record.user_data == &churner->blocks[slot]);
    }
}

Test(subheaps, records_are_read_in_place_and_outlast_it)
{
    struct churner churner = {.stream = stream_a, .owner = owner_named("framework")};

    assert_ok(ebb_stream_declare_long_lived(pool, stream_a));
    warm_up(&churner);
    pool_lock(pool);
    assert_records(&churner, stream_a);
    pool_unlock(pool);
    assert_records(&churner, stream_b);
    assert_size(subheap_blocks(), ==, LIVE);
    lookup(churner.blocks[0]);
    assert_size(subheap_blocks(), ==, 0);
    assert_records(&churner, stream_a);
}

Test(subheaps, the_figures_are_exact)
{
    struct churner churner = {.stream = stream_a};

    for (int round = 0; round < 20; round++) {
        warm_up(&churner);
        assert_ok(ebb_pool_check(pool));
        assert_size(stats().live_bytes, ==, churner.live_bytes);
        assert_size(stats().need_bytes, ==, churner.need_bytes);
        assert_size(stats().live_blocks, ==, LIVE);
        assert_size(stats().allocations, ==, churner.allocations);
    }
    drop_all(&churner);
    churn(64 * MIB, stream_b);
    assert_size(stats().need_bytes, ==, 64 * MIB);
}

Test(subheaps, a_block_is_found_and_misuse_is_refused)
{
    struct churner churner = {.stream = stream_a};

    warm_up(&churner);
    ebb_block_info info = lookup(churner.blocks[3] + churner.sizes[3] - 1);
    cr_assert(info.base == churner.blocks[3] && info.stream == stream_a);
    assert_size(info.bytes, ==, churner.sizes[3]);

    warm_up(&churner);
    char *block = take(1000, stream_a);
    cr_assert_eq(ebb_free(pool, block + 256, stream_a), EBB_ERR_INTERIOR_POINTER);

    warm_up(&churner);
    block = take(1000, stream_a);
    give(block, stream_a);
    cr_assert_eq(ebb_free(pool, block, stream_a), EBB_ERR_NOT_ALLOCATED);
}

/* Whether any of many blocks of stream B gets these addresses. */
static bool goes_to_another_stream(const char *block, size_t bytes)
{
    bool found = false;

    for (int round = 0; round < 2; round++) {
        rig_pass(20 * MILLISECOND);
        assert_ok(ebb_pool_maintain(pool));
    }
    for (int i = 0; i < 512; i++)
        found |= overlap(take(32 * KIB, stream_b), 32 * KIB, block, bytes);
    return found;
}

static void check_reuse_behind(cu_stream busy, ebb_owner *owner, bool after_a_free_range)
{
    struct churner churner = {.stream = stream_a, .owner = owner};
    ebb_request request = *REQUEST(.bytes = 128 * KIB, .stream = stream_a, .owner = owner);

    churner.halvings = 8;
    warm_up(&churner);
    char *below = take_with(&request);
    char *block = take_with(&request);
    cr_assert_eq(block, below + request.bytes);
    assert_size(subheap_blocks(), ==, LIVE + 2);
    if (after_a_free_range)
        give(below, stream_a);
    /* All earlier frees pass, and the subheap stays open. */
    for (int round = 0; round < 2; round++) {
        rig_pass(20 * MILLISECOND);
        assert_ok(ebb_streams_poll(&pool->streams, (struct poll){.patient = true}));
    }
    struct gate gate = rig_block(busy);
    give(block, stream_a);
    cr_assert_not(goes_to_another_stream(block, 128 * KIB));
    rig_open(gate);
    cr_assert(goes_to_another_stream(block, 128 * KIB));
}

Test(subheaps, freed_memory_goes_to_another_stream_only_behind_its_own)
{
    check_reuse_behind(stream_a, NULL, false);
}

Test(subheaps, so_does_memory_that_merges_into_an_earlier_free_range)
{
    check_reuse_behind(stream_a, NULL, true);
}

Test(subheaps, what_was_freed_before_one_took_it_stays_behind_its_fence)
{
    char *block = take(MIB, stream_a);
    struct gate gate = rig_block(stream_a);

    lookup(block); /* takes it out of the cache */
    give(block, stream_a);
    while (!subheap_blocks())
        take(256, stream_a);
    cr_assert_not(goes_to_another_stream(block, MIB));
    rig_open(gate);
    cr_assert(goes_to_another_stream(block, MIB));
}

Test(subheaps, that_of_a_caching_owner_waits_for_every_stream)
{
    ebb_owner *owner = owner_named("cache");
    cu_stream reader = new_stream(CU_NON_BLOCKING_STREAM);

    assert_ok(ebb_owner_set_caching(owner));
    assert_ok(ebb_watch_stream(0, stream_a));
    assert_ok(ebb_watch_stream(0, reader));
    check_reuse_behind(reader, owner, false);
}

Test(subheaps, a_block_outlives_its_stream)
{
    struct churner churner = {.stream = new_stream(CU_NON_BLOCKING_STREAM),
                              .owner = owner_named("cache")};

    assert_ok(ebb_owner_set_caching(churner.owner));
    warm_up(&churner);
    drop_stream(churner.stream);
    assert_ok(ebb_pool_trim(pool));
    for (size_t slot = 0; slot < LIVE; slot++)
        assert_ok(ebb_free_deferred(pool, churner.blocks[slot]));
    assert_ok(ebb_pool_trim(pool));
    assert_size(stats().held_bytes, ==, 0);
}

Test(subheaps, their_idle_memory_serves_a_request_at_the_limit)
{
    struct churner churner = {.stream = stream_a, .halvings = 8};

    reopen(OPTIONS(.limit_bytes = 2 * CHUNK));
    warm_up(&churner);
    drop_all(&churner);
    churn(2 * CHUNK, stream_b);
}

Test(subheaps, their_idle_memory_goes_back_in_time)
{
    struct churner churner = {.stream = stream_a};

    warm_up(&churner);
    drop_all(&churner);
    for (int second = 0; second < 30; second++) {
        rig_pass(SECOND);
        assert_ok(ebb_pool_maintain(pool));
    }
    assert_size(stats().held_bytes, ==, 0);
}

/* Leaves so many MiB free among the addresses for small blocks. */
static void leave_free(char **blocks, size_t count)
{
    for (size_t i = 0; i < count; i++)
        blocks[i] = take(MIB, stream_a);
    for (size_t i = 0; i < count; i++)
        give(blocks[i], stream_a);
}

Test(subheaps, the_pool_does_not_grow_beside_a_roomy_one)
{
    struct churner churner = {.stream = stream_a};
    char *blocks[64];

    leave_free(blocks, COUNT_OF(blocks));
    warm_up(&churner);
    leave_free(blocks, 48);
    assert_size(subheap_blocks(), ==, LIVE);
    rig_sync(stream_a);
    size_t held = stats().held_bytes;
    take(32 * MIB, stream_b);
    assert_size(stats().held_bytes, ==, held);
}

Test(subheaps, a_miss_takes_their_idle_chunks_and_leaves_them_open)
{
    struct churner churner = {.stream = stream_a, .halvings = 8};
    char *blocks[96];

    leave_free(blocks, COUNT_OF(blocks));
    warm_up(&churner);
    for (size_t i = 0; i < COUNT_OF(blocks) - 2; i++)
        blocks[i] = take(MIB, stream_a);
    for (size_t i = 0; i < COUNT_OF(blocks) - 2; i++)
        if (i % 24 >= 12)
            give(blocks[i], stream_a);
    size_t held = stats().held_bytes;
    take(32 * MIB, stream_a);
    assert_size(stats().held_bytes, ==, held);
    assert_size(subheap_blocks(), ==, LIVE + 48);
    assert_ok(ebb_pool_check(pool));
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        if (i % 24 < 12)
            give(blocks[i], stream_a);
}

Test(subheaps, the_background_thread_closes_only_one_that_is_unused_or_slow)
{
    struct churner churner = {.stream = stream_a, .halvings = 8};

    warm_up(&churner);
    for (int look = 0; look < 3; look++) {
        replace(&churner, 1);
        assert_ok(ebb_pool_maintain(pool));
        assert_size(subheap_blocks(), ==, LIVE);
    }
    assert_ok(ebb_pool_maintain(pool));
    assert_size(subheap_blocks(), ==, 0);

    warm_up(&churner);
    assert_ok(ebb_pool_maintain(pool));
    replace(&churner, 10);
    rig_pass(MILLISECOND);
    assert_ok(ebb_pool_maintain(pool));
    assert_size(subheap_blocks(), ==, 0);
}

Test(subheaps, streams_that_take_turns_do_not_keep_one_each)
{
    for (int task = 0; task < 40; task++) {
        struct churner churner = {.stream = new_stream(CU_NON_BLOCKING_STREAM), .halvings = 4};

        warm_up(&churner);
        drop_all(&churner);
        rig_sync(churner.stream);
        drop_stream(churner.stream);
    }
    assert_size(stats().peak_held_bytes, <=, 6 * MIB);
}

/* A wait for that free would never end, if the kernel before it spins for stream B. */
Test(subheaps, a_late_free_does_not_hold_up_what_was_freed_earlier)
{
    struct churner churner = {.stream = stream_a, .halvings = 8};
    char *blocks[400];

    reopen(OPTIONS(.limit_bytes = 420 * MIB));
    assert_ok(ebb_stream_declare_long_lived(pool, stream_a));
    leave_free(blocks, COUNT_OF(blocks));
    warm_up(&churner);
    for (size_t i = 0; i < 390; i++)
        blocks[i] = take(MIB, stream_a);
    char *last = take(MIB, stream_a);
    for (size_t i = 330; i < 390; i++)
        give(blocks[i], stream_a);
    rig_sync(stream_a);
    take(2 * MIB, stream_b); /* a miss, which puts an event behind those frees */
    rig_sync(stream_a);
    assert_size(subheap_blocks(), ==, LIVE + 331);

    struct gate gate = rig_block(stream_a);
    give(last, stream_a);
    take(48 * MIB, stream_b);
    rig_open(gate);
    assert_size(stats().stream_waits + stats().host_waits, ==, 0);
}

Test(subheaps, a_chunk_stays_mapped_until_the_work_on_its_last_block_has_ended)
{
    struct churner churner = {.stream = stream_a, .halvings = 8};

    warm_up(&churner);
    char *block = take(128 * KIB, stream_a);
    drop_all(&churner);
    rig_sync(stream_a);
    assert_ok(ebb_streams_poll(&pool->streams, (struct poll){.patient = true}));
    struct gate gate = rig_block(stream_a);
    give(block, stream_a);
    for (int second = 0; second < 30; second++) {
        rig_pass(SECOND);
        assert_ok(ebb_pool_maintain(pool));
    }
    size_t held = stats().held_bytes;
    rig_open(gate);
    assert_size(held, >, 0);
}

Test(subheaps, an_owners_limit_holds_to_the_byte)
{
    struct churner churner = {.stream = stream_a, .owner = owner_named("limited")};
    void *block;

    assert_ok(ebb_owner_set_limit(churner.owner, 32 * MIB));
    warm_up(&churner);
    size_t room = 32 * MIB - churner.live_bytes;
    take_with(REQUEST(.bytes = room - 100, .stream = stream_b, .owner = churner.owner));
    ebb_request last = *REQUEST(.bytes = 101, .stream = stream_a, .owner = churner.owner);
    cr_assert_eq(ebb_alloc_with(pool, &last, &block), EBB_ERR_NO_MEMORY);
    last.bytes--;
    assert_ok(ebb_alloc_with(pool, &last, &block));
}

Test(subheaps, a_program_with_work_between_its_requests_gets_none)
{
    struct churner churner = {.stream = stream_a};

    for (size_t step = 0; step < WARM_STEPS; step++) {
        replace(&churner, 1);
        rig_pass(SUBHEAP_BELOW_NS + MICROSECOND);
        assert_size(subheap_blocks(), ==, 0);
    }
}

Test(subheaps, blocks_that_stay_make_them_rare)
{
    size_t in_subheaps = 0;

    for (size_t i = 0; i < 20 * SUBHEAP_MAX_BLOCKS; i++) {
        take(256, stream_a);
        assert_size(subheap_blocks(), <=, SUBHEAP_MAX_BLOCKS);
        in_subheaps += subheap_blocks() > 0;
    }
    assert_size(in_subheaps, >, 0);
    assert_size(in_subheaps, <, 8 * SUBHEAP_MAX_BLOCKS);
}

Test(subheaps, a_host_without_memory_loses_nothing)
{
    struct churner churner = {.stream = stream_a};
    size_t served = 0;

    warm_up(&churner);
    ebb_host_fail(1, true);
    for (void *block; ebb_alloc(pool, 256, stream_a, &block) == EBB_OK;)
        served++;
    cr_assert(ebb_host_disarm());
    assert_ok(ebb_pool_check(pool));
    assert_size(stats().live_bytes, ==, churner.live_bytes + served * 256);
}

static void *churn_on_thread(void *churner)
{
    replace(churner, 10 * WARM_STEPS);
    return NULL;
}

Test(subheaps, threads_get_a_need_that_is_no_more_than_their_peaks_together)
{
    struct churner churners[4] = {0};
    pthread_t threads[COUNT_OF(churners)];
    size_t live = 0;
    size_t peaks = 0;

    for (size_t i = 0; i < COUNT_OF(churners); i++) {
        churners[i] = (struct churner){.stream = new_stream(CU_NON_BLOCKING_STREAM), .random = i};
        assert_ok(ebb_stream_declare_long_lived(pool, churners[i].stream));
    }
    for (size_t i = 0; i < COUNT_OF(churners); i++)
        pthread_create(&threads[i], NULL, churn_on_thread, &churners[i]);
    for (size_t i = 0; i < COUNT_OF(churners); i++)
        pthread_join(threads[i], NULL);
    for (const struct churner *each = churners; each < churners + COUNT_OF(churners); each++) {
        assert_size(stats().need_bytes, >=, each->need_bytes);
        live += each->live_bytes;
        peaks += each->need_bytes;
    }
    assert_size(stats().live_bytes, ==, live);
    assert_size(stats().need_bytes, <=, peaks);
}
