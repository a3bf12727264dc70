/* The rules of virtual memory, on which the emulator and the hardware must agree. */
#include "chunks.h"

#include <unistd.h>

#define TIB (1024 * GIB)

TestSuite(memory, .init = start_driver, .fini = rig_verify);

Test(memory, comes_in_granules_of_two_mebibytes)
{
    struct cu_allocation_prop prop = device_prop(CU_HANDLE_NONE);
    size_t bytes;
    cu_handle handle;

    for (int option = CU_GRANULARITY_MINIMUM; option <= CU_GRANULARITY_RECOMMENDED; option++) {
        RIG_CU(cu->granularity(&bytes, &prop, option));
        assert_size(bytes, ==, 2 * MIB);
    }
    expect_result(cu->create(&handle, MIB, &prop, 0), CU_ERR_INVALID_VALUE);
    expect_result(cu->create(&handle, 0, &prop, 0), CU_ERR_INVALID_VALUE);
    expect_result(cu->create(&handle, TIB, &prop, 0), CU_ERR_OUT_OF_MEMORY);
}

Test(memory, addresses_are_plentiful_and_not_endless)
{
    cu_ptr ptr;

    if (!rig.on_gpu)
        rig_start_emulated(&(struct emulator_config){.no_contents = true});
    expect_result(cu->address_free(reserve(32 * TIB), 32 * TIB), CU_OK);
    expect_result(cu->address_reserve(&ptr, 200 * TIB, 0, 0, 0), CU_ERR_OUT_OF_MEMORY);
    RIG_CU(cu->address_reserve(&ptr, CHUNK, GIB, 0, 0));
    assert_size(ptr % GIB, ==, 0);
}

Test(memory, a_free_address_is_granted_when_asked_for)
{
    cu_ptr wanted = reserve(GIB);
    cu_ptr ptr;

    RIG_CU(cu->address_free(wanted, GIB));
    RIG_CU(cu->address_reserve(&ptr, GIB, 0, wanted, 0));
    assert_size(ptr, ==, wanted);
    RIG_CU(cu->address_reserve(&ptr, GIB, 0, wanted, 0));
    assert_size(ptr, !=, wanted);
}

Test(memory, a_handle_is_mapped_whole_or_not_at_all)
{
    cu_ptr ptr = reserve(2 * CHUNK);
    cu_handle handle = create_chunk(2 * CHUNK);

    expect_result(cu->map(ptr, CHUNK, 0, handle, 0), CU_ERR_NOT_SUPPORTED);
    expect_result(cu->map(ptr, CHUNK, CHUNK, handle, 0), CU_ERR_NOT_SUPPORTED);
    expect_result(cu->map(ptr, 2 * CHUNK, 0, handle, 0), CU_OK);
    expect_result(cu->map(ptr, 2 * CHUNK, 0, handle, 0), CU_ERR_INVALID_VALUE);
}

Test(memory, a_mapping_is_unmapped_whole_or_not_at_all)
{
    cu_ptr ptr = reserve(4 * CHUNK);

    map_accessible(ptr, 2 * CHUNK, create_chunk(2 * CHUNK));
    map_accessible(ptr + 2 * CHUNK, CHUNK, create_chunk(CHUNK));
    expect_result(cu->unmap(ptr, CHUNK), CU_ERR_INVALID_VALUE);
    expect_result(cu->unmap(ptr + CHUNK, CHUNK), CU_ERR_INVALID_VALUE);
    expect_result(grant(ptr, 4 * CHUNK, 0, CU_ACCESS_READ_WRITE), CU_ERR_INVALID_VALUE);
    expect_result(cu->address_free(ptr, 4 * CHUNK), CU_ERR_INVALID_VALUE);
    expect_result(cu->unmap(ptr, 3 * CHUNK), CU_OK);
    expect_result(cu->address_free(ptr, 4 * CHUNK), CU_OK);
}

