"""Runs bench/mixed_job.py on three allocators, and prints its peak device memory and its time.

The memory is what NVML charges to the process, sampled every 10 ms, and includes the CUDA context.
Further arguments go to the job.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import pynvml

JOB = [sys.executable, str(Path(__file__).with_name("mixed_job.py")), "--wait", *sys.argv[1:]]
COMMON = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # or JAX alone would take 75% of the card
    "XLA_FLAGS": "--xla_gpu_autotune_level=0",  # so that every run picks the same kernels
}
ALLOCATORS = {
    "own": (JOB, {}),
    "cudaMallocAsync": (
        [*JOB, "--cupy-async"],
        {
            "PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync",
            "XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async",
        },
    ),
    "ebballoc": ([sys.executable, "-m", "ebballoc", "run", "--", *JOB], {}),
}


def start(command: list[str], variables: dict[str, str]) -> subprocess.Popen[str]:
    environment = {**os.environ, **COMMON, **variables}
    pipe = subprocess.PIPE
    return subprocess.Popen(command, env=environment, stdin=pipe, stdout=pipe, text=True)


def finish(job: subprocess.Popen[str], card: Any) -> dict[str, Any]:
    assert job.stdin and job.stdout
    peak = 0
    print(file=job.stdin, flush=True)
    while job.poll() is None:
        for process in pynvml.nvmlDeviceGetComputeRunningProcesses(card):
            if process.pid == job.pid:
                peak = max(peak, process.usedGpuMemory)
        time.sleep(0.01)
    if job.returncode:
        sys.exit(f"the job failed with status {job.returncode}")
    if not peak:
        sys.exit("NVML does not list the job: it cannot see the process ids of some containers")
    return {**json.loads(job.stdout.read()), "peak": peak}


def main() -> None:
    pynvml.nvmlInit()
    card = pynvml.nvmlDeviceGetHandleByIndex(0)
    # The imports run side by side, and the jobs one after another.
    jobs = {name: start(*how) for name, how in ALLOCATORS.items()}
    try:
        for job in jobs.values():
            assert job.stdout
            job.stdout.readline()
        print(pynvml.nvmlDeviceGetName(card))
        print(f"{'allocator':<16}{'peak MiB':>10}{'seconds':>10}  results")
        for name, job in jobs.items():
            result = finish(job, card)
            row = f"{result['peak'] >> 20:>10}{result['seconds']:>10.3f}  {result['digest']}"
            print(f"{name:<16}{row}", flush=True)
    finally:
        for job in jobs.values():
            job.kill()


if __name__ == "__main__":
    main()
