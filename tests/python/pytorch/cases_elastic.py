"""Sleep and growable buffers under PyTorch's tensors, graphs and statistics."""

import contextlib
import ctypes
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch

import ebballoc
from ebballoc import _native
from pytorch.tools import EMULATED, allow, empty, filled, holds, live_blocks, stall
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
    assert torch.cuda.memory_allocated() == allocated - weights.nbytes - output.nbytes
    assert torch.cuda.memory_reserved() == reserved - 48 * MIB
    assert sum(each["total_size"] for each in torch.cuda.memory_snapshot()) == reserved - 48 * MIB
    assert holds(filled(48 * MIB, 1), 1)
    torch.cuda.empty_cache()

    ebballoc.wake("weights")
    ebballoc.wake("graph")
    graph.replay()
    assert holds(output, 7)
    assert (torch.cuda.memory_allocated(), torch.cuda.memory_reserved()) == (allocated, reserved)


def test_figures_and_their_peaks_leave_out_what_sleeps():
    base = torch.cuda.memory_allocated()
    with ebballoc.scope("resting"):
        resting, others = [empty(1000), empty(64 * MIB), empty(16 * MIB)], ebballoc.empty(MIB)
    ebballoc.sleep("resting", keep=False)
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.memory_allocated() == base <= torch.cuda.memory_reserved()
    del resting[-1], others
    empty(32 * MIB)
    assert torch.cuda.max_memory_allocated() == base + 32 * MIB
    ebballoc.wake("resting")
    assert torch.cuda.memory_allocated() == base + 1024 + 64 * MIB
    assert torch.cuda.max_memory_allocated() == torch.cuda.memory_allocated()


def test_a_wake_sets_the_peak_though_nobody_reads_it():
    base = torch.cuda.memory_allocated()
    with ebballoc.scope("returning"):
        returning = empty(64 * MIB)
    ebballoc.sleep("returning", keep=False)
    torch.cuda.reset_peak_memory_stats()
    meanwhile = empty(32 * MIB)
    ebballoc.wake("returning")
    del meanwhile, returning
    assert torch.cuda.max_memory_allocated() == base + 96 * MIB


def test_two_that_swap_are_never_in_the_peak_together():
    base = torch.cuda.memory_allocated()
    with ebballoc.scope("coming"):
        coming = empty(64 * MIB)
    ebballoc.sleep("coming", keep=False)
    with ebballoc.scope("going"):
        going = empty(32 * MIB)
    torch.cuda.reset_peak_memory_stats()
    ebballoc.swap("going", "coming")
    del coming, going
    assert torch.cuda.max_memory_allocated() == base + 64 * MIB


def test_a_sleeping_tensor_that_a_new_thread_drops_leaves_no_room_under_the_peak():
    def replace():
        dropped.clear()
        empty(32 * MIB)

    base = torch.cuda.memory_allocated()
    with ebballoc.scope("dropped"):
        dropped = [empty(64 * MIB)]
    ebballoc.sleep("dropped", keep=False)
    torch.cuda.reset_peak_memory_stats()
    with ThreadPoolExecutor(1) as thread:
        thread.submit(replace).result()
    assert torch.cuda.max_memory_allocated() == base + 32 * MIB


@pytest.mark.parametrize("bound", ["fraction", "owner"])
def test_two_that_each_fit_the_bound_take_turns(bound):
    name = f"engine under {bound}"
    if bound == "fraction":
        allow(96 * MIB)
    else:
        _native.set_limit("torch", torch.cuda.memory_allocated() + 96 * MIB)
    try:
        with ebballoc.scope(name):
            engine = filled(64 * MIB, 5)
        ebballoc.sleep(name)
        trainer = empty(64 * MIB)
        with pytest.raises(ebballoc.OutOfMemoryError, match="limit"):
            ebballoc.wake(name)
        del trainer
        ebballoc.wake(name)
        assert holds(engine, 5)
        lead = "memory fraction" if bound == "fraction" else "torch's own limit"
        with pytest.raises(
            torch.OutOfMemoryError, match=rf"^CUDA out of memory.*{lead}.*GPU 0 has"
        ):
            empty(64 * MIB)
    finally:
        _native.set_limit("torch", 2**64 - 1)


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


def live(name):
    return ebballoc.scope_stats(name).live


def matrix():
    return torch.ones(16, 16).cuda()


@pytest.mark.parametrize("place", ["plain", "mem_pool", "capture"])
def test_workspaces_of_cublas_stay_awake(place):
    name, factor, side = f"product in {place}", matrix(), torch.cuda.Stream()
    graph, pool = torch.cuda.CUDAGraph(), torch.cuda.MemPool()
    torch.cuda.current_blas_handle()  # cuBLAS cannot make a handle in a capture
    torch._C._cuda_clearCublasWorkspaces()
    inside = {
        "plain": contextlib.nullcontext(),
        "mem_pool": torch.cuda.use_mem_pool(pool),
        "capture": torch.cuda.graph(graph, stream=side),
    }[place]
    with ebballoc.scope(name), torch.cuda.stream(side), inside:
        product = factor @ factor
        grown = empty(0).resize_(32 * MIB)  # the allocator hears of it as of a workspace
    assert live(name) == product.nbytes + grown.nbytes

    ebballoc.sleep(name)
    with torch.cuda.stream(side):
        assert (factor @ factor).cpu().shape == factor.shape
    ebballoc.wake(name)
    torch._C._cuda_clearCublasWorkspaces()


