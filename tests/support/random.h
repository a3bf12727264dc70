/* Seeded random numbers that are the same everywhere. */
#ifndef EBB_TESTS_RANDOM_H
#define EBB_TESTS_RANDOM_H

#include "base/size.h"

/* SplitMix64. */
static inline uint64_t random_next(uint64_t *state)
{
    uint64_t bits = *state += 0x9e3779b97f4a7c15;

    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
}

static inline size_t random_below(uint64_t *state, size_t bound)
{
    return random_next(state) % bound;
}

/* From `least` to `most`, with every power of two about as likely. */
static inline size_t random_size(uint64_t *state, size_t least, size_t most)
{
    size_t low = least << random_below(state, max_size(floor_log2(most / least), 1));

    return min_size(low + random_below(state, low + 1), most);
}

#endif
