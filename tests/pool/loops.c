/* Programs that repeat themselves, whose moves become aliases. */
#include "fixture.h"

enum { LAYERS = 8, LOGITS_BYTES = LAYERS * 3 * CHUNK - 100 };

/* Leaves holes between its activations, and then needs a block as large as all of them. */
static void run_step(uint32_t step, size_t logits_bytes, cu_stream reader)
{
    char *kept[LAYERS];
    char *scratch[LAYERS];

    for (uint32_t i = 0; i < LAYERS; i++) {
        scratch[i] = take_filled(3 * CHUNK, stream_a, step + i);
        kept[i] = take_filled(4 * CHUNK, stream_a, ~(step + i));
    }
    for (uint32_t i = 0; i < LAYERS; i++)
        give_checked(scratch[i], stream_a, step + i);
    char *logits = take_filled(logits_bytes, stream_a, 1000 + step);
    rig_order(stream_a, reader);
    rig_delay(reader, 10 * MILLISECOND);
    give_checked(logits, reader, 1000 + step);
    for (uint32_t i = 0; i < LAYERS; i++)
        give_checked(kept[i], stream_a, ~(step + i));
    assert_ok(ebb_pool_maintain(pool));
    assert_ok(ebb_pool_check(pool));
}

POOL_SUITE(loops);
EMULATED_SUITE(emulated_loops);

Test(loops, one_that_has_to_move_chunks_stops_calling_the_driver)
{
    for (uint32_t step = 0; step < 10; step++)
        run_step(step, LOGITS_BYTES, stream_a);
    ebb_stats warm = stats();
    for (uint32_t step = 10; step < 30; step++)
        run_step(step, LOGITS_BYTES, stream_a);
    assert_size(warm.moved_chunks, >, 0);
    assert_size(stats().map_calls, ==, warm.map_calls);
    assert_size(stats().peak_held_bytes, ==, LAYERS * 7 * CHUNK);
    trim_down_to(0);
}

Test(loops, blocks_that_take_turns_with_the_same_chunks_stop_calling_the_driver)
{
    static const size_t sizes[] = {LOGITS_BYTES, LOGITS_BYTES - 5 * CHUNK, LOGITS_BYTES / 2};
    uint64_t warm_maps = 0;

    for (uint32_t step = 0; step < 60; step++) {
        run_step(step, sizes[step % COUNT_OF(sizes)], stream_a);
        if (step == 29)
            warm_maps = stats().map_calls;
    }
    assert_size(stats().map_calls, ==, warm_maps);
    assert_size(stats().peak_held_bytes, ==, LAYERS * 7 * CHUNK);
    trim_down_to(0);
}

Test(loops, small_and_large_blocks_in_turn_stop_calling_the_driver)
{
    uint64_t warm_maps = 0;

    for (int round = 0; round < 20; round++) {
        churn(2 * CHUNK, stream_a);
        churn(1000, stream_a);
        if (round == 2)
            warm_maps = stats().map_calls;
    }
    assert_size(stats().map_calls, ==, warm_maps);
}

Test(loops, chunks_that_a_step_has_had_wait_for_another_stream_that_reads_them)
{
    for (uint32_t step = 0; step < 40; step++)
        run_step(step, LOGITS_BYTES, step % 7 == 6 ? stream_b : stream_a);
    trim_down_to(0);
}

