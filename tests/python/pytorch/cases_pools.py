"""MemPools, plain and on a foreign allocator."""

import contextlib
import threading

import pytest
import torch

import ebballoc
from pytorch.tools import (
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
from support import GIB, MIB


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


def test_deleting_a_mem_pool_costs_nothing_if_a_tensor_pins_each_chunk():
    with torch.cuda.use_mem_pool(pool := torch.cuda.MemPool()):
        tensors = sorted((empty(MIB) for _ in range(6)), key=torch.Tensor.data_ptr)
    del tensors[1::2]
    assert sum(segment["total_size"] for segment in pool.snapshot()) == 6 * MIB
    stall()
    del pool
    assert not torch.cuda.current_stream().query()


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
