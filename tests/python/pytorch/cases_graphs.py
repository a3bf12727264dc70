"""CUDA graphs, their pools, and checkpoints."""

import ctypes
import gc
import threading
import time

import pytest
import torch

import ebballoc
from pytorch.tools import (
    EMULATED,
    RUNTIME,
    ForeignAllocator,
    allow,
    empty,
    filled,
    holds,
    live_blocks,
    other_frameworks_block,
    stall,
)
from support import MIB, ROOT, compile_library, run_python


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


@pytest.mark.parametrize("allocates", ["never", "in another pool", "after the free"])
def test_a_graph_keeps_the_blocks_of_its_pool_whenever_it_allocates(allocates):
    source, out, sevens = filled(32 * MIB, 4), filled(32 * MIB, 0), filled(32 * MIB, 7)
    pool, inner, graph = torch.cuda.MemPool(), torch.cuda.MemPool(), torch.cuda.CUDAGraph()
    outside, before, others = torch.cuda.Stream(), torch.cuda.memory_reserved(), []
    with torch.cuda.stream(outside), torch.cuda.use_mem_pool(pool):
        workspace = [empty(32 * MIB)]

    def replace_workspace():
        workspace.clear()
        with torch.cuda.stream(outside):
            others.append(empty(32 * MIB))

    with torch.cuda.graph(graph, pool=pool.id, stream=torch.cuda.Stream()):
        out.copy_(workspace[0].copy_(source))
        if allocates == "in another pool":
            with torch.cuda.use_mem_pool(inner):
                source[:8].clone()
        elif allocates == "after the free":
            replace_workspace()
            source[:8].clone()
    replace_workspace()
    for other in others:
        other.copy_(sevens)
    graph.replay()
    assert holds(out, 4)
    assert all(holds(other, 7) for other in others)

    others.clear()
    del graph, pool, inner, other
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == before


def test_a_mem_pool_gives_memory_back_again_once_its_graph_is_gone():
    source, pool = filled(MIB, 4), torch.cuda.MemPool()
    before = torch.cuda.memory_reserved()
    with torch.cuda.use_mem_pool(pool):
        workspace = empty(64 * MIB)
    captured = capture_relay(source, pool=pool.id)
    del workspace, captured
    for _ in range(100):  # the driver reports a graph's end from a thread of its own
        torch.cuda.empty_cache()
        if torch.cuda.memory_reserved() == before:
            break
        time.sleep(0.05)
    assert torch.cuda.memory_reserved() == before


def test_a_mem_pool_inside_a_capture_keeps_its_blocks_until_it_is_deleted():
    source, out = filled(64 * MIB, 4), filled(64 * MIB, 0)
    pool, graph = torch.cuda.MemPool(), torch.cuda.CUDAGraph()
    before = torch.cuda.memory_reserved()
    with torch.cuda.use_mem_pool(pool):
        workspace = empty(64 * MIB)
    with torch.cuda.graph(graph), torch.cuda.use_mem_pool(pool):
        source[:8].clone()
        out.copy_(workspace.copy_(source))
    del workspace
    other = filled(64 * MIB, 7)
    graph.replay()
    assert holds(out, 4)
    assert holds(other, 7)

    del other, pool
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() <= before + 8 * MIB


@pytest.mark.parametrize("deleted", [False, True])
def test_a_mem_pool_inside_a_capture_keeps_its_blocks_without_allocating(deleted):
    source, out = filled(32 * MIB, 4), filled(32 * MIB, 0)
    pool, graph = torch.cuda.MemPool(), torch.cuda.CUDAGraph()
    with torch.cuda.use_mem_pool(pool):
        workspace, idle = empty(32 * MIB), empty(256 * MIB)
    with torch.cuda.graph(graph), torch.cuda.use_mem_pool(pool):
        out.copy_(workspace.copy_(source))
    del idle
    if deleted:
        before = torch.cuda.memory_reserved()
        del pool
        assert torch.cuda.memory_reserved() <= before - 248 * MIB
    del workspace
    others = [filled(32 * MIB, 7) for _ in range(10)]
    graph.replay()
    assert holds(out, 4)
    assert all(holds(other, 7) for other in others)


