/* Spilling to the host: the device always comes first, and the figures tell the two apart. */
#include "tools.h"

#define LIMIT (4 * CHUNK)

CONTENTS_SUITE(spill);

static void allow_spill(void)
{
    reopen(OPTIONS(.limit_bytes = LIMIT, .spill_bytes = 4 * CHUNK));
}

Test(spill, it_is_off_by_default)
{
    void *ptr;

    reopen(OPTIONS(.limit_bytes = LIMIT));
    assert_fails(ebb_alloc(pool, LIMIT + 1, stream_a, &ptr), EBB_ERR_NO_MEMORY, "out of memory");
    assert_size(stats().peak_host_bytes, ==, 0);
}

Test(spill, only_the_part_that_does_not_fit_goes_to_the_host)
{
    void *ptr;

    allow_spill();
    char *block = take(LIMIT + 2 * CHUNK, stream_a);
    paint(stream_a, block, LIMIT + 2 * CHUNK, 10);
    assert_size(stats().held_bytes, ==, LIMIT);
    assert_size(stats().host_bytes, ==, 2 * CHUNK);
    assert_fails(ebb_alloc(pool, 3 * CHUNK, stream_a, &ptr), EBB_ERR_NO_MEMORY,
                 "16.00 MiB is spilled to the host, of 32.00 MiB allowed");
    expect_painted(stream_a, block, LIMIT + 2 * CHUNK, 10);
    give(block, stream_a);
    trim_down_to(0);
    assert_size(stats().host_bytes, ==, 0);
}

static size_t host_bytes_in_use(void)
{
    assert_ok(ebb_pool_trim(pool));
    return stats().host_bytes;
}

Test(spill, idle_host_chunks_are_not_reused_while_the_device_has_room)
{
    static const size_t sizes[] = {512, 2 * CHUNK};

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        allow_spill();
        char *filler = take(LIMIT, stream_a);
        churn(sizes[i], stream_a);
        cr_assert(stats().host_bytes);
        give(filler, stream_a);
        take(sizes[i], stream_a);
        assert_size(host_bytes_in_use(), ==, 0);
    }
}

Test(spill, a_block_that_spills_again_uses_all_the_device_memory_first)
{
    allow_spill();
    char *first = take(2 * CHUNK, stream_a);
    take(2 * CHUNK, stream_a);
    churn(3 * CHUNK, stream_a);
    give(first, stream_a);
    take(3 * CHUNK, stream_a);
    assert_size(host_bytes_in_use(), ==, CHUNK);
}

Test(spill, device_memory_that_another_stream_is_freeing_comes_first)
{
    allow_spill();
    char *filler = take_filled(LIMIT, stream_b, 1);
    rig_delay(stream_b, 50 * MILLISECOND);
    give_checked(filler, stream_b, 1);
    churn(2 * CHUNK, stream_a);
    assert_size(stats().peak_host_bytes, ==, 0);
}

Test(spill, a_sleep_takes_only_the_device_part_of_a_spilled_block)
{
    allow_spill();
    char *block = take_tagged("w", LIMIT + CHUNK, 0);

    paint(stream_a, block, LIMIT + CHUNK, 10);
    assert_ok(ebb_sleep(pool, "w", 0));
    assert_size(stats().held_bytes, ==, 0);
    assert_size(stats().asleep_bytes, ==, LIMIT);
    assert_size(stats().host_bytes, ==, CHUNK);
    assert_ok(ebb_wake(pool, "w", 0));
    expect_painted(stream_a, block, LIMIT + CHUNK, 10);
}
