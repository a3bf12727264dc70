#include "base/bitmap.h"

#include "base/host.h"
#include "base/size.h"

bool ebb_bitmap_init(struct bitmap *map, size_t bits)
{
    size_t offsets[BITMAP_MAX_LEVELS];
    size_t words = 0;

    *map = (struct bitmap){0};
    do {
        bits = (bits + 63) / 64;
        offsets[map->level_count++] = words;
        words += bits;
    } while (bits > 1);
    map->mapped_bytes = words * sizeof(uint64_t);
    uint64_t *memory = ebb_host_map(map->mapped_bytes);
    for (unsigned level = 0; memory && level < map->level_count; level++)
        map->levels[level] = memory + offsets[level];
    return memory != NULL;
}

void ebb_bitmap_destroy(struct bitmap *map)
{
    ebb_host_unmap(map->levels[0], map->mapped_bytes);
}

bool ebb_bitmap_floor(const struct bitmap *map, size_t bit, size_t *out)
{
    unsigned level = 0;
    uint64_t word;

    while (!(word = map->levels[level][bit / 64] & UINT64_MAX >> (63 - bit % 64))) {
        if (bit < 64)
            return false;
        bit = bit / 64 - 1;
        level++;
    }
    bit = round_down(bit, 64) + floor_log2(word);
    while (level-- > 0)
        bit = bit * 64 + floor_log2(map->levels[level][bit]);
    *out = bit;
    return true;
}
