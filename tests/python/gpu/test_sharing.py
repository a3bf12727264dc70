import importlib.util

import pytest

from gpu.nvcc import build
from pytorch import run_cases
from support import ROOT, run


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
@pytest.mark.parametrize("name", ["sharing", "symmetric"])
def test_pytorch_cases(name):
    run_cases(name, {})


def test_a_kernel_all_reduces_through_peer_pointers(tmp_path):
    program = build(ROOT / "examples/all_reduce.cu", tmp_path)
    for ranks in (2, 4):
        assert run(program, ranks).stdout.count("all sums are exact") == ranks
