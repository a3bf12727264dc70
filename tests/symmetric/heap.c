#include "symmetric/crew.h"

static uint32_t next_random(uint32_t *state)
{
    *state = *state * 1664525 + 1013904223;
    return *state >> 8;
}

static size_t offset_of(const ebb_heap *heap, const char *ptr)
{
    return (size_t)(ptr - (char *)heap_info(heap).base - me.rank * heap_info(heap).stride);
}

static void make_random_call(ebb_heap *heap, void **slot, uint32_t *shared)
{
    if (*slot) {
        check_holds(*slot, 4, (uint32_t)offset_of(heap, *slot));
        RIG_OK(ebb_heap_free(heap, *slot, me.stream));
        *slot = NULL;
        return;
    }
    size_t bytes = (size_t)64 << next_random(shared) % 19;
    RIG_OK(ebb_heap_alloc(heap, bytes + next_random(shared) % bytes, slot));
    size_t offset = offset_of(heap, *slot);
    size_t first_ranks = offset;
    ranks_broadcast(0, &first_ranks, sizeof first_ranks);
    CHECK(offset == first_ranks && offset % 256 == 0);
    rig_fill(me.stream, *slot, 4, (uint32_t)offset);
}

static void same_calls(void)
{
    struct crew crew = new_crew();
    void *earlier = allocate(3 * MIB + 50 * MIB * (size_t)me.rank, 0);
    uint32_t own = (uint32_t)me.rank;
    uint32_t shared = 1;
    void *slots[40] = {0};
    void *ptr;

    arena_alloc(crew, 1000 + MIB * (size_t)me.rank);
    ebb_heap *heap = new_heap(crew);
    for (int call = 0; call < 1000; call++) {
        if (next_random(&own) % 16 == 0)
            ebb_clock_sleep(MILLISECOND);
        make_random_call(heap, &slots[next_random(&shared) % COUNT_OF(slots)], &shared);
    }

    size_t held = arena_stats(crew).held_bytes;
    CHECK_FAILS(ebb_heap_alloc(heap, me.rank ? 64 * MIB : 512, &ptr), EBB_ERR_PEER,
                "ebb_heap_alloc: the size in bytes is 67108864 on rank 1, and 512 on rank 0");
    CHECK_FAILS(me.rank ? ebb_heap_trim(heap) : ebb_heap_alloc(heap, 64 * MIB, &ptr), EBB_ERR_PEER,
                "rank 1 called ebb_heap_trim");
    CHECK_SIZE(arena_stats(crew).held_bytes, ==, held);
    for (size_t i = 0; i < COUNT_OF(slots); i++)
        make_random_call(heap, &slots[i], &shared);
    RIG_OK(ebb_free(me.pool, earlier, me.stream));
    disband(crew);
}

Test(heap, the_same_calls_give_the_same_offsets_and_others_an_error)
{
    run(2, same_calls);
}

static void breathing(void)
{
    struct crew crew = new_crew();
    ebb_heap *heap = new_heap(crew);
    size_t pads = pool_stats().held_bytes;
    void *blocks[12];
    void *large;

    CHECK_SIZE(pads, ==, SMALL_SEGMENT);
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        RIG_OK(ebb_heap_alloc(heap, 8 * MIB, &blocks[i]));
    RIG_OK(ebb_heap_alloc(heap, 301 * MIB, &large));
    CHECK_SIZE(pool_stats().held_bytes, ==, pads + 3 * SEGMENT + 302 * MIB);
    RIG_OK(ebb_heap_free(heap, large, me.stream));
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        RIG_OK(ebb_heap_free(heap, blocks[i], EBB_ALL_STREAMS));
    EVENTUALLY(pool_stats().held_bytes == pads + SEGMENT)
        ;

    uint64_t imports = arena_stats(crew).imports;
    RIG_OK(ebb_heap_alloc(heap, 8 * MIB, &blocks[0]));
    RIG_OK(ebb_heap_free(heap, blocks[0], me.stream));
    CHECK_SIZE(arena_stats(crew).imports, ==, imports);
    RIG_OK(ebb_heap_trim(heap));
    EVENTUALLY(pool_stats().held_bytes == pads)
        ;
    CHECK_SIZE(arena_stats(crew).peer_bytes, ==, pads);
    RIG_OK(ebb_heap_destroy(heap));
    EVENTUALLY(is_empty_after_trim(crew))
        ;
    ranks_meet();
    disband(crew);
}

