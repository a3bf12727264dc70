/* A sparse set of integers that finds a predecessor in log64 steps. */
#ifndef EBB_BASE_BITMAP_H
#define EBB_BASE_BITMAP_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { BITMAP_MAX_LEVELS = 8 };

/* A bit of one level says that the word below it is not zero. */
struct bitmap {
    uint64_t *levels[BITMAP_MAX_LEVELS];
    unsigned level_count;
    size_t mapped_bytes;
};

bool ebb_bitmap_init(struct bitmap *map, size_t bits);
void ebb_bitmap_destroy(struct bitmap *map);

/* The greatest member that is not above `bit`. */
bool ebb_bitmap_floor(const struct bitmap *map, size_t bit, size_t *out);

static inline void bitmap_set(struct bitmap *map, size_t bit)
{
    for (unsigned level = 0; level < map->level_count; level++, bit /= 64) {
        uint64_t before = map->levels[level][bit / 64];
        map->levels[level][bit / 64] = before | (uint64_t)1 << bit % 64;
        if (before)
            return;
    }
}

static inline void bitmap_clear(struct bitmap *map, size_t bit)
{
    for (unsigned level = 0; level < map->level_count; level++, bit /= 64) {
        map->levels[level][bit / 64] &= ~((uint64_t)1 << bit % 64);
        if (map->levels[level][bit / 64])
            return;
    }
}

#endif
