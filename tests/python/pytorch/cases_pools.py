"""MemPools, CUDA graphs and checkpoints."""

import contextlib
import gc
import threading

import pytest
import torch

import ebballoc
from pytorch.tools import (
    EMULATED,
    ForeignAllocator,
    allow,
    card_bytes,
    empty,
    filled,
    holds,
    live_blocks,
    since,
    stall,
)
from support import GIB, MIB, ROOT, run_python


def test_a_mem_pool_grows_into_its_own_idle_memory():
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
        empty(card_bytes() * 0.75)
        larger = empty(card_bytes() * 0.88)
    assert live_blocks(pool.id) == {larger.data_ptr()}


def test_a_mem_pool_and_the_general_pool_share_idle_memory():
    size = card_bytes() * 0.75
    empty(size)
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
        empty(size)
    assert empty(size).data_ptr() not in live_blocks(pool.id)


@pytest.mark.parametrize("make", [torch.cuda.MemPool, ebballoc.torch.mem_pool])
def test_empty_cache_reaches_into_a_mem_pool(make):
    before = torch.cuda.memory_reserved()
    with torch.cuda.use_mem_pool(pool := make()):
        tensor = empty(4 * GIB)
    assert sum(segment["total_size"] for segment in pool.snapshot()) == 4 * GIB
    assert torch.cuda.memory_reserved() == before + 4 * GIB
    del tensor
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == before


def test_the_innermost_pool_of_this_thread_is_used():
    outer, inner, elsewhere = torch.cuda.MemPool(), torch.cuda.MemPool(), []
    with torch.cuda.use_mem_pool(outer):
        first = empty(MIB)
        with torch.cuda.use_mem_pool(inner):
            second = empty(MIB)
            assert (outer.use_count(), inner.use_count()) == (2, 2)
        third = empty(MIB)
        thread = threading.Thread(target=lambda: elsewhere.append(empty(MIB)))
        thread.start()
        thread.join()
    assert (outer.use_count(), inner.use_count()) == (1, 1)
    assert live_blocks(outer.id) == {first.data_ptr(), third.data_ptr()}
    assert live_blocks(inner.id) == {second.data_ptr()}
    assert elsewhere[0].data_ptr() in live_blocks((0, 0))


@pytest.mark.parametrize("foreign", [False, True])
def test_a_tensor_outlives_its_mem_pool(foreign):
    before = torch.cuda.memory_reserved()
    pool = torch.cuda.MemPool(ForeignAllocator().handle if foreign else None)
    with torch.cuda.use_mem_pool(pool):
        tensor = filled(16 * MIB, 3)
        empty(64 * MIB)
    del pool
    torch.cuda.empty_cache()
    assert holds(tensor, 3)
    assert torch.cuda.memory_reserved() == before + 16 * MIB
    del tensor
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == before


@pytest.mark.parametrize("foreign", [False, True])
def test_deleting_a_mem_pool_costs_nothing_unless_it_has_idle_memory(foreign):
    full, idle = (
        torch.cuda.MemPool(ForeignAllocator().handle if foreign else None) for _ in range(2)
    )
    with torch.cuda.use_mem_pool(full):
        tensor = empty(16 * MIB)
    with torch.cuda.use_mem_pool(idle):
        empty(16 * MIB)
    empty(64 * MIB)
    reserved = torch.cuda.memory_reserved()
    stall()
    del full
    assert not torch.cuda.current_stream().query()
    assert torch.cuda.memory_reserved() == reserved

    with torch.cuda.use_mem_pool(idle):
        empty(16 * MIB)
    pool_id = idle.id
    del idle
    assert not torch.cuda.memory_snapshot(pool_id)
    assert reserved - 64 * MIB < torch.cuda.memory_reserved() <= reserved - 16 * MIB
    del tensor


