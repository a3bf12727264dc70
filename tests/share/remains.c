/* What an importer finds on a chunk besides the block that it was given. */
#include "share/pair.h"

#include <ebballoc/caching.h>
#include <ebballoc/pin.h>
#include <ebballoc/scope.h>

enum { SECRET = 0x5ec2e7, SENT = 7, NEIGHBOUR = 9 };

static void *allocate_holding(size_t bytes, uint32_t value)
{
    void *block = allocate(bytes, 0);

    put(block, bytes, value);
    return block;
}

static void leave_secret(size_t bytes)
{
    release(allocate_holding(bytes, SECRET));
}

static size_t count_words(const struct sending *sending, uint32_t value)
{
    ebb_block_info block = {.struct_size = sizeof block};
    ebb_import_info info = describe(sending->import);
    uint32_t *words = malloc(info.mapped_bytes);
    size_t count = 0;

    RIG_OK(ebb_lookup(me.pool, sending->block, &block));
    char *first = (char *)info.base - ((char *)block.base - (char *)block.chunks_base);
    RIG_CU(rig.driver->copy(rig_address(words), rig_address(first), info.mapped_bytes, me.stream));
    rig_sync(me.stream);
    for (size_t i = 0; i < info.mapped_bytes / sizeof *words; i++)
        count += words[i] == value;
    free(words);
    return count;
}

static void check_sent_without_secret(void *block, size_t bytes)
{
    static const uint64_t kinds[] = {ON_DEMAND, EBB_EXPORT_WITH_NEIGHBOURS};

    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        struct sending sending = send_to_self(block, kinds[i]);

        CHECK_SIZE(count_words(&sending, SECRET), ==, 0);
        CHECK_SIZE(count_words(&sending, SENT), ==, bytes / 4);
        end_sending(&sending);
    }
}

static void (*scenario)(void);

static void play(void)
{
    scenario();
    await_closed_links();
}

static void run_alone(void (*main)(void))
{
    scenario = main;
    cr_assert_eq(ranks_run((struct ranks){.size = 1, .main = play}), 0);
}

static void free_parked_and_padding(void)
{
    leave_secret(MIB);
    char *neighbour = allocate_holding(1000, NEIGHBOUR);
    char *block = allocate_holding(100, SENT);
    leave_secret(4096);
    check_sent_without_secret(block, 100);

    /* The chunk has been cleared before, and gets new remains. */
    leave_secret(64 * KIB);
    char *later = allocate_holding(4, NEIGHBOUR);
    check_sent_without_secret(block, 100);
    check_holds(neighbour, 1000, NEIGHBOUR);
    check_holds(later, 4, NEIGHBOUR);
    release(later), release(neighbour), release(block);
}

Test(remains, free_ranges_parked_blocks_and_padding_are_cleared)
{
    run_alone(free_parked_and_padding);
}

static void rounded_requests(void)
{
    ebb_request request = {.struct_size = sizeof request, .bytes = 512, .stream = me.stream};
    char *block = allocate_holding(256, SENT);
    void *rounded;

    /* Each takes the same addresses from the stream's cache, and uses less of them. */
    for (; request.unused_bytes < 512; request.unused_bytes += 252) {
        leave_secret(512);
        RIG_OK(ebb_alloc_with(me.pool, &request, &rounded));
        put(rounded, 512 - request.unused_bytes, NEIGHBOUR);
        check_sent_without_secret(block, 256);
        check_holds(rounded, 512 - request.unused_bytes, NEIGHBOUR);
        release(rounded);
    }
    CHECK_FAILS(ebb_alloc_with(me.pool, &request, &rounded), EBB_ERR_INVALID, "unused_bytes");
    release(block);
}

Test(remains, so_are_the_bytes_that_round_a_request_up)
{
    run_alone(rounded_requests);
}

