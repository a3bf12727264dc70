"""One job in one process, for sizing.py and recording.py to launch."""

import argparse
import fcntl
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

TORCH_JOBS = ("train_fixed", "train_varlen", "generate", "vision_multiscale", "graph_batches")
JAX_JOB = "jax_mlp"


def prepare_jax() -> Callable[[], None]:
    import jax
    import jax.numpy as jnp

    def loss(weights: Any, x: Any) -> Any:
        for weight in weights:
            x = jax.nn.gelu(x @ weight)
        return jnp.mean(x**2)

    @jax.jit
    def descend(weights: Any, x: Any) -> Any:
        return jax.tree.map(lambda w, g: w - 0.01 * g, weights, jax.grad(loss)(weights, x))

    def train() -> None:
        key = jax.random.key(0)
        weights = [jax.random.normal(each, (4096, 4096)) / 64 for each in jax.random.split(key, 8)]
        for rows in [16384, 32768] * 4:
            weights = descend(weights, jax.random.normal(key, (rows, 4096)))
        jax.block_until_ready(weights)

    return train


def torch_steps(name: str, *, brief: bool = False) -> Iterator[None]:
    import torch
    from torch_jobs import JOBS

    torch.manual_seed(0)
    yield from JOBS[name](random.Random(1), brief)


def prepare_torch(name: str, snapshot: str | None, cap_gib: float) -> Callable[[], None]:
    import torch

    if name == "vision_multiscale":
        import torchvision  # noqa: F401
    elif name != "graph_batches":
        from transformers import LlamaForCausalLM  # noqa: F401

    def run() -> None:
        if snapshot:
            total = torch.cuda.mem_get_info()[1]
            torch.cuda.set_per_process_memory_fraction(min(cap_gib * 2**30 / total, 1.0))
            torch.cuda.memory._record_memory_history(stacks="python", context="alloc")
        list(torch_steps(name))
        torch.cuda.synchronize()
        if snapshot:
            torch.cuda.memory._dump_snapshot(snapshot)

    return run


def serve_steps(names: list[str]) -> None:
    """Takes a step for each line of input, and prints its job and its seconds."""
    import torch

    for name in names:
        list(torch_steps(name, brief=True))
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # other benchmarks warm up on the same card
    print("warm", flush=True)
    steps = ((name, index) for name in names for index, _ in enumerate(torch_steps(name)))
    for _ in sys.stdin:
        start = time.perf_counter()
        name, index = next(steps, ("done", 0))
        torch.cuda.synchronize()
        print(name, index, time.perf_counter() - start, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="+", choices=(*TORCH_JOBS, JAX_JOB))
    parser.add_argument("--snapshot", help="save PyTorch's memory snapshot here")
    parser.add_argument("--cap-gib", type=float, default=30, help="for PyTorch's cache meanwhile")
    parser.add_argument("--lock", type=Path, help="use the GPU only while holding this file")
    parser.add_argument("--by-step", action="store_true", help=serve_steps.__doc__)
    arguments = parser.parse_args()
    if arguments.by_step:
        serve_steps(arguments.jobs)
        return
    runs = [
        prepare_jax()
        if job == JAX_JOB
        else prepare_torch(job, arguments.snapshot, arguments.cap_gib)
        for job in arguments.jobs
    ]
    if arguments.lock:
        fcntl.flock(os.open(arguments.lock, os.O_CREAT | os.O_RDWR), fcntl.LOCK_EX)
    for run in runs:
        run()


if __name__ == "__main__":
    main()
