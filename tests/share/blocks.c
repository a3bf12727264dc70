/* What those who remember physical pages need from a block. */
#include "share/pair.h"

#include <ebballoc/pin.h>
#include <ebballoc/sleep.h>

#include <stdatomic.h>

static void looking_up(void)
{
    size_t bytes = 18 * GIB / 10;

    for (int contiguous = 0; contiguous < 2; contiguous++) {
        char *block = allocate(bytes, contiguous ? EBB_ALLOC_CONTIGUOUS : 0);
        ebb_block_info info = {.struct_size = sizeof info};
        size_t range_bytes;
        cu_ptr range;

        RIG_OK(ebb_lookup(me.pool, block + 8 * MIB, &info));
        CHECK(info.base == block && info.bytes == bytes);
        RIG_CU(rig.driver->address_range(&range, &range_bytes, rig_address(block + 8 * MIB)));
        if (contiguous)
            CHECK(range == rig_address(block) && range_bytes == round_up(bytes, 2 * MIB));
        RIG_OK(ebb_free(me.pool, block, me.stream));
    }
}

Test(blocks, an_inner_address_gives_the_whole_block)
{
    cr_assert_eq(ranks_run((struct ranks){.size = 1, .main = looking_up}), 0);
}

static struct watched {
    uintptr_t start;
    size_t bytes;
    atomic_size_t unmapped_bytes;
} watched;

static void count_unmapped(void *unused, const ebb_event *event)
{
    size_t start = max_size((uintptr_t)event->ptr, watched.start);
    size_t end = min_size((uintptr_t)event->ptr + event->bytes, watched.start + watched.bytes);

    (void)unused;
    if (start < end)
        watched.unmapped_bytes += end - start;
}

static cu_handle handle_at(char *address)
{
    cu_handle handle;

    RIG_CU(rig.driver->retain_handle(&handle, address));
    RIG_CU(rig.driver->release(handle));
    return handle;
}

static void squeeze(void)
{
    void *other;

    RIG_OK(ebb_pool_trim(me.pool));
    CHECK_FAILS(ebb_sleep(me.pool, "registered", EBB_SLEEP_DISCARD), EBB_ERR_STATE, "pinned");
    CHECK_FAILS(ebb_alloc(me.pool, 300 * MIB, me.stream, &other), EBB_ERR_NO_MEMORY, "");
    other = allocate(200 * MIB, 0);
    put(other, 200 * MIB, 2);
    RIG_OK(ebb_free(me.pool, other, me.stream));
}

static void pinning(void)
{
    enum { PAGES = 128 };
    size_t bytes = PAGES * (2 * MIB);
    cu_handle handles[PAGES];

    RIG_OK(ebb_set_tag(me.pool, "registered"));
    char *block = allocate(bytes, 0);
    RIG_OK(ebb_set_tag(me.pool, NULL));
    watched = (struct watched){.start = (uintptr_t)block, .bytes = bytes};
    RIG_OK(ebb_pool_add_observer(me.pool, EBB_EVENT_UNMAP, count_unmapped, NULL));
    RIG_OK(ebb_pool_set_limit(me.pool, 512 * MIB));
    RIG_OK(ebb_pin(me.pool, block + MIB));
    put(block, bytes, 1);
    for (size_t i = 0; i < PAGES; i++)
        handles[i] = handle_at(block + i * 2 * MIB);

    squeeze();
    RIG_OK(ebb_free(me.pool, block, me.stream));
    squeeze();
    for (size_t i = 0; i < PAGES; i++)
        CHECK(handles[i] == handle_at(block + i * 2 * MIB));
    check_holds(block, bytes, 1);
    CHECK_SIZE(watched.unmapped_bytes, ==, 0);

    RIG_OK(ebb_unpin(me.pool, block));
    RIG_OK(ebb_pool_trim(me.pool));
    CHECK_SIZE(watched.unmapped_bytes, ==, bytes);
}

Test(blocks, a_pinned_block_keeps_its_pages_and_the_unmap_is_announced)
{
    cr_assert_eq(ranks_run((struct ranks){.size = 1, .main = pinning}), 0);
}
