"""Sleep and growable buffers under PyTorch's tensors, graphs and statistics."""

from pathlib import Path

import pytest
import torch

import ebballoc
from pytorch.tools import EMULATED, allow, empty, filled, holds, stall
from support import GIB, MIB, run_python


def test_tensors_and_a_graph_survive_a_sleep():
    with ebballoc.scope("weights"):
        weights = filled(16 * MIB, 7)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph), ebballoc.scope("graph"):
        output = weights.clone().clone()
        with pytest.raises(ebballoc.StateError, match="capturing"):
            ebballoc.sleep("weights")
    assert ebballoc.scope_stats("graph").held == 32 * MIB
    torch.cuda.empty_cache()  # on some releases a capture leaves a small chunk idle
    allocated, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()

    ebballoc.sleep("weights")
    ebballoc.sleep("graph", keep=False)
    assert torch.cuda.memory_allocated() == allocated
    assert torch.cuda.memory_reserved() == reserved - 48 * MIB
    assert sum(each["total_size"] for each in torch.cuda.memory_snapshot()) == reserved - 48 * MIB
    assert holds(filled(48 * MIB, 1), 1)
    torch.cuda.empty_cache()

    ebballoc.wake("weights")
    ebballoc.wake("graph")
    graph.replay()
    assert holds(output, 7)
    assert torch.cuda.memory_reserved() == reserved


def test_a_mem_pool_takes_the_name_and_a_sleep_waits_for_side_streams():
    pool, side, source = torch.cuda.MemPool(), torch.cuda.Stream(), filled(MIB, 3)
    with ebballoc.scope("pooled"), torch.cuda.use_mem_pool(pool), torch.cuda.stream(side):
        tensor = empty(MIB)
        stall()
        tensor.copy_(source)
    ebballoc.sleep("pooled")
    assert ebballoc.scope_stats("pooled").asleep >= MIB
    with pytest.raises(RuntimeError, match="asleep"), torch.cuda.use_mem_pool(pool):
        empty(MIB)
    ebballoc.wake("pooled")
    assert holds(tensor, 3)


def test_a_mem_pool_keeps_its_name_or_the_lack_of_one_on_later_streams():
    named, nameless, side = torch.cuda.MemPool(), torch.cuda.MemPool(), torch.cuda.Stream()

    def allocate_in(pool, size):
        with torch.cuda.use_mem_pool(pool):
            return empty(size)

    tensors = [allocate_in(nameless, MIB)]
    with ebballoc.scope("first"):
        tensors.append(allocate_in(named, 2 * MIB))
    with ebballoc.scope("later"), torch.cuda.stream(side):
        tensors += [allocate_in(nameless, 4 * MIB), allocate_in(named, 8 * MIB)]
    assert ebballoc.scope_stats("first").live == 10 * MIB
    assert ebballoc.scope_stats("later").live == 0


def test_a_named_mem_pool_lends_only_to_tensors_of_its_name():
    source, pool, graph = (
        filled(MIB, 4),
        torch.cuda.MemPool(use_on_oom=True),
        torch.cuda.CUDAGraph(),
    )
    with ebballoc.scope("lender"), torch.cuda.use_mem_pool(pool):
        idle = empty(64 * MIB)
    with torch.cuda.graph(graph, pool=pool.id):
        source.clone()
    address = idle.data_ptr()
    del idle
    allow(MIB)
    with pytest.raises(torch.OutOfMemoryError):
        empty(64 * MIB)
    with ebballoc.scope("lender"):
        assert empty(64 * MIB).data_ptr() == address


def test_a_slice_of_a_view_keeps_its_pages():
    buffer = ebballoc.Buffer("1GiB")
    buffer.resize(MIB, stream=torch.cuda.current_stream())
    part = torch.from_dlpack(buffer.view(MIB, torch.uint8))[:100]
    part.copy_(filled(100, 5))
    buffer.resize("20MiB")
    assert part.data_ptr() == buffer.ptr
    assert holds(part, 5)
    with pytest.raises(ebballoc.StateError, match="live view"):
        buffer.resize(0)
    del part
    buffer.close()


@pytest.mark.skipif(not EMULATED, reason="a fault here would exhaust a real host")
def test_a_sleep_larger_than_the_host_is_refused_before_it_pins_anything():
    figures = dict(line.split()[:2] for line in Path("/proc/meminfo").read_text().splitlines())
    # Past the emulator's own host capacity too, so that even a broken check copies nothing.
    size = 129 * GIB + 1024 * (int(figures["MemTotal:"]) + int(figures["SwapTotal:"]))
    run_python(
        f"""
        import pytest, ebballoc
        with ebballoc.scope("huge"):
            block = ebballoc.empty({size}, "uint8")
        with pytest.raises(ebballoc.Error, match="of host memory, and this process has"):
            ebballoc.sleep("huge")
        assert ebballoc.scope_stats("huge").held >= {size}
        """,
        env={"EBB_LIMIT": None, "EBB_CHUNK": "1GiB", "EBB_EMULATED_CAPACITY": 2 * size},
    )