static void moved_and_contiguous(void)
{
    char *hole = allocate_holding(8 * MIB, SECRET);
    char *wall = allocate(8 * MIB, 0);

    release(hole);
    char *block = allocate_holding(9 * MIB, SENT);
    CHECK_SIZE(pool_stats().moved_chunks, >, 0);
    leave_secret(7 * MIB);
    check_sent_without_secret(block, 9 * MIB);
    release(block), release(wall);

    block = allocate(4 * MIB, EBB_ALLOC_CONTIGUOUS);
    put(block, 4 * MIB, SECRET);
    release(block);
    CHECK(allocate(3 * MIB, EBB_ALLOC_CONTIGUOUS) == block);
    put(block, 3 * MIB, SENT);
    check_sent_without_secret(block, 3 * MIB);
    release(block);

    /* A small block on a chunk that a large one has left. */
    RIG_OK(ebb_pool_trim(me.pool));
    leave_secret(8 * MIB);
    check_sent_without_secret(block = allocate_holding(KIB, SENT), KIB);
    CHECK_SIZE(pool_stats().held_bytes, ==, 8 * MIB);
    release(block);
}

Test(remains, so_is_what_moved_and_contiguous_chunks_bring_along)
{
    run_alone(moved_and_contiguous);
}

static void scattered(void)
{
    static void *blocks[1200];

    for (size_t i = 0; i < COUNT_OF(blocks); i++)
        rig_fill(me.stream, blocks[i] = allocate(256, 0), 256, i % 2 ? SECRET : SENT);
    for (size_t i = 1; i < COUNT_OF(blocks); i += 2)
        release(blocks[i]);
    check_sent_without_secret(blocks[0], COUNT_OF(blocks) / 2 * 256);
    uint64_t fills = rig.on_gpu ? 0 : ebb_emulator_calls("cuMemsetD8Async");
    check_sent_without_secret(blocks[2], COUNT_OF(blocks) / 2 * 256);
    CHECK(rig.on_gpu || ebb_emulator_calls("cuMemsetD8Async") == fills);
    for (size_t i = 0; i < COUNT_OF(blocks); i += 2)
        release(blocks[i]);
}

Test(remains, any_number_of_holes_is_cleared_and_only_once)
{
    run_alone(scattered);
}

static void queued_work(void)
{
    cu_stream other = rig_stream();
    char *block = allocate_holding(256, SENT);
    char *read = allocate_holding(KIB, SECRET);
    char *written = allocate(KIB, 0);

    rig_delay(other, 100 * MILLISECOND);
    rig_expect(other, read, KIB, SECRET);
    rig_fill(other, written, KIB, SECRET);
    RIG_OK(ebb_free(me.pool, read, other));
    RIG_OK(ebb_free(me.pool, written, other));
    check_sent_without_secret(block, 256);

    /* The reader's bytes are now the padding of a block of its stream. */
    read = allocate_holding(256, SECRET);
    rig_delay(other, 100 * MILLISECOND);
    rig_expect(other, read, 256, SECRET);
    RIG_OK(ebb_free(me.pool, read, other));
    RIG_OK(ebb_alloc(me.pool, 4, other, (void **)&written));
    CHECK(written == read);
    rig_fill(other, written, 4, NEIGHBOUR);
    rig_order(other, me.stream);
    check_sent_without_secret(block, 256);
    release(written), release(block);
    RIG_CU(rig.driver->stream_destroy(other));
}

Test(remains, clearing_waits_for_queued_readers_and_writers)
{
    run_alone(queued_work);
}

