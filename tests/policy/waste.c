#include "pool/policy/waste.h"
#include "support/expect.h"

#define CHUNK (8 * MIB)

Test(waste, growth_with_over_a_128th_of_live_idle_is_fragmentation)
{
    cr_assert_not(waste_at_growth(129 * MIB, 128 * MIB, true, true).fragmented);
    cr_assert(waste_at_growth(129 * MIB + 1, 128 * MIB, true, false).fragmented);
    cr_assert_not(waste_at_growth(GIB, 128 * MIB, false, false).fragmented);
}

Test(waste, growth_beside_the_chunks_of_other_streams_is_a_contest)
{
    cr_assert(waste_at_growth(GIB, GIB, false, true).contested);
    cr_assert_not(waste_at_growth(2 * GIB, GIB, true, false).contested);
}

Test(waste, only_short_islands_among_many_gaps_are_avoided)
{
    struct waste fragmented = {.fragmented = true};

    cr_assert(waste_avoids_island(fragmented, 9, 32 * CHUNK - 1, CHUNK, CHUNK));
    cr_assert_not(waste_avoids_island(fragmented, 9, 32 * CHUNK, CHUNK, CHUNK));
    cr_assert_not(waste_avoids_island(fragmented, 8, CHUNK, CHUNK, CHUNK));
    cr_assert_not(waste_avoids_island((struct waste){.contested = true}, 9, CHUNK, CHUNK, CHUNK));
}

Test(waste, a_block_smaller_than_a_chunk_avoids_no_island)
{
    cr_assert_not(
        waste_avoids_island((struct waste){.fragmented = true}, 9, CHUNK, CHUNK - 1, CHUNK));
}
