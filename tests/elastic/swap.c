/* One tag's sleep beside another's wake. */
#include "tools.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

CONTENTS_SUITE(swap);

Test(swap, two_tags_that_do_not_fit_together_take_turns)
{
    reopen(OPTIONS(.limit_bytes = 4 * CHUNK));
    assert_ok(ebb_owner_set_limit(owner_named("default"), 4 * CHUNK));
    char *first = take_tagged("first", 3 * CHUNK, 0);
    paint(stream_a, first, 3 * CHUNK, 100);
    assert_ok(ebb_sleep(pool, "first", 0));
    char *second = take_tagged("second", 4 * CHUNK, 0);
    paint(stream_a, second, 4 * CHUNK, 200);

    assert_ok(ebb_swap(pool, "second", 0, "first", EBB_WAKE_KEEP_HOST));
    assert_ok(ebb_swap(pool, "second", 0, "first", EBB_WAKE_KEEP_HOST));
    expect_state("first", false, 3 * CHUNK);
    expect_state("second", true, 4 * CHUNK);
    assert_size(stats().held_bytes, ==, 3 * CHUNK);
    assert_size(tag_info("first").host_bytes, ==, 3 * CHUNK);
    expect_painted(stream_b, first, 3 * CHUNK, 100);

    assert_ok(ebb_swap(pool, "first", EBB_SLEEP_DISCARD, "second", 0));
    assert_size(tag_info("second").host_bytes, ==, 0);
    expect_painted(stream_b, second, 4 * CHUNK, 200);
}

static size_t unmapped_at_first_map;

static void note_order(void *unmapped, const ebb_event *event)
{
    if (event->kind == EBB_EVENT_UNMAP)
        *(size_t *)unmapped += event->bytes;
    else if (!unmapped_at_first_map)
        unmapped_at_first_map = *(size_t *)unmapped;
}

Test(swap, the_wake_begins_with_the_first_chunks_that_the_sleep_gives_up)
{
    static size_t unmapped;

    restart(EMULATOR(), NULL);
    char *first = take_tagged("first", GIB, 1);
    assert_ok(ebb_sleep(pool, "first", 0));
    take_tagged("second", GIB, 2);
    assert_ok(ebb_pool_add_observer(pool, EBB_EVENT_MAP | EBB_EVENT_UNMAP, note_order, &unmapped));
    uint64_t creates = stats().create_calls;
    assert_ok(ebb_swap(pool, "second", 0, "first", 0));
    assert_size(stats().create_calls, ==, creates);
    assert_size(unmapped_at_first_map, ==, 128 * MIB);
    assert_size(stats().peak_held_bytes, ==, GIB);
    give_checked(first, stream_a, 1);
}

Test(swap, chunks_of_another_size_are_released_before_new_ones_are_made)
{
    reopen(OPTIONS(.limit_bytes = 2 * CHUNK));
    assert_ok(ebb_set_tag(pool, "whole"));
    char *whole =
        take_with(REQUEST(.bytes = 2 * CHUNK, .stream = stream_a, .flags = EBB_ALLOC_CONTIGUOUS));
    rig_fill(stream_a, whole, 2 * CHUNK, 1);
    assert_ok(ebb_sleep(pool, "whole", 0));
    take_tagged("chunks", 2 * CHUNK, 2);

    assert_ok(ebb_swap(pool, "chunks", 0, "whole", 0));
    give_checked(whole, stream_a, 1);
}

Test(swap, one_that_is_refused_changes_nothing)
{
    reopen(OPTIONS(.limit_bytes = 4 * CHUNK));
    take_tagged("large", 4 * CHUNK, 1);
    assert_ok(ebb_sleep(pool, "large", EBB_SLEEP_DISCARD));
    char *small = take_tagged("small", CHUNK, 2);
    take(CHUNK, stream_a);

    assert_fails(
        ebb_swap(pool, "small", EBB_SLEEP_DISCARD, "large", 0), EBB_ERR_NO_MEMORY,
        "\"small\" for \"large\": it needs 32.00 MiB on device 0, and there is room for 24");
    assert_fails(ebb_swap(pool, "small", 0, "small", 0), EBB_ERR_INVALID, "for itself");
    assert_fails(ebb_swap(pool, "small", 0, "typo", 0), EBB_ERR_INVALID, "has the tag \"typo\"");
    assert_fails(ebb_swap(pool, "small", 0, NULL, 0), EBB_ERR_INVALID, "`to_wake` is null");
    assert_fails(ebb_swap(pool, "small", 0, "large", 2), EBB_ERR_INVALID, "unknown wake flags");
    expect_state("large", true, 4 * CHUNK);
    expect_state("small", false, CHUNK);
    give_checked(small, stream_a, 2);
}

struct sleepers {
    size_t now;
    size_t fewest;
};

static void count_sleepers(void *context, const ebb_event *event)
{
    struct sleepers *sleepers = context;

    if (event->kind == EBB_EVENT_SLEEP)
        sleepers->now++;
    else if (--sleepers->now < sleepers->fewest)
        sleepers->fewest = sleepers->now;
}

Test(swap, one_that_is_undone_never_counts_both_as_awake)
{
    static struct sleepers sleepers = {1, 1};

    restart(EMULATOR(), NULL);
    take_tagged("first", CHUNK, 1);
    assert_ok(ebb_sleep(pool, "first", 0));
    take_tagged("second", CHUNK, 2);
    assert_ok(
        ebb_pool_add_observer(pool, EBB_EVENT_SLEEP | EBB_EVENT_WAKE, count_sleepers, &sleepers));
    ebb_emulator_fail("cuMemMap", 1, CU_ERR_UNKNOWN, false);
    assert_fails(ebb_swap(pool, "second", 0, "first", 0), EBB_ERR_DRIVER, "cuMemMap");
    expect_state("second", false, CHUNK);
    assert_size(sleepers.fewest, ==, 1);
}