Test(memory, one_handle_shows_the_same_bytes_at_two_addresses)
{
    cu_ptr ptr = reserve(2 * CHUNK);
    cu_handle handle = create_chunk(CHUNK);
    cu_stream stream = rig_stream();

    map_accessible(ptr, CHUNK, handle);
    map_accessible(ptr + CHUNK, CHUNK, handle);
    for (uint32_t round = 0; round < 20; round++) {
        rig_fill(stream, rig_pointer(ptr + round % 2 * CHUNK), CHUNK, round);
        rig_expect(stream, rig_pointer(ptr + (1 - round % 2) * CHUNK), CHUNK, round);
    }
    cr_assert_eq(read_word(rig_pointer(ptr)), 19);
}

Test(memory, bytes_stay_with_the_handle_between_mappings)
{
    cu_ptr ptr = reserve(2 * CHUNK);
    cu_handle handle = create_chunk(CHUNK);

    map_accessible(ptr, CHUNK, handle);
    rig_fill(NULL, rig_pointer(ptr), CHUNK, 5);
    rig_sync(NULL);
    RIG_CU(cu->unmap(ptr, CHUNK));
    map_accessible(ptr + CHUNK, CHUNK, handle);
    cr_assert_eq(read_word(rig_pointer(ptr + CHUNK)), 5);
}

Test(memory, no_call_waits_for_a_running_kernel)
{
    cu_stream stream = rig_stream();
    cu_ptr ptr = reserve(CHUNK);
    struct gate gate = rig_block(stream);
    cu_handle handle = create_chunk(CHUNK);

    map_accessible(ptr, CHUNK, handle);
    RIG_CU(cu->unmap(ptr, CHUNK));
    RIG_CU(cu->release(handle));
    cr_expect(rig_is_busy(stream));
    rig_open(gate);
}

Test(memory, the_range_query_sees_one_mapping)
{
    cu_ptr ptr = reserve(3 * CHUNK);
    cu_ptr base;
    size_t bytes;

    map_accessible(ptr, CHUNK, create_chunk(CHUNK));
    map_accessible(ptr + CHUNK, CHUNK, create_chunk(CHUNK));
    RIG_CU(cu->address_range(&base, &bytes, ptr + CHUNK + 100));
    assert_size(base, ==, ptr + CHUNK);
    assert_size(bytes, ==, CHUNK);
    expect_result(cu->address_range(&base, &bytes, ptr + 2 * CHUNK), CU_ERR_NOT_FOUND);
}

Test(memory, copies_cross_adjacent_mappings)
{
    cu_ptr ptr = reserve(2 * CHUNK);
    void *source = mapped_chunk();

    map_accessible(ptr, CHUNK, create_chunk(CHUNK));
    map_accessible(ptr + CHUNK, CHUNK, create_chunk(CHUNK));
    RIG_CU(cu->fill8(rig_address(source), 0xab, CHUNK, NULL));
    RIG_CU(cu->copy(ptr + MIB, rig_address(source), CHUNK, NULL));
    cr_assert_eq(read_word(rig_pointer(ptr + MIB)), 0xabababab);
    cr_assert_eq(read_word(rig_pointer(ptr + 3 * MIB - 4)), 0xabababab);
}

Test(memory, a_copy_is_done_with_pageable_memory_when_it_returns)
{
    void *chunk = mapped_chunk();
    cu_stream stream = rig_stream();
    volatile uint32_t word = 7;
    cu_ptr on_host = (uintptr_t)&word;

    rig_delay(stream, 10 * MILLISECOND);
    RIG_CU(cu->copy(rig_address(chunk), on_host, sizeof word, stream));
    word = 0;
    RIG_CU(cu->copy(on_host, rig_address(chunk), sizeof word, stream));
    cr_assert_eq(word, 7);
}

Test(memory, a_mapping_gives_its_handle_back)
{
    cu_ptr ptr = reserve(CHUNK);
    cu_handle handle = create_chunk(CHUNK);
    cu_handle retained;

    map_accessible(ptr, CHUNK, handle);
    RIG_CU(cu->retain_handle(&retained, rig_pointer(ptr + 100)));
    cr_assert_eq(retained, handle);
    expect_result(cu->release(retained), CU_OK);
    expect_result(cu->release(handle), CU_OK);
}

