"""Runs bench/mixed_job.py on three allocators, and prints its peak device memory and its time.

The memory is what NVML charges to the process, sampled every 10 ms, and includes the CUDA context.
The three processes take turns, and the time is the median of the rounds after a warm-up.
Further arguments go to the job.
"""

import json
import os
import select
import subprocess
import sys
from pathlib import Path
from typing import Any

import pynvml
from tables import header, mib, row, spread, yes_or_no
from turns import wait_for_turn

JOB = [sys.executable, str(Path(__file__).with_name("mixed_job.py")), *sys.argv[1:]]
ROUNDS, EPOCHS = 5, 3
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
    "ebballoc": ([sys.executable, "-m", "ebballoc", "run", "--quiet", "--", *JOB], {}),
}


class Job:
    def __init__(self, command: list[str], variables: dict[str, str]) -> None:
        env, pipe = {**os.environ, **COMMON, **variables}, subprocess.PIPE
        self.process = subprocess.Popen(command, env=env, stdin=pipe, stdout=pipe, bufsize=0)
        self.peak = 0

    def answer(self) -> bytes:
        assert self.process.stdout
        return self.process.stdout.readline() or sys.exit(f"{self.process.args!r} failed")

    def run(self, card: Any, epochs: int) -> Any:
        assert self.process.stdin
        self.process.stdin.write(b"%d\n" % epochs)
        done = False
        while not done:
            done = bool(select.select([self.process.stdout], [], [], 0.01)[0])
            for process in pynvml.nvmlDeviceGetComputeRunningProcesses(card):
                if process.pid == self.process.pid:
                    self.peak = max(self.peak, process.usedGpuMemory)
        result = json.loads(self.answer())
        if not self.peak:
            sys.exit("NVML does not list the job: it cannot see the process ids of some containers")
        return result


def compare(jobs: dict[str, Job]) -> None:
    pynvml.nvmlInit()
    card = pynvml.nvmlDeviceGetHandleByIndex(0)
    for job in jobs.values():
        job.run(card, 1)
    rounds = [{name: job.run(card, EPOCHS) for name, job in jobs.items()} for _ in range(ROUNDS)]

    print(header("allocator", "peak MiB", "ms for an epoch", "same results"))
    for name, job in jobs.items():
        times = [results[name]["seconds"] / EPOCHS * 1000 for results in rounds]
        same = rounds[-1][name]["digest"] == rounds[-1]["own"]["digest"]
        print(row(name, mib(job.peak), spread(times, 1), yes_or_no(same)))


def main() -> None:
    jobs = {name: Job(*how) for name, how in ALLOCATORS.items()}
    try:
        for job in jobs.values():
            job.answer()
        wait_for_turn()
        compare(jobs)
    finally:
        for job in jobs.values():
            job.process.kill()
        for job in jobs.values():
            job.process.wait()


if __name__ == "__main__":
    main()