def test_a_foreign_allocator_supplies_its_pool():
    allocator, before = ForeignAllocator(), torch.cuda.memory_reserved()
    torch.cuda.memory._record_memory_history(stacks="python")
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool(allocator.handle)):
        tensors = [filled(size, 5) for size in (MIB, MIB, MIB, 30 * MIB)]
    assert all(allocator.gave(tensor) and holds(tensor, 5) for tensor in tensors)
    assert sorted(allocator.segments.values()) == [2 * MIB, 2 * MIB, 30 * MIB]
    assert {s["address"]: s["total_size"] for s in pool.snapshot()} == allocator.segments
    assert torch.cuda.memory_reserved() == before + 34 * MIB

    segments = dict(allocator.segments)
    del tensors
    torch.cuda.empty_cache()
    assert allocator.segments == segments, "NCCL may have registered them"
    del pool
    assert not allocator.segments
    trace = torch.cuda.memory._snapshot()["device_traces"][0]
    for action in ("segment_alloc", "segment_free"):
        assert {e["addr"]: e["size"] for e in trace if e["action"] == action} == segments


def test_a_foreign_allocator_that_fails():
    allocator = ForeignAllocator()
    with torch.cuda.use_mem_pool(torch.cuda.MemPool(allocator.handle)):
        allocator.refuse = True
        with pytest.raises(torch.OutOfMemoryError):
            empty(MIB)
        allocator.refuse = False
        assert allocator.gave(empty(MIB))


@pytest.mark.parametrize("inside", [False, True])
def test_running_out_takes_no_segment_from_a_foreign_pool(inside):
    allocator = ForeignAllocator()
    allow(30 * MIB)
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool(allocator.handle, use_on_oom=True)):
        empty(20 * MIB)
    registered = dict(allocator.segments)
    place = torch.cuda.use_mem_pool(pool) if inside else contextlib.nullcontext()
    with place, pytest.raises(torch.OutOfMemoryError):
        empty(40 * MIB)
    assert allocator.segments == registered


def test_the_fraction_bounds_a_foreign_pool_and_idle_memory_together():
    bound = torch.cuda.memory_reserved() + 96 * MIB
    allow(96 * MIB)
    torch.cuda.reset_peak_memory_stats()
    empty(64 * MIB)
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool(ForeignAllocator().handle)):
        empty(64 * MIB)
    for _ in range(2):
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda._sleep(1_800_000)
            empty(24 * MIB)
    assert torch.cuda.max_memory_reserved() <= bound
    del pool
    empty(80 * MIB)


def test_an_nccl_mem_pool_may_fill_the_fraction_and_leaves_it_in_force():
    allow(100 * MIB)
    limit = ebballoc.stats().limit
    with torch.cuda.use_mem_pool(pool := ebballoc.torch.nccl_mem_pool()):
        tensors = [empty(30 * MIB) for _ in range(3)]
    assert ebballoc.stats().limit == limit
    del tensors, pool
    assert ebballoc.stats().limit == limit


def test_an_nccl_mem_pool_counts_once():
    with torch.cuda.use_mem_pool(pool := ebballoc.torch.nccl_mem_pool()):
        tensors = [empty(30 * MIB) for _ in range(3)]
    segments = torch.cuda.memory_snapshot()
    assert torch.cuda.memory_reserved() == ebballoc.stats().held
    assert sum(segment["total_size"] for segment in segments) == ebballoc.stats().held
    assert live_blocks(pool.id) == {tensor.data_ptr() for tensor in tensors}


def test_places_in_a_foreign_pool_do_not_depend_on_idle_memory_under_a_fraction():
    allocator = ForeignAllocator()
    allow(100 * MIB)
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool(allocator.handle)):
        empty(20 * MIB)
    empty(80 * MIB)
    with torch.cuda.use_mem_pool(pool):
        empty(MIB)
    assert list(allocator.segments.values()) == [20 * MIB, 2 * MIB]


def test_no_split_gives_each_block_a_foreign_segment():
    allocator = ForeignAllocator()
    with torch.cuda.use_mem_pool(torch.cuda.MemPool(allocator.handle, no_split=True)):
        tensors = [empty(1000) for _ in range(3)]
    assert {tensor.data_ptr() for tensor in tensors} == set(allocator.segments)


