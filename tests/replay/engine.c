#include "base/clock.h"
#include "base/host.h"
#include "emulator/emulator.h"
#include "replay/survey.h"
#include "support/rig.h"
#include "text_source.h"

#include <criterion/criterion.h>

#include <stdlib.h>

static struct traced_block play(struct replay *replay, struct trace_event event)
{
    struct traced_block block;

    cr_assert_eq(ebb_replay_step(replay, &event, &block), EBB_OK, "%s", ebb_last_error());
    return block;
}

static struct trace_event allocation(uint64_t pointer, size_t bytes)
{
    return (struct trace_event){
        .action = TRACE_ALLOCATE, .pointer = pointer, .bytes = bytes, .line = pointer};
}

static ebb_status finish(struct replay *replay)
{
    ebb_status status = ebb_replay_end_loop(replay);

    return status == EBB_OK ? ebb_replay_finish(replay) : status;
}

static void open_verifying(struct replay *replay)
{
    struct replay_options options = {.on_gpu = rig_wants_gpu(), .verify = true};

    cr_assert_eq(ebb_replay_open(replay, &options), EBB_OK, "%s", ebb_last_error());
}

Test(verify, finds_one_wrong_word_anywhere)
{
    static const size_t cases[][2] = {
        {1, 0}, {7, 6}, {4096, 1234}, {90 * MIB, 0}, {90 * MIB, 77777777}, {90 * MIB, 90 * MIB - 1},
    };

    for (size_t i = 0; i < 2 * COUNT_OF(cases); i++) {
        bool damaged = i % 2;
        struct replay replay;

        open_verifying(&replay);
        struct traced_block block = play(&replay, allocation(7, cases[i / 2][0]));
        cu_ptr word = (uintptr_t)block.memory + round_down(cases[i / 2][1], 4);
        if (damaged)
            cr_assert_eq(replay.driver->fill32(word, 0, 1, NULL), CU_OK);
        cr_assert_eq(finish(&replay), damaged ? EBB_ERR_CORRUPT : EBB_OK, "case %zu: %s", i,
                     ebb_last_error());
        cr_assert(!damaged || strstr(ebb_last_error(), "corruption"), "%s", ebb_last_error());
        ebb_replay_close(&replay);
    }
}

Test(verify, finds_a_block_inside_another)
{
    struct replay replay;

    open_verifying(&replay);
    struct traced_block inner = play(&replay, allocation(7, MIB));
    inner.memory = (char *)inner.memory + 1024;
    inner.bytes = 256;
    inner.serial++;
    cr_assert_eq(ebb_verifier_fill(&replay.lanes[0]->verifier, &inner), EBB_OK);
    cr_assert_eq(finish(&replay), EBB_ERR_CORRUPT);
    ebb_replay_close(&replay);
}

Test(verify, orders_two_streams_and_never_waits_for_the_gpu)
{
    struct replay replay;

    cr_assert_eq(ebb_replay_open(&replay, &(struct replay_options){.verify = true}), EBB_OK);
    uint64_t start_ns = replay.driver->now_ns();
    for (uint64_t i = 1; i <= 100; i++) {
        struct trace_event event = allocation(i, i * 100 * KIB);
        event.stream = i % 3;
        event.any_stream = i % 10 == 0;
        play(&replay, event);
        event.action = TRACE_FREE;
        event.stream = i % 2;
        play(&replay, event);
    }
    cr_assert_eq(replay.driver->now_ns(), start_ns);
    cr_assert_eq(finish(&replay), EBB_OK, "%s", ebb_last_error());
    cr_assert_eq(replay.lanes[0]->result.verified_bytes, KIB * 100 * 5050);
    ebb_replay_close(&replay);
}

Test(replay, a_pause_in_the_trace_releases_idle_memory)
{
    struct trace_event event = allocation(1, GIB);
    ebb_stats stats = {.struct_size = sizeof stats};
    struct replay replay;

    cr_assert_eq(ebb_replay_open(&replay, &(struct replay_options){0}), EBB_OK);
    play(&replay, event);
    event.action = TRACE_FREE;
    play(&replay, event);
    play(&replay, (struct trace_event){.action = TRACE_FAILURE, .time_ns = SECOND * 100000000});
    cr_assert_eq(ebb_pool_stats(replay.lanes[0]->pool, &stats), EBB_OK);
    cr_assert(stats.peak_held_bytes == GIB && stats.held_bytes == 0);
    ebb_replay_close(&replay);
}

Test(blocks, agree_with_an_array_under_churn)
{
    enum { POINTERS = 3000 };
    static bool live[POINTERS];
    struct block_table table = {0};
    unsigned seed = 1;

    for (int round = 0; round < 100000; round++) {
        size_t index = (size_t)rand_r(&seed) % POINTERS;
        struct traced_block wanted = {.pointer = (index + 1) << 21, .bytes = index};
        struct traced_block *found = ebb_blocks_find(&table, wanted.pointer);

        if (live[index] ? !found || found->bytes != index : found != NULL)
            cr_assert_fail("round %d", round);
        if (found)
            ebb_blocks_remove(&table, found);
        else if (ebb_blocks_reserve(&table) == EBB_OK)
            ebb_blocks_add(&table, &wanted);
        live[index] = !live[index];
    }
    free(table.slots);
}

Test(survey, running_out_of_host_memory_anywhere_leaks_nothing)
{
    static const char text[] = OUR_HEADER "1,0,allocate,0x10,9000000,0x5,1,a,0,0,stream,1\n"
                                          "1,1,allocate,0x10,100,0x0,0,b,0,0,stream,1\n"
                                          "1,2,free,0x10,9000000,0x0,1,a,0,0,stream,1\n";

    for (unsigned nth = 1;; nth++) {
        struct text_source source = {text, strlen(text), 0};
        struct survey survey;

        ebb_host_fail(nth, false);
        ebb_status status =
            ebb_survey_run(&survey, source_of(&source), &(struct replay_options){0});
        bool injected = ebb_host_disarm();
        ebb_survey_close(&survey);

        cr_assert(status == EBB_OK || status == EBB_ERR_HOST_MEMORY, "%s", ebb_last_error());
        struct emulator_census left = ebb_emulator_census();
        cr_assert_eq(left.handles + left.reservations + left.streams + left.events, 0, "%u", nth);
        if (!injected) {
            cr_assert(status == EBB_OK && nth > 5);
            break;
        }
    }
}
