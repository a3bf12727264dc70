/* Where the emulator is stricter than the hardware, and what only it can do. */
#include "chunks.h"

#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static void start_strict(void)
{
    rig_start_emulated(&(struct emulator_config){.device_count = 2, .manual_clock = true});
}

TestSuite(emulator, .init = start_strict, .fini = rig_verify);

static void expect_violation(const char *words)
{
    const char *problem = rig_problem();

    cr_assert(problem && strstr(problem, words), "expected \"%s\", saw: %s", words,
              problem ? problem : "nothing");
    start_strict();
}

static void touch(cu_stream stream, const void *ptr, size_t bytes, bool writes)
{
    RIG_CU(ebb_emulator_touch(stream, rig_address(ptr), bytes, writes));
}

Test(emulator, unordered_streams_race_unless_both_read)
{
    for (int pair = 1; pair < 4; pair++) {
        char *chunk = mapped_chunk();
        cu_stream first = rig_stream();
        cu_stream second = rig_stream();

        touch(first, chunk + 1000, 1000, false);
        touch(second, chunk + 1000, 1000, false);
        touch(first, chunk, 100, pair & 1);
        touch(second, chunk + 100, 100, true);
        cr_assert_null(ebb_emulator_violation());
        touch(second, chunk + 99, 1, pair & 2);
        expect_violation("race");
    }
}

Test(emulator, a_race_shows_through_an_alias_and_after_the_stream_is_gone)
{
    cu_ptr ptr = reserve(2 * CHUNK);
    cu_handle handle = create_chunk(CHUNK);
    cu_stream stream = rig_stream();

    map_accessible(ptr, CHUNK, handle);
    map_accessible(ptr + CHUNK, CHUNK, handle);
    touch(stream, rig_pointer(ptr), 8, true);
    RIG_CU(cu->stream_destroy(stream));
    touch(rig_stream(), rig_pointer(ptr + CHUNK), 8, true);
    expect_violation("race");
}

Test(emulator, events_and_the_host_order_work_through_any_chain)
{
    void *chunk = mapped_chunk();
    cu_stream streams[] = {rig_stream(), rig_stream(), rig_stream(), rig_stream()};

    touch(streams[0], chunk, 8, true);
    rig_order(streams[0], streams[1]);
    rig_order(streams[1], streams[2]);
    touch(streams[2], chunk, 8, true);
    rig_order(streams[2], streams[1]);
    RIG_CU(cu->event_query(record(streams[1])));
    touch(streams[3], chunk, 8, true);
    cr_assert_null(rig_problem());
}

Test(emulator, what_the_host_learns_too_late_orders_nothing)
{
    void *chunk = mapped_chunk();
    cu_stream first = rig_stream();
    cu_stream second = rig_stream();

    touch(first, chunk, 8, true);
    rig_delay(second, SECOND);
    touch(second, chunk, 8, true);
    rig_sync(first);
    expect_violation("race");
}

Test(emulator, the_branches_of_a_graph_can_race)
{
    void *chunk = mapped_chunk();
    cu_stream stream = rig_stream();
    cu_stream side = rig_stream();

    RIG_CU(cu->capture_begin(stream, CU_MODE_GLOBAL));
    rig_order(stream, side);
    touch(stream, chunk, 8, true);
    touch(side, chunk, 8, true);
    rig_order(side, stream);
    RIG_CU(cu->graph_launch(rig_end_capture(stream), stream));
    expect_violation("race");
}

Test(emulator, an_unmap_needs_the_host_to_have_seen_the_work_end)
{
    for (uint64_t delay = 0; delay <= SECOND; delay += SECOND) {
        void *chunk = mapped_chunk();
        rig_delay(NULL, delay);
        touch(NULL, chunk, 8, false);
        RIG_CU(cu->unmap(rig_address(chunk), CHUNK));
        expect_violation("cuMemUnmap");
    }
}

Test(emulator, a_graph_needs_its_addresses_at_every_launch)
{
    void *chunk = mapped_chunk();
    cu_stream stream = rig_stream();

    RIG_CU(cu->capture_begin(stream, CU_MODE_GLOBAL));
    touch(stream, chunk, 8, true);
    cu_graph_exec exec = rig_end_capture(stream);
    RIG_CU(cu->unmap(rig_address(chunk), CHUNK));
    expect_result(cu->graph_launch(exec, stream), CU_ERR_INVALID_VALUE);
    expect_violation("not mapped");
}