def test_places_in_a_foreign_pool_do_not_depend_on_how_busy_the_gpu_is():
    streams = [torch.cuda.Stream(), torch.cuda.Stream()]

    def segments_used(between):
        allocator, used = ForeignAllocator(), []
        with torch.cuda.use_mem_pool(torch.cuda.MemPool(allocator.handle)):
            for stream in streams * 2:
                with torch.cuda.stream(stream):
                    between()
                    address = empty(4 * MIB).data_ptr()
                used.append(list(allocator.segments).index(address))
        return used

    busy = segments_used(lambda: [torch.cuda._sleep(1_800_000) for _ in range(20)])
    assert busy == segments_used(torch.cuda.synchronize) == [0, 1, 0, 1]


@pytest.mark.parametrize("lent", [False, True])
def test_use_on_oom(lent):
    allocator = ForeignAllocator()
    allow(50 * MIB)
    pool = torch.cuda.MemPool(allocator.handle, use_on_oom=lent)
    with torch.cuda.use_mem_pool(pool), torch.cuda.stream(torch.cuda.Stream()):
        empty(40 * MIB)
    if lent:
        assert allocator.gave(empty(30 * MIB))
    else:
        with pytest.raises(torch.OutOfMemoryError):
            empty(30 * MIB)
    del pool
    assert not allocator.gave(empty(30 * MIB))


@since("2.13")
def test_a_storage_returns_to_its_address_and_its_pool_is_counted():
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
        first, second = empty(16 * MIB), empty(16 * MIB)
        address, storage = second.data_ptr(), second.untyped_storage()
        del first
        storage.resize_(0)
        storage._resize_with_addr_(16 * MIB, address)
    assert live_blocks(pool.id) == {address}
    by_pool = torch.cuda.memory_stats_as_nested_dict()["reserved_bytes_by_private_pools"]
    assert by_pool[pool.id]["all"]["current"] == 32 * MIB