static void unrecorded_reader(void)
{
    ebb_request request = {.struct_size = sizeof request, .stream = me.stream};
    cu_stream reader = rig_stream();
    char *block = allocate_holding(256, SENT);
    void *cached;

    RIG_OK(ebb_pool_owner(me.pool, "cache", &request.owner));
    RIG_OK(ebb_owner_set_caching(request.owner));
    RIG_OK(ebb_watch_stream(me.device, reader));
    for (int as_padding = 0; as_padding < 2; as_padding++) {
        request.bytes = 512;
        RIG_OK(ebb_alloc_with(me.pool, &request, &cached));
        put(cached, 512, SECRET);
        rig_delay(reader, 100 * MILLISECOND);
        rig_expect(reader, (char *)cached + 4, 508, SECRET);
        release(cached);
        request.unused_bytes = as_padding ? 508 : 0;
        if (as_padding) {
            RIG_OK(ebb_alloc_with(me.pool, &request, &cached));
            put(cached, 4, NEIGHBOUR);
        }
        check_sent_without_secret(block, 256);
    }
    release(cached), release(block);
    RIG_OK(ebb_unwatch_stream(reader));
    RIG_CU(rig.driver->stream_destroy(reader));
}

Test(remains, and_for_any_watched_stream_if_the_owner_is_caching)
{
    run_alone(unrecorded_reader);
}

static void filled_padding(void)
{
    ebb_request request = {.struct_size = sizeof request, .alignment = 512, .stream = me.stream};
    char *block = allocate_holding(256, SENT);
    void *array;

    RIG_OK(ebb_pool_owner(me.pool, "cache", &request.owner));
    RIG_OK(ebb_owner_set_caching(request.owner));
    leave_secret(4 * KIB);
    request.bytes = 600;
    RIG_OK(ebb_alloc_with(me.pool, &request, &array));
    put(array, 1024, NEIGHBOUR);
    check_sent_without_secret(block, 256);
    check_holds(array, 1024, NEIGHBOUR);
    release(array), release(block);
}

Test(remains, a_caching_owner_keeps_the_rounded_size_that_cupy_reports)
{
    run_alone(filled_padding);
}

static void spinning(void)
{
    RIG_OK(ebb_pool_destroy(me.pool));
    RIG_OK(ebb_pool_create(me.device,
                           &(ebb_pool_options){sizeof(ebb_pool_options), .wait_timeout_ms = 4000,
                                               .flags = EBB_POOL_NO_NEIGHBOURS},
                           &me.pool));
    cu_stream other = rig_stream();
    char *read = allocate_holding(KIB, NEIGHBOUR);
    char *block = allocate_holding(256, SENT);

    leave_secret(KIB);
    struct gate gate = rig_block(other);
    rig_expect(other, read, KIB, NEIGHBOUR);
    RIG_OK(ebb_free(me.pool, read, other));
    struct sending sending = send_to_self(block, ON_DEMAND);
    CHECK_SIZE(count_words(&sending, SECRET), ==, 0);
    CHECK_SIZE(count_words(&sending, NEIGHBOUR), ==, KIB / 4);
    /* Having waited once in vain, it does not wait again. */
    RIG_OK(try_import(&sending.ticket, 1500));

    rig_open(gate);
    rig_sync(other);
    struct sending again = send_to_self(block, ON_DEMAND);
    CHECK_SIZE(count_words(&sending, NEIGHBOUR), ==, 0);
    end_sending(&again), end_sending(&sending);
    release(block);
    RIG_CU(rig.driver->stream_destroy(other));
    await_closed_links();
}

Test(remains, a_kernel_that_spins_for_the_importer_only_delays_it)
{
    run_alone(spinning);
}

static void freed_later(void)
{
    char *block = allocate_holding(256, SENT);
    char *neighbour = allocate_holding(KIB, SECRET);
    char *pinned = allocate_holding(KIB, NEIGHBOUR);

    RIG_OK(ebb_pin(me.pool, pinned));
    release(pinned);
    struct sending sending = send_to_self(block, ON_DEMAND);
    check_holds(pinned, KIB, NEIGHBOUR);
    RIG_OK(ebb_unpin(me.pool, pinned));
    release(neighbour);
    for (int round = 0; round < 3; round++) {
        RIG_OK(ebb_pool_maintain(me.pool));
        RIG_OK(ebb_pool_trim(me.pool));
    }
    CHECK_SIZE(count_words(&sending, SECRET) + count_words(&sending, NEIGHBOUR), ==, 0);
    end_sending(&sending);
    release(block);
}

