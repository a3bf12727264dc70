"""torch.compile. These need a GPU."""

import pytest
import torch
from torch._inductor import config, cudagraph_trees

from pytorch.cases_training import small_model, train


@pytest.fixture(autouse=True)
def fresh_compiler():
    with config.patch({"triton.slow_path_cudagraph_asserts": True, "compile_threads": 1}):
        yield
    torch._dynamo.reset()


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_two_shapes_for_ten_steps_equal_eager(mode):
    batches = [torch.randn(rows, 256, device="cuda") for rows in (256, 4096) * 5]
    compiled = torch.compile(small_model(), mode=mode, dynamic=False)
    torch.testing.assert_close(train(compiled, batches), train(small_model(), batches))
    manager = cudagraph_trees.get_manager(0, create_if_none_exists=False)
    assert (manager is not None and manager.current_node is not None) == (mode != "default")


def test_a_branch_in_reduce_overhead_restores_a_checkpoint():
    def branching(x):
        y = x.sin() + 1
        return (y * 2).cos() + y if y.sum() > x.numel() else (y - 3).abs() * y

    compiled = torch.compile(branching, mode="reduce-overhead")
    for value in (1, 1, 1, -1, -1, -1, 1, -1):
        x = torch.full((2**22,), float(value), device="cuda")
        torch.compiler.cudagraph_mark_step_begin()
        torch.testing.assert_close(compiled(x), branching(x))
        torch.cuda.empty_cache()
    assert cudagraph_trees.get_manager(0).debug_checkpointing_counter > 0
