import importlib.util
import shutil
from pathlib import Path

import pytest

import ebballoc
from pytorch import run_cases
from support import ROOT, run


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
@pytest.mark.parametrize("name", ["sharing", "symmetric"])
def test_pytorch_cases(name):
    run_cases(name, {})


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_kernel_all_reduces_through_peer_pointers(tmp_path):
    library = Path(ebballoc.get_library())
    run(
        *("nvcc", "-arch=native", "-I", ebballoc.get_include(), ROOT / "examples/all_reduce.cu"),
        *("-Xlinker", library, "-Xlinker", f"-rpath={library.parent}", "-o", tmp_path / "program"),
    )
    for ranks in (2, 4):
        assert run(tmp_path / "program", ranks).stdout.count("all sums are exact") == ranks