@pytest.mark.parametrize("ended_by", ["empty_cache", "a shortage"])
def test_a_replay_keeps_a_pool_that_its_capture_did_not_allocate_in(ended_by):
    source, out, sevens = filled(32 * MIB, 4), filled(32 * MIB, 0), filled(32 * MIB, 7)
    pool_id, before = torch.cuda.graph_pool_handle(), torch.cuda.memory_reserved()
    producer, consumer = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(producer, pool=pool_id):
        handed_over = source.clone()
    with torch.cuda.graph(consumer, pool=pool_id):
        stall()
        out.copy_(handed_over.copy_(source))
    del handed_over, producer
    time.sleep(0.05)  # the driver reports a graph's end from a thread of its own
    torch.cuda.empty_cache()

    if ended_by == "a shortage":
        allow(MIB)
    failed = ebballoc.stats().failed_allocations
    consumer.replay()
    del consumer
    with torch.cuda.stream(torch.cuda.Stream()):
        other = sevens.clone()
    torch.cuda.synchronize()
    assert ebballoc.stats().failed_allocations == failed
    assert holds(out, 4)
    assert holds(other, 7)
    del other
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() == before


@pytest.mark.parametrize("asker", ["torch", "another framework"])
def test_a_shortage_waits_for_a_released_pool_only_to_serve_a_tensor(asker):
    source, pool_id = filled(32 * MIB, 4), torch.cuda.graph_pool_handle()
    producer, consumer = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(producer, pool=pool_id):
        survivors = [source.clone()]
    with torch.cuda.graph(consumer, pool=pool_id):
        source.copy_(survivors[0])
    del producer, consumer
    torch.cuda.empty_cache()

    busy = torch.cuda.Stream()
    with torch.cuda.stream(busy):
        for _ in range(4):
            stall()
    if asker == "torch":
        with pytest.raises(torch.OutOfMemoryError):
            empty(2**40)
    else:
        survivors.clear()
        with pytest.raises(AssertionError), other_frameworks_block(2**40):
            pass
    assert not busy.query()


def release_after_a_capture(tensors_from):
    """The tensors that outlive a deleted MemPool, which a capture has entered."""
    source, pool, graph = filled(MIB, 4), torch.cuda.MemPool(), torch.cuda.CUDAGraph()
    with torch.cuda.use_mem_pool(pool):
        tensors = tensors_from()
    with torch.cuda.graph(graph):
        empty(1)  # so that empty_cache has a reason to wait for the report of the graph's end
        with torch.cuda.use_mem_pool(pool):
            tensors[0][:MIB].copy_(source)
    del graph, pool
    torch.cuda.empty_cache()
    return tensors


@pytest.mark.parametrize("ended_by", ["empty_cache", "a shortage"])
def test_a_released_pool_gives_back_the_chunks_of_small_tensors(ended_by):
    tensors = release_after_a_capture(lambda: [empty(MIB) for _ in range(6)])
    pool_id = next(
        segment["segment_pool_id"]
        for segment in torch.cuda.memory_snapshot()
        if 0 <= tensors[0].data_ptr() - segment["address"] < segment["total_size"]
    )
    del tensors[1:]
    if ended_by == "empty_cache":
        torch.cuda.empty_cache()
    else:
        with pytest.raises(torch.OutOfMemoryError):
            empty(2**40)
    assert sum(segment["total_size"] for segment in torch.cuda.memory_snapshot(pool_id)) == 2 * MIB


def test_a_failure_counts_once_and_describes_what_is_left_after_a_released_pool():
    tensors = release_after_a_capture(lambda: [empty(32 * MIB) for _ in range(2)])
    del tensors[1]
    failed = ebballoc.stats().failed_allocations
    with pytest.raises(torch.OutOfMemoryError) as error:
        empty(2**40)
    assert ebballoc.stats().failed_allocations == failed + 1
    assert "kept for CUDA graphs" not in str(error.value)


def test_a_foreign_pool_gets_the_room_of_a_released_pool_whose_last_free_was_put_off():
    handle = ctypes.c_void_p()
    assert RUNTIME.cudaStreamCreate(ctypes.byref(handle)) == 0

    def on_external_stream():
        with torch.cuda.stream(torch.cuda.ExternalStream(handle.value)):
            return [empty(32 * MIB)]

    tensors, allocator = release_after_a_capture(on_external_stream), ForeignAllocator()
    allow(MIB)
    tensors.clear()
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool(allocator.handle)):
        assert allocator.gave(empty(32 * MIB))
    del pool
    assert RUNTIME.cudaStreamDestroy(handle) == 0


def test_a_stream_reuses_what_it_allocated_in_a_pool_before_a_capture():
    source, pool = filled(MIB, 4), torch.cuda.MemPool()
    allow(400 * MIB)
    with torch.cuda.use_mem_pool(pool):
        tensor = empty(256 * MIB)
    kept = capture_relay(source, pool=pool.id)
    address = tensor.data_ptr()
    del tensor
    with torch.cuda.use_mem_pool(pool):
        assert empty(256 * MIB).data_ptr() == address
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


