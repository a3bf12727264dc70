"""The examples under compute-sanitizer, which also reports every driver call that fails."""

import shutil
import sys
from pathlib import Path

import pytest

import ebballoc
from gpu.nvcc import build
from support import ROOT, run

pytestmark = pytest.mark.skipif(
    not shutil.which("compute-sanitizer"), reason="needs compute-sanitizer"
)


def sanitize(*command, status=0):
    tool = ("compute-sanitizer", "--target-processes", "all", "--error-exitcode", 99)
    return run(*tool, *command, status=status, timeout=300).stdout


@pytest.mark.parametrize("name", ["hello.c", "share_block.c", "all_reduce.cu"])
def test_an_example_is_clean(tmp_path, name):
    assert "ERROR SUMMARY: 0 errors" in sanitize(build(ROOT / "examples" / name, tmp_path))


def test_the_team_on_pytorch_is_clean():
    pytest.importorskip("torch")
    torchrun = (sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2)
    on_this_host = ("--standalone", "--local-addr", "127.0.0.1")
    output = sanitize(*torchrun, *on_this_host, ROOT / "examples/team_torch.py")
    assert "ERROR SUMMARY: 0 errors" in output


@pytest.mark.skipif(not shutil.which("mpicc"), reason="needs MPI")
def test_the_team_on_mpi_is_clean(tmp_path):
    library, program = Path(ebballoc.get_library()), tmp_path / "program"
    run(
        *("mpicc", "-I", ebballoc.get_include(), ROOT / "examples/team_mpi.c", "-o", program),
        *(library, f"-Wl,-rpath,{library.parent}"),
    )
    as_root = ("env", "OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1")
    output = sanitize(*as_root, "mpiexec", "-n", 2, program)
    assert output.count("reached rank") == 2
    assert "ERROR SUMMARY: 0 errors" in output


def test_a_write_to_memory_that_went_back_is_reported(tmp_path):
    source = tmp_path / "stray.cu"
    source.write_text(
        """
        #include <ebballoc/ebballoc.h>
        __global__ void poke(int *word) { *word = 1; }
        int main()
        {
            ebb_pool *pool;
            void *kept, *freed;
            if (ebb_device_pool(0, &pool) || ebb_alloc(pool, 8 << 20, 0, &kept) ||
                ebb_alloc(pool, 8 << 20, 0, &freed) || ebb_free(pool, freed, 0) ||
                ebb_pool_trim(pool))
                return 1;
            poke<<<1, 1>>>(static_cast<int *>(freed));
            cudaDeviceSynchronize();
        }
        """
    )
    assert "Invalid __global__ write" in sanitize(build(source, tmp_path), status=99)