/* ---- The waking tag hands its host memory on ---- */

static char *take_painted(const char *tag, size_t bytes, uint64_t flags, uint32_t seed)
{
    assert_ok(ebb_set_tag(pool, tag));
    char *block = take_with(REQUEST(.bytes = bytes, .stream = stream_a, .flags = flags));
    assert_ok(ebb_set_tag(pool, NULL));
    paint(stream_a, block, bytes, seed);
    return block;
}

Test(swap, two_tags_that_take_turns_pin_little_anew)
{
    const char *names[] = {"first", "second"};
    const size_t sizes[] = {3 * GIB, 3 * GIB - 200 * MIB};
    char *blocks[2];

    restart(EMULATOR(.host_capacity_bytes = 6 * GIB + 256 * MIB), OPTIONS(.limit_bytes = 3 * GIB));
    size_t pinned = ebb_emulator_census().host_allocations;
    blocks[0] = take_painted(names[0], sizes[0], 0, 0);
    assert_ok(ebb_sleep(pool, names[0], 0));
    blocks[1] = take_painted(names[1], sizes[1], 0, 10000);
    for (uint32_t turn = 0; turn < 8; turn++) {
        uint32_t in = turn % 2;
        uint64_t pins = ebb_emulator_calls("cuMemHostRegister");

        assert_ok(ebb_swap(pool, names[!in], 0, names[in], 0));
        assert_size(ebb_emulator_calls("cuMemHostRegister") - pins, <=, 4);
        assert_size(tag_info(names[in]).host_bytes, ==, 0);
        assert_size(tag_info(names[!in]).host_bytes, <, sizes[!in] + 256 * MIB);
        expect_painted(stream_b, blocks[in], sizes[in], 10000 * in);
    }
    assert_ok(ebb_swap(pool, "second", EBB_SLEEP_DISCARD, "first", 0));
    assert_size(ebb_emulator_census().host_allocations, ==, pinned);
}

/* It would fit by handing host memory on, but could then not be undone. */
Test(swap, a_host_that_is_short_refuses_it_before_anything_moves)
{
    restart(EMULATOR(.host_capacity_bytes = 3 * GIB + 512 * MIB), NULL);
    char *first = take_painted("first", 2 * GIB, 0, 0);
    assert_ok(ebb_sleep(pool, "first", 0));
    char *second = take_painted("second", 2 * GIB, 0, 10000);
    uint64_t unmaps = stats().unmap_calls;

    assert_fails(ebb_swap(pool, "second", 0, "first", 0), EBB_ERR_HOST_MEMORY, "could pin only");
    assert_size(stats().unmap_calls, ==, unmaps);
    assert_ok(ebb_wake(pool, "first", 0));
    expect_painted(stream_b, first, 2 * GIB, 0);
    expect_painted(stream_b, second, 2 * GIB, 10000);
}

Test(swap, host_memory_that_is_kept_or_viewed_is_not_handed_on)
{
    ebb_host_view *view;
    void *data;

    restart(EMULATOR(), NULL);
    char *first = take_painted("first", 2 * GIB, 0, 0);
    assert_ok(ebb_sleep(pool, "first", 0));
    take_painted("second", 2 * GIB, 0, 10000);
    assert_ok(ebb_swap(pool, "second", 0, "first", EBB_WAKE_KEEP_HOST));
    assert_size(tag_info("first").host_bytes, ==, 2 * GIB);
    assert_ok(ebb_wake(pool, "second", 0));

    assert_ok(ebb_sleep(pool, "first", 0));
    assert_ok(ebb_host_view_open(pool, (ebb_span){first, 4}, &data, &view));
    take_painted("second", 2 * GIB, 0, 20000);
    uint64_t pins = ebb_emulator_calls("cuMemHostRegister");
    assert_ok(ebb_swap(pool, "second", 0, "first", 0));
    assert_size(ebb_emulator_calls("cuMemHostRegister") - pins, ==, 4 * GIB / (256 * MIB));
    ebb_host_view_close(view);
}

static size_t private_resident_bytes(void)
{
    FILE *file = fopen("/proc/self/status", "r");
    char line[256];
    size_t bytes = 0;

    cr_assert_not_null(file);
    while (fgets(line, sizeof line, file))
        if (strncmp(line, "RssAnon:", strlen("RssAnon:")) == 0)
            bytes = strtoul(line + strlen("RssAnon:"), NULL, 10) * KIB;
    (void)fclose(file);
    return bytes;
}

Test(swap, a_view_shows_what_was_saved_in_the_other_tags_host_memory)
{
    const size_t bytes = 896 * MIB;
    size_t resident = private_resident_bytes();
    ebb_host_view *view;
    void *data;

    char *first = take_painted("first", 512 * MIB, 0, 0);
    assert_ok(ebb_sleep(pool, "first", 0));
    char *second = take_painted("second", bytes, 0, 10000);
    assert_ok(ebb_swap(pool, "second", 0, "first", 0));
    assert_size(tag_info("second").host_bytes, ==, GIB); /* its last slab was the first's */
    /* Whose other slab has gone back, though they shared a mapping. */
    assert_size(private_resident_bytes(), <, resident + GIB + 128 * MIB);
    expect_painted(stream_b, first, 512 * MIB, 0);

    assert_ok(ebb_host_view_open(pool, (ebb_span){second, bytes}, &data, &view));
    for (size_t at = 0; at < bytes; at += MIB)
        assert_size(((const uint32_t *)data)[at / sizeof(uint32_t)], ==, 10000 + at / MIB);
    ebb_host_view_close(view);
}