@pytest.mark.parametrize("foreign", [False, True])
def test_a_pool_with_graphs_lends_a_stream_its_own_blocks(foreign):
    pool = torch.cuda.MemPool(ForeignAllocator().handle if foreign else None, use_on_oom=True)
    source, stream, graph = filled(MIB, 4), torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        graph.capture_begin(pool.id)
        copy = source.clone()
        address = empty(64 * MIB).data_ptr()
        graph.capture_end()
        allow(MIB)
        assert empty(64 * MIB).data_ptr() == address
    del graph, copy


def test_a_pool_does_not_grow_in_order_to_lend():
    source, stream = filled(40 * MIB, 4), torch.cuda.Stream()
    pool, graph = torch.cuda.MemPool(use_on_oom=True), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool.id, stream=stream):
        source.clone()
    torch.cuda.empty_cache()
    allow(480 * MIB)
    before = torch.cuda.memory_reserved()
    with torch.cuda.stream(stream), pytest.raises(torch.OutOfMemoryError):
        empty(500 * MIB)
    assert torch.cuda.memory_reserved() == before
    del graph


def test_a_free_in_a_capture_keeps_no_more_of_another_pool_than_that_tensor():
    source, pool, graph = filled(MIB, 4), torch.cuda.MemPool(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        with torch.cuda.use_mem_pool(pool):
            large, small = empty(256 * MIB), filled(512, 5)
        with torch.cuda.graph(graph, stream=stream):
            source[:512].copy_(small)
            del small
        del large
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() <= 16 * MIB
        graph.replay()
        assert holds(source[:512], 5)


@pytest.mark.parametrize("size", [4096, 32 * MIB])
@pytest.mark.parametrize("place", ["default", "side stream", "mem_pool", "another graph"])
def test_a_graph_keeps_a_tensor_from_before_its_capture(place, size):
    source, out, sevens = filled(size, 4), filled(size, 0), filled(size, 7)
    pool, graph = torch.cuda.MemPool(), torch.cuda.CUDAGraph()
    if place == "another graph":
        _, workspace = capture_relay(source)
        del _
    elif place == "mem_pool":
        with torch.cuda.use_mem_pool(pool):
            workspace = empty(size)
    else:
        with torch.cuda.stream(torch.cuda.Stream() if place == "side stream" else None):
            workspace = empty(size)
    with torch.cuda.graph(graph):
        out.copy_(workspace.copy_(source))
    del workspace
    ebballoc.trim()
    later = [sevens.clone() for _ in range(8)]
    graph.replay()
    assert holds(out, 4)
    assert all(holds(tensor, 7) for tensor in later)


@pytest.mark.parametrize("ended_by", ["the graph's end", "empty_cache", "a shortage"])
def test_such_a_tensors_memory_comes_back(ended_by):
    size, source, graph = 256 * MIB, filled(MIB, 4), torch.cuda.CUDAGraph()
    before, workspace = torch.cuda.memory_reserved(), empty(size)
    with torch.cuda.graph(graph):
        workspace[:MIB].copy_(source)
    del workspace
    if ended_by == "a shortage":
        allow(MIB)
        empty(size)
    elif ended_by == "empty_cache":
        torch.cuda.empty_cache()
    else:
        del graph
    for _ in range(100):  # the driver reports a graph's end from a thread of its own
        ebballoc.trim()
        if torch.cuda.memory_reserved() < before + size:
            break
        time.sleep(0.05)
    assert torch.cuda.memory_reserved() < before + size


@pytest.mark.parametrize("in_mem_pool", [False, True])
def test_a_replay_under_way_keeps_the_blocks_of_other_streams_after_its_pool_ends(in_mem_pool):
    source, out, sevens = filled(32 * MIB, 4), filled(32 * MIB, 0), filled(32 * MIB, 7)
    pool = torch.cuda.MemPool() if in_mem_pool else None
    pool_id = pool.id if pool else torch.cuda.graph_pool_handle()
    producer, consumer = torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(producer, pool=pool_id, stream=torch.cuda.Stream()):
        handed_over = source.clone()
    with torch.cuda.graph(consumer, pool=pool_id, stream=torch.cuda.Stream()):
        source[:8].clone()
        stall()
        out.copy_(handed_over)
    del handed_over
    producer.replay()
    torch.cuda.empty_cache()

    consumer.replay()
    del producer, consumer, pool
    time.sleep(0.05)  # the driver reports a graph's end from a thread of its own
    with torch.cuda.stream(torch.cuda.Stream()):
        other = sevens.clone()
    torch.cuda.synchronize()
    assert holds(out, 4)
    assert holds(other, 7)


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
        from pytorch.tools import ForeignAllocator, empty, filled, holds
        ebballoc.torch.install()
        source, graph, stream = filled(2**24, 3), torch.cuda.CUDAGraph(), torch.cuda.Stream()
        with torch.cuda.stream(stream):
            graph.capture_begin(failed_pool := torch.cuda.graph_pool_handle())
            inside = source.clone()
            with pytest.raises(RuntimeError):
                stream.synchronize()
            del inside
            with pytest.raises(RuntimeError):
                graph.capture_end()
        assert holds(source.clone(), 3)
        assert ebballoc.stats().live == torch.cuda.memory_allocated() < 2**25

        # Nothing goes back to another allocator while a capture counts as open.
        allocator = ForeignAllocator()
        with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool(allocator.handle)):
            assert allocator.gave(empty(2**20))
        del pool
        assert not allocator.segments

        if torch.__version__ < "2.12":  # it leaves this to the program
            torch._C._cuda_endAllocateToPool(0, failed_pool)
            with pytest.raises(RuntimeError, match="not currently recording"):
                torch._C._cuda_endAllocateToPool(0, failed_pool)
        """,
        cwd=ROOT / "tests" / "python",
    )


@pytest.mark.skipif(not EMULATED, reason="needs the stand-in for the CUDA runtime")
def test_the_allocators_lock_is_free_during_the_runtime_calls_of_a_capture():
    source, stream, seen = filled(MIB, 3), torch.cuda.Stream(), []
    capturing_thread = threading.get_ident()

    @ctypes.CFUNCTYPE(None)
    def look():
        # This takes the lock of every allocation and free, and hangs if the caller has it.
        if threading.get_ident() == capturing_thread:
            seen.append(torch.cuda.memory_allocated(0))

    hook = ctypes.c_void_p.in_dll(RUNTIME, "emulated_before_call")
    with torch.cuda.stream(stream):
        graph = torch.cuda.CUDAGraph()
        hook.value = ctypes.cast(look, ctypes.c_void_p).value
        try:
            graph.capture_begin()
            result = source.clone()
            graph.capture_end()
        finally:
            hook.value = None
    graph.replay()
    assert holds(result, 3) and max(seen) - min(seen) >= MIB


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


def test_a_copy_of_the_drivers_graph_keeps_its_memory_after_the_graph_is_deleted():
    source, output = filled(32 * MIB, 3), filled(32 * MIB, 0)
    graph, copy = torch.cuda.CUDAGraph(keep_graph=True), ctypes.c_void_p()
    with torch.cuda.graph(graph):
        output.copy_(source.clone())
    raw, no_flags = ctypes.c_void_p(graph.raw_cuda_graph()), ctypes.c_ulonglong(0)
    assert RUNTIME.cudaGraphInstantiateWithFlags(ctypes.byref(copy), raw, no_flags) == 0
    del graph
    torch.cuda.empty_cache()
    assert RUNTIME.cudaGraphLaunch(copy, None) == 0
    assert holds(output, 3)
    assert RUNTIME.cudaGraphExecDestroy(copy) == 0


def test_a_shortage_does_not_wait_for_a_graph_that_has_ended():
    capture_relay(filled(32 * MIB, 3))
    ebballoc.trim()
    stream, foreign_graph = torch.cuda.Stream(), ctypes.c_void_p()
    handle, relaxed = ctypes.c_void_p(stream.cuda_stream), 2
    assert RUNTIME.cudaStreamBeginCapture(handle, relaxed) == 0  # a wait would break this
    with pytest.raises(torch.OutOfMemoryError):
        empty(2**40)
    assert RUNTIME.cudaStreamEndCapture(handle, ctypes.byref(foreign_graph)) == 0
    assert RUNTIME.cudaGraphDestroy(foreign_graph) == 0


def test_graphs_give_their_memory_back_in_debug_mode():
    # The mode cannot be turned off, and PyTorch then never destroys the driver's graphs.
    run_python(
        """
        import contextlib, itertools, torch, ebballoc.torch
        from pytorch.cases_graphs import capture_relay
        from pytorch.tools import EMULATED, RUNTIME, ForeignAllocator, allow, filled, holds, stall
        torch._C._CUDAGraph().enable_debug_mode()
        ebballoc.torch.install()
        size = 2**25
        source = filled(size, 3)
        survivor, survivors_result = capture_relay(source)
        output = filled(size, 0)
        torch.cuda.empty_cache()
        before = torch.cuda.memory_reserved()

        for kind, ended_by in itertools.product(
            ("own", "mem_pool", "foreign", "nested"), ("empty_cache", "shortage")
        ):
            allocator = ForeignAllocator()
            pool = torch.cuda.MemPool(allocator.handle if kind == "foreign" else None)
            graph = torch.cuda.CUDAGraph()
            nest = torch.cuda.use_mem_pool(pool) if kind == "nested" else contextlib.nullcontext()
            with torch.cuda.graph(graph, pool=None if kind in ("own", "nested") else pool.id), nest:
                output.copy_(source.clone())
            output.copy_(filled(size, 0))
            torch.cuda.synchronize()
            with torch.cuda.stream(torch.cuda.Stream()):
                stall()
                graph.replay()
            del graph, pool
            if ended_by == "shortage":
                allow(before + size - torch.cuda.memory_reserved())
                assert holds(filled(size, 9), 9)
                torch.cuda.set_per_process_memory_fraction(1.0)
            torch.cuda.empty_cache()
            assert torch.cuda.memory_reserved() == before, (kind, ended_by)
            assert not allocator.segments and holds(output, 3)

        with torch.cuda.stream(stream := torch.cuda.Stream()):
            freed, graph = filled(size, 5), torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph, stream=stream):
                output.copy_(freed)
                del freed
        del graph
        torch.cuda.empty_cache()
        assert torch.cuda.memory_reserved() == before

        source.copy_(filled(size, 4))
        survivor.replay()
        assert holds(survivors_result, 4)
        assert not (EMULATED and RUNTIME.emulated_violation()), RUNTIME.emulated_violation()
        """,
        cwd=ROOT / "tests" / "python",
    )


def test_a_failed_capture_does_not_keep_a_mem_pool_backed():
    run_python(
        """
        import time, pytest, torch, ebballoc.torch
        from pytorch.tools import empty
        ebballoc.torch.install()
        graph, pool = torch.cuda.CUDAGraph(), torch.cuda.MemPool()
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            with torch.cuda.use_mem_pool(pool):
                empty(512)
            graph.capture_begin(pool.id)
            with pytest.raises(RuntimeError):
                stream.synchronize()
            with pytest.raises(RuntimeError):
                graph.capture_end()
            with torch.cuda.use_mem_pool(pool):
                empty(2**29)
        deadline = time.monotonic() + 10  # the driver reports the graph's end in its own time
        while torch.cuda.memory_reserved() >= 2**29:
            assert time.monotonic() < deadline
            torch.cuda.empty_cache()
        """,
        cwd=ROOT / "tests" / "python",
    )


def test_a_foreign_allocator_that_throws_takes_nothing_from_a_graph(tmp_path):
    library = compile_library(
        "throwing_allocator.cpp", tmp_path / "throwing.so", "-Wl,--no-as-needed", "-lstdc++"
    )
    allocator = torch.cuda.memory.CUDAPluggableAllocator(str(library), "refuse", "never_called")
    source, output, graph = filled(64 * MIB, 3), filled(64 * MIB, 0), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output.copy_(source)
    del source
    held = ebballoc.stats().held
    with torch.cuda.use_mem_pool(torch.cuda.MemPool(allocator.allocator())):
        with pytest.raises(RuntimeError, match="refused"):
            empty(MIB)
        assert ebballoc.stats().held == held
        graph.replay()
    assert holds(output, 3)


def test_the_pool_of_a_failed_capture_does_not_end_its_graphs_next_one():
    run_python(
        """
        import pytest, torch, ebballoc.torch
        from pytorch.tools import EMULATED, RUNTIME, filled, holds
        ebballoc.torch.install()
        graph, failed_pool = torch.cuda.CUDAGraph(), torch.cuda.graph_pool_handle()
        graph.enable_debug_mode()
        with torch.cuda.stream(stream := torch.cuda.Stream()):
            source, output = filled(2**25, 3), filled(2**25, 0)
            graph.capture_begin(failed_pool)
            with pytest.raises(RuntimeError):
                stream.synchronize()
            with pytest.raises(RuntimeError):
                graph.capture_end()
        with torch.cuda.graph(graph, stream=stream):
            output.copy_(source)
            del source  # from here on, only the graph keeps it
        torch._C._cuda_releasePool(0, failed_pool)
        torch.cuda.empty_cache()
        bystander = filled(2**25, 9)
        graph.replay()
        assert holds(output, 3) and holds(bystander, 9)
        assert not (EMULATED and RUNTIME.emulated_violation()), RUNTIME.emulated_violation()
        """,
        cwd=ROOT / "tests" / "python",
    )
