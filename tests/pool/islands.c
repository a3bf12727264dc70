/* Defragmentation: what a block does that fits a short free range between two gaps. */
#include "fixture.h"

enum { ISLANDS = 12 };

static char *islands[ISLANDS];
static char *tail; /* a larger free range, behind a live block */

EMULATED_SUITE(islands);

/* The pool grows beside idle parts of chunks, and moves the chunks on both sides of each island. */
static void fragment(void)
{
    char *scratch[ISLANDS][3];

    assert_ok(ebb_stream_declare_long_lived(pool, stream_a));
    for (size_t i = 0; i < ISLANDS; i++) {
        take(CHUNK - 2 * MIB, stream_a);
        scratch[i][0] = take(2 * MIB, stream_a);
        scratch[i][1] = take(CHUNK, stream_a);
        islands[i] = take(2 * CHUNK, stream_a);
        scratch[i][2] = take(CHUNK, stream_a);
    }
    take(CHUNK, stream_a);
    for (size_t i = 0; i < ISLANDS; i++)
        for (size_t part = 0; part < COUNT_OF(scratch[i]); part++)
            give(scratch[i][part], stream_a);
    take(CHUNK * 3 * ISLANDS, stream_a);
    tail = take(3 * CHUNK, stream_a);
    for (int sweep = 0; sweep < 2; sweep++) {
        rig_pass(10 * LAG);
        assert_ok(ebb_pool_maintain(pool));
    }
    for (size_t i = 0; i < ISLANDS; i++)
        give(islands[i], stream_a);
}

static bool is_on_an_island(const char *block)
{
    for (size_t i = 0; i < ISLANDS; i++)
        if (overlap(block, 1, islands[i], 2 * CHUNK))
            return true;
    return false;
}

Test(islands, a_block_goes_beside_another_with_no_driver_call_where_that_is_backed)
{
    fragment();
    give(tail, stream_a);
    uint64_t calls = calls_but_capture_queries();
    cr_assert_eq(take(CHUNK + CHUNK / 2, stream_a), tail);
    cr_assert_eq(calls_but_capture_queries(), calls);
}

Test(islands, elsewhere_their_chunks_move_to_it_and_nobody_asks_what_the_card_has_left)
{
    fragment();
    ebb_stats before = stats();
    uint64_t asked = ebb_emulator_calls("cuMemGetInfo_v2");
    cr_assert_not(is_on_an_island(take(CHUNK, stream_a)));
    assert_size(stats().moved_chunks, ==, before.moved_chunks + 1);
    assert_size(stats().held_bytes, ==, before.held_bytes);
    assert_size(asked, >, 0);
    assert_size(ebb_emulator_calls("cuMemGetInfo_v2"), ==, asked);
}

Test(islands, a_block_smaller_than_a_chunk_stays_on_one)
{
    fragment();
    give(tail, stream_a);
    uint64_t calls = calls_but_capture_queries();
    cr_assert(is_on_an_island(take(CHUNK - 256, stream_a)));
    cr_assert_eq(calls_but_capture_queries(), calls);
}
