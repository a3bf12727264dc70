/* Blocks whose physical pages others remember. */
#include "fixture.h"

#include <unistd.h>

POOL_SUITE(pins);

static cu_handle handle_at(void *ptr)
{
    cu_handle handle;

    RIG_CU(rig.driver->retain_handle(&handle, ptr));
    RIG_CU(rig.driver->release(handle));
    return handle;
}

Test(pins, a_pinned_block_keeps_its_pages_through_free_trim_and_pressure)
{
    cu_handle handles[256 * MIB / CHUNK];
    void *ptr;

    reopen(OPTIONS(.limit_bytes = 512 * MIB));
    char *block = take_filled(256 * MIB, stream_a, 1);
    for (size_t i = 0; i < COUNT_OF(handles); i++)
        handles[i] = handle_at(block + i * CHUNK);
    assert_ok(ebb_pin(pool, block + MIB));
    assert_ok(ebb_pin(pool, block));
    cr_assert(lookup(block).flags & EBB_BLOCK_PINNED);
    give(block, stream_a);
    assert_fails(ebb_free(pool, block, stream_a), EBB_ERR_NOT_ALLOCATED, "");
    assert_ok(ebb_unpin(pool, block));

    churn(256 * MIB, stream_a);
    assert_fails(ebb_alloc(pool, 257 * MIB, stream_a, &ptr), EBB_ERR_NO_MEMORY, "");
    trim_down_to(256 * MIB);
    for (size_t i = 0; i < COUNT_OF(handles); i++)
        cr_assert_eq(handle_at(block + i * CHUNK), handles[i]);
    rig_expect(stream_a, block, 256 * MIB, 1);
    rig_sync(stream_a);
    assert_ok(ebb_unpin(pool, block + 100));
    churn(512 * MIB, stream_a);
}

Test(pins, after_the_unpin_the_free_is_still_behind_its_stream)
{
    char *block = take_filled(CHUNK, stream_a, 1);
    struct gate gate = rig_block(stream_a);

    assert_ok(ebb_pin(pool, block));
    give_checked(block, stream_a, 1);
    assert_ok(ebb_unpin(pool, block));
    churn(CHUNK, stream_b);
    rig_sync(stream_b);
    rig_open(gate);
    trim_down_to(0);
}

Test(pins, an_unpin_needs_a_pin_and_a_pin_a_live_block)
{
    char *block = take(100, stream_a);

    assert_fails(ebb_unpin(pool, block), EBB_ERR_STATE, "pin");
    assert_ok(ebb_pin(pool, block));
    assert_ok(ebb_unpin(pool, block));
    cr_assert_not(lookup(block).flags & EBB_BLOCK_PINNED);
    give(block, stream_a);
    assert_fails(ebb_pin(pool, block), EBB_ERR_NOT_ALLOCATED, "");
}

static char *take_contiguous(size_t bytes)
{
    char *block =
        take_with(REQUEST(.bytes = bytes, .stream = stream_a, .flags = EBB_ALLOC_CONTIGUOUS));

    rig_fill(stream_a, block, bytes, 1);
    return block;
}

Test(pins, the_drivers_range_query_covers_a_contiguous_block)
{
    static const size_t sizes[] = {4, 3 * MIB, CHUNK, 1800 * MIB + 4};

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        char *block = take_contiguous(sizes[i]);
        ebb_block_info info = lookup(block + sizes[i] / 2);
        cu_ptr base;
        size_t bytes;

        cr_assert(info.base == block && info.flags & EBB_BLOCK_CONTIGUOUS);
        assert_size(info.chunk_count, ==, 1);
        RIG_CU(rig.driver->address_range(&base, &bytes, rig_address(block + sizes[i] / 2)));
        assert_size(base, ==, rig_address(block));
        assert_size(bytes, ==, round_up(sizes[i], 2 * MIB));
        assert_size(stats().held_bytes, ==, bytes);
        give_checked(block, stream_a, 1);
        trim_down_to(0);
    }
}

Test(pins, at_the_limit_contiguous_and_plain_blocks_make_room_for_each_other)
{
    reopen(OPTIONS(.limit_bytes = 16 * CHUNK));
    for (size_t round = 0; round < 3; round++) {
        churn(16 * CHUNK, stream_b);
        give_checked(take_contiguous(16 * CHUNK - round * 2 * MIB), stream_a, 1);
    }
    assert_size(stats().peak_held_bytes, ==, 16 * CHUNK);
}

Test(pins, chunks_can_be_exported_unless_sharing_is_off)
{
    for (int off = 0; off < 2; off++) {
        int fd = -1;
        reopen(OPTIONS(.flags = off ? EBB_POOL_NO_SHARING : 0));
        cu_handle handle = handle_at(take(CHUNK, stream_a));
        expect_result(rig.driver->export_handle(&fd, handle, CU_HANDLE_POSIX_FD, 0),
                      off ? CU_ERR_INVALID_VALUE : CU_OK);
        if (!off)
            close(fd);
    }
}