Test(remains, a_neighbour_is_cleared_once_nothing_keeps_it)
{
    run_alone(freed_later);
}

static void outliving_its_block(void)
{
    char *block = allocate_holding(256, SENT);
    struct sending first = send_to_self(allocate_holding(KIB, SECRET), ON_DEMAND);

    RIG_OK(ebb_export_close(first.export));
    release(first.block);
    struct sending second = send_to_self(block, ON_DEMAND);
    check_holds(describe(first.import).base, KIB, SECRET);
    RIG_OK(ebb_import_close(first.import, me.stream));
    RIG_OK(ebb_pool_trim(me.pool));
    check_sent_without_secret(block, 256);
    end_sending(&second);
    release(block);
}

Test(remains, a_freed_block_is_not_cleared_under_its_importer)
{
    run_alone(outliving_its_block);
}

static void *allocate_in(ebb_scope *scope, size_t bytes, uint32_t value)
{
    ebb_request request = {
        .struct_size = sizeof request, .bytes = bytes, .stream = me.stream, .scope = scope};
    void *block;

    RIG_OK(ebb_alloc_with(me.pool, &request, &block));
    put(block, bytes, value);
    return block;
}

static void outliving_its_chunk(void)
{
    ebb_scope *scope; /* which keeps its addresses through a trim */

    RIG_OK(ebb_scope_create(me.pool, NULL, &scope));
    struct sending first = send_to_self(allocate_in(scope, 8 * KIB, NEIGHBOUR), ON_DEMAND);
    RIG_OK(ebb_export_close(first.export));
    release(first.block);
    EVENTUALLY(ebb_pool_trim(me.pool) == EBB_OK && pool_stats().held_bytes == 0)
        ;
    check_holds(describe(first.import).base, 8 * KIB, NEIGHBOUR);
    release(allocate_in(scope, 8 * KIB, SECRET));
    char *block = allocate_in(scope, 256, SENT);
    CHECK(block == first.block);
    check_sent_without_secret(block, 256);
    RIG_OK(ebb_import_close(first.import, me.stream));
    release(block);
    RIG_OK(ebb_scope_close(scope));
}

Test(remains, but_a_new_chunk_at_its_addresses_is)
{
    run_alone(outliving_its_chunk);
}

static void beside_a_capture(void)
{
    cu_stream capturing;
    char *block = allocate_holding(256, SENT);
    char *input = allocate_holding(KIB, NEIGHBOUR);

    leave_secret(KIB);
    RIG_CU(rig.driver->stream_create(&capturing, CU_BLOCKING_STREAM));
    RIG_CU(rig.driver->capture_begin(capturing, CU_MODE_GLOBAL));
    rig_expect(capturing, input, KIB, NEIGHBOUR);
    RIG_OK(ebb_free(me.pool, input, capturing));
    struct sending sending = send_to_self(block, ON_DEMAND);
    cu_graph_exec graph = rig_end_capture(capturing);

    CHECK_SIZE(count_words(&sending, SECRET), ==, 0);
    RIG_CU(rig.driver->graph_launch(graph, capturing));
    rig_sync(capturing);
    RIG_CU(rig.driver->graph_exec_destroy(graph));
    end_sending(&sending);
    release(block);
    RIG_OK(ebb_stream_forget(me.pool, capturing));
    RIG_CU(rig.driver->stream_destroy(capturing));
    EVENTUALLY(ebb_pool_trim(me.pool) == EBB_OK && pool_stats().held_bytes == 0)
        ;
}

Test(remains, clearing_breaks_no_capture_and_leaves_what_a_graph_reads)
{
    run_alone(beside_a_capture);
}