Test(memory, chunks_can_lie_on_the_host)
{
    struct cu_allocation_prop prop = device_prop(CU_HANDLE_NONE);
    cu_ptr ptr = reserve(CHUNK);
    cu_handle handle;

    prop.location = (struct cu_location){CU_LOCATION_HOST_NUMA, 0};
    RIG_CU(cu->create(&handle, CHUNK, &prop, 0));
    map_accessible(ptr, CHUNK, handle);
    rig_fill(NULL, rig_pointer(ptr), CHUNK, 3);
    cr_assert_eq(read_word(rig_pointer(ptr)), 3);
    prop.rdma_capable = 1;
    expect_result(cu->create(&handle, CHUNK, &prop, 0), CU_ERR_INVALID_VALUE);
}

Test(memory, an_exported_descriptor_gives_the_same_bytes)
{
    struct cu_allocation_prop unshared = device_prop(CU_HANDLE_NONE);
    cu_ptr ptr = reserve(2 * CHUNK);
    cu_handle handle = create_chunk(CHUNK);
    int fd;

    map_accessible(ptr, CHUNK, handle);
    RIG_CU(cu->export_handle(&fd, handle, CU_HANDLE_POSIX_FD, 0));
    RIG_CU(cu->import_handle(&handle, rig_pointer((cu_ptr)fd), CU_HANDLE_POSIX_FD));
    close(fd);
    map_accessible(ptr + CHUNK, CHUNK, handle);
    rig_fill(NULL, rig_pointer(ptr), CHUNK, 9);
    cr_assert_eq(read_word(rig_pointer(ptr + CHUNK)), 9);

    RIG_CU(cu->create(&handle, CHUNK, &unshared, 0));
    expect_result(cu->export_handle(&fd, handle, CU_HANDLE_POSIX_FD, 0), CU_ERR_INVALID_VALUE);
}

Test(memory, fabric_handles_need_permission_whatever_the_attribute_says)
{
    struct cu_allocation_prop prop = device_prop(CU_HANDLE_FABRIC);
    cu_handle handle;
    int supported;

    RIG_CU(cu->device_attribute(&supported, CU_ATTR_FABRIC_HANDLES, 0));
    if (!supported || access("/dev/nvidia-caps-imex-channels/channel0", R_OK) == 0)
        cr_skip_test("this GPU has no fabric handles, or it has the permission");
    expect_result(cu->create(&handle, CHUNK, &prop, 0), CU_ERR_NOT_PERMITTED);
}

/* This suite reads the card's free count, so on a GPU nothing else may run beside it. */
TestSuite(card, .init = start_driver, .fini = rig_verify);

/* The driver's page tables and the like take a little. */
static size_t gibibytes_used_since(size_t free_bytes)
{
    return (free_bytes + GIB / 8 - rig_free_bytes()) / GIB;
}

Test(card, memory_returns_after_release_last_unmap_and_last_close)
{
    size_t before = rig_steady_free_bytes();
    cu_ptr ptr = reserve(64 * GIB);
    int fd;

    assert_size(gibibytes_used_since(before), ==, 0);
    cu_handle handle = create_chunk(GIB);
    map_accessible(ptr, GIB, handle);
    map_accessible(ptr + GIB, GIB, handle);
    RIG_CU(cu->release(handle));
    RIG_CU(cu->unmap(ptr, GIB));
    assert_size(gibibytes_used_since(before), ==, 1);
    RIG_CU(cu->unmap(ptr + GIB, GIB));
    assert_size(gibibytes_used_since(before), ==, 0);

    handle = create_chunk(GIB);
    RIG_CU(cu->export_handle(&fd, handle, CU_HANDLE_POSIX_FD, 0));
    RIG_CU(cu->release(handle));
    assert_size(gibibytes_used_since(before), ==, 1);
    close(fd);
    assert_size(gibibytes_used_since(before), ==, 0);
}