Test(emulator, each_device_has_its_own_access_rights)
{
    cu_ptr ptr = rig_address(mapped_chunk());
    cu_context peer;

    RIG_CU(cu->primary_retain(&peer, 1));
    RIG_CU(cu->context_push(peer));
    expect_result(ebb_emulator_touch(NULL, ptr, 8, false), CU_ERR_INVALID_VALUE);
    cr_assert_not_null(ebb_emulator_violation());
    ebb_emulator_forgive();
    RIG_CU(grant(ptr, CHUNK, 1, CU_ACCESS_READ));
    expect_result(ebb_emulator_touch(NULL, ptr, 8, false), CU_OK);
    cr_assert_null(ebb_emulator_violation());
    expect_result(cu->fill8(ptr, 0, 8, NULL), CU_ERR_INVALID_VALUE);
    expect_violation("no such access");
}

Test(emulator, stale_handles_are_caught)
{
    cu_stream stream = rig_stream();
    cu_id id;

    RIG_CU(cu->stream_destroy(stream));
    expect_result(cu->stream_id(stream, &id), CU_ERR_INVALID_HANDLE);
    expect_violation("stream");

    cu_event event = new_event();
    RIG_CU(cu->event_destroy(event));
    new_event();
    expect_result(cu->event_query(event), CU_ERR_INVALID_HANDLE);
    expect_violation("event");

    cu_handle handle = create_chunk(CHUNK);
    RIG_CU(cu->release(handle));
    expect_result(cu->release(handle), CU_ERR_INVALID_VALUE);
    expect_violation("handle");
}

Test(emulator, patterns_are_checked_without_contents)
{
    rig_start_emulated(&(struct emulator_config){.no_contents = true});
    char *block = rig_pointer(reserve(64 * GIB));
    map_accessible(rig_address(block), 64 * GIB, create_chunk(64 * GIB));
    rig_fill(NULL, block, 64 * GIB, 1);
    rig_fill(NULL, block + GIB, 4, 2);
    rig_expect(NULL, block, GIB, 1);
    cr_assert_null(rig_problem());
    RIG_CU(cu->copy(rig_address(block + 8 * GIB), rig_address(block), 2 * GIB, NULL));
    rig_expect(NULL, block + 9 * GIB, 4, 2);
    cr_assert_null(rig_problem());
    rig_expect(NULL, block + 8 * GIB, 2 * GIB, 1);
    expect_violation("corruption");
}

Test(emulator, work_runs_behind_the_host_by_the_lag)
{
    rig_start_emulated(&(struct emulator_config){.manual_clock = true, .lag_ns = 200});
    rig_delay(NULL, 50);
    cu_event event = record(NULL);
    ebb_emulator_advance(249);
    expect_result(cu->event_query(event), CU_ERR_NOT_READY);
    ebb_emulator_advance(1);
    expect_result(cu->event_query(event), CU_OK);
}

Test(emulator, fails_the_chosen_call)
{
    uint64_t before = ebb_emulator_calls("cuMemGetInfo");
    size_t bytes;

    for (int persistent = 0; persistent < 2; persistent++) {
        ebb_emulator_fail("cuMemGetInfo", 2, CU_ERR_UNKNOWN, persistent);
        expect_result(cu->memory_info(&bytes, &bytes), CU_OK);
        expect_result(cu->device_memory(&bytes, 0), CU_OK);
        expect_result(cu->memory_info(&bytes, &bytes), CU_ERR_UNKNOWN);
        expect_result(cu->memory_info(&bytes, &bytes), persistent ? CU_ERR_UNKNOWN : CU_OK);
        cr_assert(ebb_emulator_disarm());
    }
    assert_size(ebb_emulator_calls("cuMemGetInfo") - before, ==, 6);
    ebb_emulator_fail("cuMemTypo", 1, CU_ERR_UNKNOWN, false);
    expect_violation("cuMemTypo");
}