def capture_relay(source, **options):
    """A graph that copies `source` to its result through blocks that it frees."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, **options):
        result = source
        for _ in range(6):
            result = result.clone()
    return graph, result


@pytest.mark.parametrize("size", [4096, 32 * MIB])
@pytest.mark.parametrize("kind", ["own", "handle", "mem_pool", "foreign"])
def test_a_graph_keeps_its_memory_and_then_gives_it_back(kind, size):
    source = filled(size, 0)
    before = torch.cuda.memory_reserved()
    pool = torch.cuda.MemPool(ForeignAllocator().handle if kind == "foreign" else None)
    pool_id = {"own": None, "handle": torch.cuda.graph_pool_handle()}.get(kind, pool.id)
    graph, result = capture_relay(source, pool=pool_id)
    assert live_blocks(graph.pool()) == {result.data_ptr()}
    assert torch.cuda.memory_reserved() <= before + 2 * size + 8 * MIB

    for value in (1, 2, 3):
        torch.cuda.empty_cache()
        bystanders = [filled(size, 9) for _ in range(3)]
        source.copy_(filled(size, value))
        graph.replay()
        assert holds(result, value)
        assert all(holds(tensor, 9) for tensor in bystanders)
    del graph, result, pool, bystanders
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == before


def test_graphs_that_replace_one_another_hold_no_more_than_two():
    source = filled(4096, 1)
    before = torch.cuda.memory_reserved()
    for _ in range(100):
        graph, result = capture_relay(source)
        graph.replay()
    assert holds(result, 1)
    assert torch.cuda.memory_reserved() <= before + 2 * 8 * MIB


def test_a_graphs_result_is_safe_while_the_replaying_stream_reads_it():
    size = 32 * MIB
    source, copy, other = filled(size, 1), empty(size), filled(size, 2)
    graph, result = capture_relay(source)
    graph.replay()
    torch.cuda.synchronize()
    stall()
    copy.copy_(result)
    del graph, result
    with torch.cuda.stream(torch.cuda.Stream()):
        overwriters = [other.clone() for _ in range(3)]
    torch.cuda.synchronize()
    assert holds(copy, 1)
    del overwriters


def test_graphs_that_share_a_pool_share_their_scratch():
    size = 32 * MIB
    source = filled(size, 1)
    before = torch.cuda.memory_reserved()
    first, middle = capture_relay(source)
    second, result = capture_relay(middle, pool=first.pool())
    assert (torch.cuda.memory_reserved() - before) // size == 3
    first.replay()
    second.replay()
    assert holds(result, 1)


def test_a_later_graph_reuses_a_result_that_was_dropped():
    size = 32 * MIB
    source = filled(size, 1)
    first, result = capture_relay(source)
    first.replay()
    reserved = torch.cuda.memory_reserved()
    del result
    second, result = capture_relay(source, pool=first.pool())
    assert torch.cuda.memory_reserved() == reserved
    second.replay()
    assert holds(result, 1)


def test_a_foreign_pool_that_another_thread_drops_outlasts_a_capture():
    allocator, source, graph = ForeignAllocator(), filled(MIB, 2), torch.cuda.CUDAGraph()
    doomed = [torch.cuda.MemPool(allocator.handle)]
    with torch.cuda.use_mem_pool(doomed[0]):
        empty(MIB)
    shared = torch.cuda.MemPool()
    with torch.cuda.graph(graph, pool=shared.id, capture_error_mode="thread_local"):
        thread = threading.Thread(target=doomed.clear)
        thread.start()
        thread.join()
        assert allocator.segments
        result = source.clone()
    graph.replay()
    assert holds(result, 2)
    torch.cuda.empty_cache()
    assert not allocator.segments


def test_side_streams_and_frees_inside_a_capture():
    size = 16 * MIB
    source, outsider, side = filled(size, 4), empty(size), torch.cuda.Stream()
    outsider.record_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        del outsider
        staged = source.clone()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            stall()
            result = staged.clone()
        staged.record_stream(side)
        address = staged.data_ptr()
        del staged
        assert empty(size).data_ptr() != address
        torch.cuda.current_stream().wait_stream(side)
    graph.replay()
    assert holds(result, 4)


@pytest.fixture
def reuse_after_joins():
    configure = torch._C._accelerator_setAllocatorSettings
    configure("graph_capture_record_stream_reuse:True")
    yield
    configure("graph_capture_record_stream_reuse:False")


def read_on(branch, tensor):
    branch.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(branch):
        torch.cuda._sleep(18_000_000)
        copy = tensor.clone()
    tensor.record_stream(branch)
    return copy


def test_a_capture_reuses_a_block_once_it_has_joined_every_reader(reuse_after_joins):
    source, other = filled(MIB, 4), filled(MIB, 5)
    branches = [torch.cuda.Stream() for _ in range(3)]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        main, staged = torch.cuda.current_stream(), source.clone()
        copies = [read_on(branch, staged) for branch in branches]
        address = staged.data_ptr()
        del staged
        later = [other.clone()]
        main.wait_stream(branches[0])
        branches[1].wait_stream(branches[2])
        later.append(other.clone())
        main.wait_stream(branches[1])
        later.append(other.clone())
    assert [tensor.data_ptr() == address for tensor in later] == [False, False, True]
    graph.replay()
    assert all(holds(copy, 4) for copy in copies)
    assert all(holds(tensor, 5) for tensor in later)


def test_blocks_that_no_join_freed_go_back_after_the_capture(reuse_after_joins):
    source, pool = filled(MIB, 4), torch.cuda.MemPool()
    main, branch, outsider = (torch.cuda.Stream() for _ in range(3))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool.id, stream=main):
        staged = [source.clone() for _ in range(3)]
        copies = [read_on(branch, tensor) for tensor in staged]
        staged[1].record_stream(outsider)
        freed = {staged.pop().data_ptr(), staged.pop().data_ptr()}
        assert empty(MIB).data_ptr() not in freed
        main.wait_stream(branch)
    graph.replay()
    assert all(holds(copy, 4) for copy in copies)

    # The mark from inside the capture still counts.
    with torch.cuda.stream(branch):
        stall()
    with torch.cuda.stream(main), torch.cuda.use_mem_pool(pool):
        address = staged.pop().data_ptr()
        later = [empty(MIB) for _ in range(8)]
    assert address not in [tensor.data_ptr() for tensor in later]
    del later, copies
    assert ebballoc.stats().live == torch.cuda.memory_allocated()


def test_a_nested_mem_pool_does_not_end_the_reuse_after_joins(reuse_after_joins):
    source, pool, branch = filled(MIB, 4), torch.cuda.MemPool(), torch.cuda.Stream()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool.id):
        with torch.cuda.use_mem_pool(pool):
            pass
        staged = source.clone()
        copy, address = read_on(branch, staged), staged.data_ptr()
        del staged
        torch.cuda.current_stream().wait_stream(branch)
        assert empty(MIB).data_ptr() == address
    graph.replay()
    assert holds(copy, 4)


@pytest.mark.skipif(not EMULATED, reason="PyTorch has no call that records such an event")
def test_a_wait_for_a_kernels_start_is_no_join(reuse_after_joins, monkeypatch):
    monkeypatch.setenv("EBB_TEST_WAITS_END_AT_LAUNCH", "1")
    source, branch = filled(MIB, 4), torch.cuda.Stream()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        staged = source.clone()
        copy, address = read_on(branch, staged), staged.data_ptr()
        del staged
        torch.cuda.current_stream().wait_stream(branch)
        assert empty(MIB).data_ptr() != address
    graph.replay()
    assert holds(copy, 4)


@pytest.mark.parametrize("freed", ["before a join", "before another capture", "afterwards"])
def test_a_replay_spares_the_tensors_of_other_streams_in_its_pool(freed, request):
    if freed == "before a join":
        request.getfixturevalue("reuse_after_joins")
    source, pool, branch = filled(MIB, 4), torch.cuda.MemPool(), torch.cuda.Stream()
    graph, second = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool.id):
        scratch = [source.clone()]
        copy = read_on(branch, scratch[0])
        if freed != "afterwards":
            scratch.clear()
        torch.cuda.current_stream().wait_stream(branch)
    scratch.clear()
    if freed == "before another capture":
        with torch.cuda.graph(second, pool=pool.id):
            source[:8].clone()
    torch.cuda.synchronize()
    with torch.cuda.use_mem_pool(pool):
        later = [filled(MIB, 7) for _ in range(40)]
    graph.replay()
    assert holds(copy, 4)
    assert all(holds(tensor, 7) for tensor in later)
    assert live_blocks(pool.id) == {tensor.data_ptr() for tensor in (copy, *later)}

    del graph, second, copy, later, pool
    assert torch.cuda.memory_reserved() <= 4 * MIB


@pytest.mark.parametrize("flush", [False, True])
@pytest.mark.parametrize("first", [False, True])
def test_a_graph_keeps_the_blocks_of_other_streams_in_its_pool(first, flush):
    source, pool, graph = filled(32 * MIB, 4), torch.cuda.MemPool(), torch.cuda.CUDAGraph()
    earlier = None if first else capture_relay(source[:8], pool=pool.id)
    with torch.cuda.use_mem_pool(pool):
        workspace = empty(32 * MIB)
    with torch.cuda.graph(graph, pool=pool.id):
        result = workspace.copy_(source).clone()
    del workspace, earlier
    if flush:
        torch.cuda.empty_cache()
    other = filled(32 * MIB, 7)
    graph.replay()
    assert holds(result, 4)
    assert holds(other, 7)


def test_a_stream_reuses_what_it_allocated_in_a_pool_before_a_capture():
    source, pool = filled(MIB, 4), torch.cuda.MemPool()
    allow(400 * MIB)
    with torch.cuda.use_mem_pool(pool):
        tensor = empty(256 * MIB)
    kept = capture_relay(source, pool=pool.id)
    del tensor
    with torch.cuda.use_mem_pool(pool):
        empty(256 * MIB)
    del kept


def test_a_replay_spares_the_later_tensors_of_a_branch():
    source, pool, branch = filled(MIB, 4), torch.cuda.MemPool(), torch.cuda.Stream()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool.id):
        dropped, copy = source.clone(), read_on(branch, source)
        torch.cuda.current_stream().wait_stream(branch)
    del dropped
    torch.cuda.synchronize()
    with torch.cuda.stream(branch), torch.cuda.use_mem_pool(pool):
        later = [filled(MIB, 7) for _ in range(40)]
    torch.cuda.synchronize()
    graph.replay()
    assert holds(copy, 4)
    assert all(holds(tensor, 7) for tensor in later)


def test_a_foreign_pool_does_not_lend_what_a_replay_writes():
    pool = torch.cuda.MemPool(ForeignAllocator().handle, use_on_oom=True)
    source = filled(20 * MIB, 4)
    graph, result = capture_relay(source, pool=pool.id)
    del result
    torch.cuda.synchronize()
    allow(MIB)
    with pytest.raises(torch.OutOfMemoryError):
        empty(20 * MIB)
    del graph


def test_a_checkpoint_restores_blocks_from_before_and_after_a_capture():
    source, pool, graph = filled(MIB, 4), torch.cuda.MemPool(), torch.cuda.CUDAGraph()
    with torch.cuda.use_mem_pool(pool):
        tensors = [empty(MIB)]
    with torch.cuda.graph(graph, pool=pool.id):
        tensors.append(source.clone())
    with torch.cuda.use_mem_pool(pool):
        tensors.append(empty(MIB))
    addresses = live_blocks(pool.id)
    state = torch._C._cuda_getCheckpointState(0, pool.id)
    tensors.clear()
    torch._C._cuda_setCheckpointPoolState(0, state, [], [])
    assert live_blocks(pool.id) == addresses
    assert len(addresses) == 3
    for address in addresses:
        torch._C._cuda_cudaCachingAllocator_raw_delete(address)


def test_a_capture_survives_housekeeping_and_running_out():
    source, doomed = filled(MIB, 2), [torch.cuda.MemPool()]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        doomed.clear()
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.memory_snapshot()
        with pytest.raises(torch.OutOfMemoryError):
            empty(2**40)
        result = source.clone()
    graph.replay()
    assert holds(result, 2)


def test_the_allocator_works_after_a_capture_has_failed():
    # PyTorch itself does not recover fully from this, so it gets a process of its own.
    run_python(
        """
        import pytest, torch, ebballoc.torch
        from pytorch.tools import filled, holds
        ebballoc.torch.install()
        source, graph, stream = filled(2**24, 3), torch.cuda.CUDAGraph(), torch.cuda.Stream()
        with torch.cuda.stream(stream):
            graph.capture_begin()
            inside = source.clone()
            with pytest.raises(RuntimeError):
                stream.synchronize()
            del inside
            with pytest.raises(RuntimeError):
                graph.capture_end()
        assert holds(source.clone(), 3)
        assert ebballoc.stats().live == torch.cuda.memory_allocated() < 2**25
        """,
        cwd=ROOT / "tests" / "python",
    )


def test_a_checkpoint_restores_blocks_at_their_addresses():
    source = filled(12 * MIB, 8)
    graph, result = capture_relay(source)
    pool, address = graph.pool(), result.data_ptr()
    state = torch._C._cuda_getCheckpointState(0, pool)
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, {address})
    assert not torch._C._cuda_checkPoolLiveAllocations(0, pool, {address, 0})
    assert not torch._C._cuda_checkPoolLiveAllocations(0, pool, set())

    del result
    later, stale = capture_relay(filled(20 * MIB, 1), pool=pool)
    torch._C._cuda_setCheckpointPoolState(0, state, [stale.untyped_storage()._cdata], [])
    assert live_blocks(pool) == {address}
    torch._C._cuda_cudaCachingAllocator_raw_delete(address)
    assert live_blocks(pool) == set()
    del later


def test_a_checkpoint_restores_a_block_that_another_streams_segment_lent():
    allow(50 * MIB)
    pool = torch.cuda.MemPool(ForeignAllocator().handle, use_on_oom=True)
    with torch.cuda.use_mem_pool(pool), torch.cuda.stream(torch.cuda.Stream()):
        empty(40 * MIB)
    tensor = empty(30 * MIB)
    address, state = tensor.data_ptr(), torch._C._cuda_getCheckpointState(0, pool.id)
    del tensor
    torch._C._cuda_setCheckpointPoolState(0, state, [], [])
    assert live_blocks(pool.id) == {address}
    torch._C._cuda_cudaCachingAllocator_raw_delete(address)