def test_workspaces_that_an_extension_asks_for_stay_awake():
    library = ctypes.CDLL("libtorch_cuda.so")
    torch._C._cuda_clearCublasWorkspaces()
    before = torch.cuda.memory_allocated()
    with ebballoc.scope("extension"):
        library._ZN2at4cuda22getCUDABlasLtWorkspaceEv()
        with torch.cuda.stream(torch.cuda.Stream()):
            torch.cuda.current_blas_handle()
    assert torch.cuda.memory_allocated() > before
    assert live("extension") == 0
    torch._C._cuda_clearCublasWorkspaces()


class Marker(torch.autograd.Function):
    """Its backward step calls `action`, on autograd's thread."""

    @staticmethod
    def forward(context, tensor, action):
        context.action = action
        return tensor.clone()

    @staticmethod
    def backward(context, gradient):
        context.action()
        return None, None


def run_on_autograds_thread(action):
    def checked():
        assert threading.get_ident() != caller
        action()

    caller = threading.get_ident()
    gradient = matrix()
    Marker.apply(matrix().requires_grad_(), checked).backward(gradient)


def test_autograds_thread_is_in_the_scope_of_whoever_calls_backward():
    kept, inside = [], threading.Event()

    def allocate(size):
        run_on_autograds_thread(lambda: kept.extend([empty(size), ebballoc.empty(size, "uint8")]))

    bystander = threading.Thread(target=lambda: inside.wait(60) and allocate(4 * MIB))
    bystander.start()
    with ebballoc.scope("backward"):
        allocate(MIB)
        inside.set()
        bystander.join()
        kept.append(empty(512))
    allocate(8 * MIB)
    assert len(kept) == 7
    assert live("backward") == 2 * MIB + 512


def test_the_workspace_of_a_backward_pass_stays_awake():
    weight, gradient = matrix().requires_grad_(), matrix()
    run_on_autograds_thread(torch.cuda.synchronize)  # gives that thread its context
    torch._C._cuda_clearCublasWorkspaces()
    with ebballoc.scope("training"):
        (gradient @ weight).backward(gradient)
    assert live("training") == weight.grad.nbytes
    ebballoc.sleep("training")
    (gradient @ matrix().requires_grad_()).backward(gradient)
    torch.cuda.synchronize()
    ebballoc.wake("training")
    torch._C._cuda_clearCublasWorkspaces()


def test_the_profiler_may_start_and_stop_in_different_scopes():
    profiler = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU])
    profiler.start()
    with ebballoc.scope("profiled"):
        run_on_autograds_thread(lambda: empty(1))
        profiler.stop()
    assert "MarkerBackward" in [event.name for event in profiler.events()]


def test_the_random_state_of_graphs_stays_awake():
    graph, generator = torch.cuda.CUDAGraph(), torch.Generator("cuda")
    with ebballoc.scope("whole capture"):
        if torch.__version__ < "2.14":  # later ones register a generator as it is used
            graph.register_generator_state(generator)
        with torch.cuda.graph(graph):
            output = torch.rand(1024, device="cuda").uniform_(generator=generator)
    assert live("whole capture") == output.nbytes


def test_the_pool_that_compiled_graphs_share_takes_no_name():
    from torch._inductor import cudagraph_trees

    with ebballoc.scope("compiled"):
        manager = cudagraph_trees.get_container(0).get_tree_manager()
        place = (0, manager.cuda_graphs_thread_pool, manager.stream)
        with cudagraph_trees._use_cuda_memory_pool_manager(*place):
            tensor = empty(MIB)
    assert live_blocks(place[1]) == {tensor.data_ptr()}
    assert live("compiled") == 0
    cudagraph_trees.reset_cudagraph_trees()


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


def test_tensors_move_to_the_host_and_back():
    tensor = filled(32 * MIB, 7)
    allocated, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    moved = ebballoc.move(tensor, "host")
    assert moved >= 24 * MIB and ebballoc.stats().host == moved
    assert holds(tensor, 7) and torch.cuda.memory_allocated() == allocated
    assert ebballoc.move([tensor], "device") == moved
    assert holds(tensor, 7) and torch.cuda.memory_reserved() == reserved


def test_an_optimizers_state_makes_room_for_what_spills():
    code = """
        import torch, ebballoc.torch
        from pytorch.tools import empty, filled, holds
        ebballoc.torch.install()
        weights = filled(1024, 0)
        optimizer = torch.optim.Optimizer([weights], {})
        optimizer.state[weights] = {"moment": filled(64 << 20, 7), "step": torch.ones(1), "n": 1}
        step = torch.optim.Optimizer.profile_hook_step(lambda optimizer: None)  # runs no kernel
        for spills in True, False:
            activations = empty(64 << 20)
            assert (ebballoc.move(activations, "host") < 64 << 20) == spills
            del activations
            step(optimizer)
        assert holds(optimizer.state[weights]["moment"], 7)
    """
    run_python(code, env={"EBB_LIMIT": "120MiB", "EBB_SPILL": "1GiB"})
