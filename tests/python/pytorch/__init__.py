"""Cases for PyTorch with the allocator replaced.

That must happen before CUDA starts, so each cases_*.py file runs under a pytest of its own. Most
move data only by copies, and run on the emulator (through runtime.c) as well as on a GPU.
"""

import sys
from pathlib import Path

from support import run

HERE = Path(__file__).parent


def run_cases(name, env, timeout=600):
    done = run(
        *(sys.executable, "-m", "pytest", "--noconftest", "-p", "pytorch.plugin", "-v"),
        *("-p", "no:cacheprovider", "--tb=short", HERE / f"cases_{name}.py"),
        env={"EBB_LIMIT": "8GiB", **env},
        timeout=timeout,
    )
    print(done.stdout)