Test(heap, grows_on_demand_and_gives_memory_back)
{
    run(2, breathing);
}

static void returning(void)
{
    struct crew crew = new_crew();
    ebb_heap *heap = new_heap(crew);
    size_t before = rig_free_bytes();
    void *ptr;

    RIG_OK(ebb_heap_alloc(heap, GIB, &ptr));
    CHECK_SIZE(rig_free_bytes(), <=, before - GIB + SEGMENT);
    RIG_OK(ebb_heap_free(heap, ptr, me.stream));
    EVENTUALLY(rig_free_bytes() + SEGMENT >= before)
        ;
    ranks_meet();
    disband(crew);
}

Test(card, the_driver_gets_a_freed_heap_block_back)
{
    run(2, returning);
}

static void one_is_full(void)
{
    struct crew crew = new_crew();
    ebb_heap *heap = new_heap(crew);
    size_t held = arena_stats(crew).held_bytes;
    void *ptr;

    if (me.rank == 1)
        RIG_OK(ebb_pool_set_limit(me.pool, 64 * MIB));
    CHECK_FAILS(ebb_heap_alloc(heap, 100 * MIB, &ptr),
                me.rank == 1 ? EBB_ERR_NO_MEMORY : EBB_ERR_PEER,
                me.rank == 1 ? "" : "rank 1 failed with EBB_ERR_NO_MEMORY");
    CHECK_FAILS(ebb_heap_alloc(heap, 3 * GIB, &ptr), EBB_ERR_NO_MEMORY, "max_bytes");
    CHECK(!ptr);
    CHECK_SIZE(arena_stats(crew).held_bytes, ==, held);
    RIG_OK(ebb_heap_alloc(heap, 20 * MIB, &ptr));
    exchange_in_heap(heap, ptr, 1);
    disband(crew);
}

Test(heap, a_rank_out_of_memory_is_named_everywhere)
{
    run(3, one_is_full);
}

static void wrong_frees(void)
{
    struct crew crew = new_crew();
    ebb_heap *heaps[] = {new_heap(crew), new_heap(crew)};
    ebb_heap *heap = heaps[0];
    void *blocks[2];
    void *none;

    RIG_OK(ebb_heap_alloc(heap, 0, &none));
    CHECK(!none);
    CHECK_FAILS(ebb_heap_alloc(heaps[me.rank], 512, &none), EBB_ERR_PEER,
                "the heap is 1 on rank 1");
    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        RIG_OK(ebb_heap_alloc(heap, 512, &blocks[i]));
    CHECK_FAILS(ebb_heap_free(heap, blocks[me.rank], me.stream), EBB_ERR_PEER, "the offset is 512");
    CHECK_FAILS(ebb_heap_free(heap, (char *)blocks[0] + 8, me.stream), EBB_ERR_INTERIOR_POINTER,
                "");
    CHECK_FAILS(ebb_heap_free(heaps[1], blocks[0], me.stream), EBB_ERR_FOREIGN_POINTER, "");
    RIG_OK(ebb_heap_free(heap, blocks[0], me.stream));
    CHECK_FAILS(ebb_heap_free(heap, blocks[0], me.stream), EBB_ERR_NOT_ALLOCATED, "");
    CHECK_FAILS(ebb_window_close(heap_info(heap).window, me.stream), EBB_ERR_INVALID, "heap");
    disband(crew);
}

Test(heap, wrong_frees_change_nothing)
{
    run(2, wrong_frees);
}

static void slow_writer(void)
{
    struct crew crew = new_crew();
    ebb_heap *heap = new_heap(crew);
    void *first;
    void *second;

    RIG_OK(ebb_heap_alloc(heap, MIB, &first));
    if (me.rank == 1) {
        rig_delay(me.stream, 200 * MILLISECOND);
        rig_fill(me.stream, (char *)first - heap_info(heap).stride, MIB, 1);
    }
    RIG_OK(ebb_heap_free(heap, first, me.stream));
    RIG_OK(ebb_heap_alloc(heap, MIB, &second));
    CHECK(first == second);
    put(second, MIB, 2);
    ranks_meet();
    check_holds(second, MIB, 2);
    disband(crew);
}

Test(heap, a_block_is_reused_only_after_every_ranks_work)
{
    run(2, slow_writer);
}