Test(emulated_loops, an_alias_is_taken_again_with_no_call_but_the_capture_query)
{
    char *kept[LAYERS];
    char *scratch[LAYERS];
    uint64_t warm_calls = 0;

    assert_ok(ebb_stream_declare_long_lived(pool, stream_a));
    for (int step = 0; step < 30; step++) {
        if (step == 10)
            warm_calls = calls_but_capture_queries();
        for (size_t i = 0; i < LAYERS; i++) {
            scratch[i] = take(3 * CHUNK, stream_a);
            kept[i] = take(4 * CHUNK, stream_a);
        }
        for (size_t i = 0; i < LAYERS; i++)
            give(scratch[i], stream_a);
        give(take(LOGITS_BYTES, stream_a), stream_a);
        for (size_t i = 0; i < LAYERS; i++)
            give(kept[i], stream_a);
        for (int sweep = 0; step < 9 && sweep < 2; sweep++) {
            rig_pass(10 * LAG);
            assert_ok(ebb_pool_maintain(pool));
        }
    }
    assert_size(calls_but_capture_queries(), ==, warm_calls);
    assert_size(stats().peak_held_bytes, ==, LAYERS * 7 * CHUNK);
}

Test(emulated_loops, one_that_has_ended_leaves_no_mapping_behind)
{
    for (uint32_t step = 0; step < 10; step++)
        run_step(step, LOGITS_BYTES, stream_a);
    for (int second = 0; second < 10; second++) {
        rig_pass(SECOND);
        assert_ok(ebb_pool_maintain(pool));
    }
    assert_size(stats().held_bytes, ==, 0);
    assert_size(stats().unmap_calls, ==, stats().map_calls);
}

enum { SLOTS = 10, ACTIONS = 60, STEPS = 24 };

struct slot {
    char *block;
    cu_stream stream;
    uint32_t value;
};

static void vacate(struct slot *slot)
{
    if (slot->block)
        give_checked(slot->block, slot->stream, slot->value);
    slot->block = NULL;
}

/* What no step repeats: each of these can end an alias while others on its chunks go on. */
static void disturb(uint64_t *chance, const struct slot *slot)
{
    switch (random_below(chance, 400)) {
    case 0:
        assert_ok(ebb_pool_trim(pool));
        break;
    case 1:
        rig_pass(1100 * MILLISECOND);
        break;
    case 2:
        churn(random_size(chance, CHUNK, 40 * CHUNK), stream_b);
        break;
    case 3:
    case 4:
        rig_order(slot->stream, stream_b);
        assert_ok(ebb_use_on(pool, slot->block, stream_b));
        rig_delay(stream_b, 20 * MILLISECOND);
        rig_expect(stream_b, slot->block, 4, slot->value);
        break;
    default:
        break;
    }
}

/* The same script gives the same step. Returns the chunks that it mapped. */
static uint64_t run_script(uint64_t script, uint64_t *chance)
{
    struct slot slots[SLOTS] = {0};
    uint64_t maps = stats().map_calls;

    for (int action = 0; action < ACTIONS; action++) {
        struct slot *slot = &slots[random_below(&script, SLOTS)];

        if (slot->block) {
            vacate(slot);
            continue;
        }
        slot->stream = random_below(&script, 8) ? stream_a : stream_b;
        slot->value = (uint32_t)random_next(chance);
        slot->block =
            take_filled(random_size(&script, 2 * CHUNK, 60 * CHUNK), slot->stream, slot->value);
        disturb(chance, slot);
        if (random_below(&script, 4) == 0)
            rig_pass(3 * LAG);
    }
    for (struct slot *slot = slots; slot < slots + SLOTS; slot++)
        vacate(slot);
    assert_ok(ebb_pool_maintain(pool));
    assert_ok(ebb_pool_check(pool));
    return stats().map_calls - maps;
}

Test(emulated_loops, random_ones_survive_being_disturbed)
{
    unsigned settled = 0;
    unsigned all_free_steps = 0;

    for (uint64_t script = 1; script <= 60; script++) {
        uint64_t chance = ~script;
        unsigned free_steps = 0;

        reopen(NULL);
        for (int step = 0; step < STEPS; step++)
            free_steps += run_script(script, &chance) == 0;
        settled += free_steps > 0;
        all_free_steps += free_steps;
        trim_down_to(0);
    }
    /* One script in twenty maps chunks at every step. Without aliases these are 46 and 421. */
    assert_size(settled, >=, 57);
    assert_size(all_free_steps, >=, 544);
}