Test(emulator, takes_its_shape_from_the_environment)
{
    size_t bytes;
    int count;

    setenv("EBB_EMULATED_DEVICES", "3", 1);
    setenv("EBB_EMULATED_CAPACITY", "2GiB", 1);
    assert_ok(ebb_emulator_reset(NULL, NULL));
    RIG_CU(cu->device_count(&count));
    RIG_CU(cu->device_memory(&bytes, 2));
    cr_assert(count == 3 && bytes == 2 * GIB);
    setenv("EBB_EMULATED_CAPACITY", "lots", 1);
    assert_fails(ebb_emulator_reset(NULL, NULL), EBB_ERR_INVALID, "EBB_EMULATED_CAPACITY");
    setenv("EBB_EMULATED_DEVICES", "0", 1);
    assert_fails(ebb_emulator_reset(NULL, NULL), EBB_ERR_INVALID, "EBB_EMULATED_DEVICES");
    start_strict();
}

Test(emulator, chunks_cost_no_descriptors)
{
    cu_ptr ptr = reserve(40 * GIB);
    int fd;

    cr_assert_eq(setrlimit(RLIMIT_NOFILE, &(struct rlimit){64, 64}), 0);
    for (size_t at = 0; at < 40 * GIB; at += 32 * MIB) {
        cu_handle handle = create_chunk(32 * MIB);
        map_accessible(ptr + at, 32 * MIB, handle);
        RIG_CU(cu->export_handle(&fd, handle, CU_HANDLE_POSIX_FD, 0));
        close(fd);
    }
    assert_size(rig_free_bytes(), ==, 40 * GIB);
}

/* Answers the parent's signal in the first word with a pattern, and a signal in the second. */
static void serve_as_child(void *shareable, int type)
{
    size_t bytes;
    cu_handle handle;

    RIG_ASSERT(cu->device_memory(&bytes, 0) == CU_ERR_NOT_INITIALIZED, "the driver was inherited");
    rig_start_emulated(&(struct emulator_config){.fabric_handles = true});
    cu_ptr ptr = reserve(CHUNK);
    RIG_CU(cu->import_handle(&handle, shareable, type));
    map_accessible(ptr, CHUNK, handle);
    RIG_CU(cu->stream_wait32(NULL, ptr, 1, CU_WAIT_EQ));
    rig_fill(NULL, rig_pointer(ptr + MIB), MIB, 77);
    RIG_CU(cu->stream_write32(NULL, ptr + 4, 1, 0));
    rig_verify();
}

static void share_with_child(int type)
{
    union {
        int fd;
        char fabric[CU_FABRIC_HANDLE_BYTES];
    } shareable;
    struct cu_allocation_prop prop = device_prop(type);
    cu_handle handle;
    int ends[2];
    char byte;
    int status;

    rig_start_emulated(&(struct emulator_config){.fabric_handles = true});
    size_t before = rig_free_bytes();
    cu_ptr ptr = reserve(CHUNK);
    RIG_CU(cu->create(&handle, CHUNK, &prop, 0));
    map_accessible(ptr, CHUNK, handle);
    RIG_CU(cu->export_handle(&shareable, handle, type, 0));
    cr_assert_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);

    pid_t child = fork();
    close(ends[child == 0]);
    if (child == 0) {
        serve_as_child(type == CU_HANDLE_FABRIC ? &shareable : rig_pointer((cu_ptr)shareable.fd),
                       type);
        _exit((int)read(ends[0], &byte, 1));
    }
    if (type == CU_HANDLE_POSIX_FD)
        close(shareable.fd);
    RIG_CU(cu->stream_write32(NULL, ptr, 1, 0));
    RIG_CU(cu->stream_wait32(NULL, ptr + 4, 1, CU_WAIT_EQ));
    cr_assert_eq(read_word(rig_pointer(ptr + MIB)), 77);
    RIG_CU(cu->unmap(ptr, CHUNK));
    RIG_CU(cu->release(handle));
    assert_size(before - rig_free_bytes(), ==, CHUNK);
    close(ends[1]);
    cr_assert(waitpid(child, &status, 0) == child && status == 0);
    assert_size(rig_free_bytes(), ==, before);
}

Test(emulator, another_process_shares_bytes_and_keeps_them_by_descriptor, .timeout = 60)
{
    share_with_child(CU_HANDLE_POSIX_FD);
}

Test(emulator, another_process_shares_bytes_and_keeps_them_by_fabric_handle, .timeout = 60)
{
    share_with_child(CU_HANDLE_FABRIC);
}
