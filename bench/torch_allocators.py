"""Compares PyTorch's allocators on real jobs: the memory that they hold, and the time they take.

Each allocator has a process of its own. They warm up together, and then take turns on the card.
"""

import argparse
import contextlib
import ctypes
import gc
import itertools
import json
import multiprocessing
import os
import random
import sys
import time
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

from torch_tables import report
from turns import wait_for_turn

SETTINGS = {
    "ebballoc": "",
    "default": "",
    "expandable_segments": "expandable_segments:True",
    "cudaMallocAsync": "backend:cudaMallocAsync",
}
MOST_WASTE = 4.5  # two allocators together hold less than so many times what the first does
PAIRS = {"one size": False, "random sizes and order": True}
THREADS = {  # how many, and the live blocks of each
    "1 thread": (1, 1000),
    "8 threads": (8, 1000),
    "1 thread with 2 blocks": (1, 2),
    "8 threads with 2 blocks each": (8, 2),
}
COUNTERS = ("_calls", "_chunks", "_waits", "_ns")  # how the names of the pool's counters end

# ---- In each allocator's process, which must not import torch before `start` ----


def start(variant: str) -> tuple[str, int, list[str]]:
    os.environ.pop("PYTORCH_ALLOC_CONF", None)
    allocator, *variables = variant.split(",")
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = SETTINGS[allocator]
    os.environ["EBB_RELEASE_DELAY"] = "never"  # or the pool would go cold between its turns
    os.environ.update(variable.split("=", 1) for variable in variables)
    import torch
    from torch_jobs import JOBS

    if allocator == "ebballoc":
        import ebballoc.torch

        ebballoc.torch.install()
        if not ebballoc.torch.is_installed():
            raise RuntimeError("EBB_DISABLE is set")
    card = torch.cuda.get_device_properties()
    return f"{card.name}, torch {torch.__version__}", card.total_memory, list(JOBS)


def settle(*, empty_cache: bool = True) -> None:
    import torch

    gc.collect()
    torch.cuda.synchronize()
    if empty_cache:
        torch.cuda.empty_cache()


def warm_up(jobs: list[str]) -> list[str]:
    """Returns the jobs that failed, perhaps because the other processes left no room."""
    import torch
    from torch_jobs import JOBS

    failed = []
    for job in jobs:
        try:
            for _ in JOBS[job](random.Random(1), True):
                if torch.cuda.memory_reserved() > 4 * 2**30:
                    torch.cuda.empty_cache()
        except Exception:
            traceback.print_exc()
            failed.append(job)
        settle()
    return failed


def freeze() -> None:
    """Each later collection would walk the libraries' objects, for a quarter of a second."""
    gc.collect()
    gc.freeze()


def pool_counters() -> dict[str, int]:
    import ebballoc.torch

    if not ebballoc.torch.is_installed():
        return {}
    return {
        name: count for name, count in vars(ebballoc.stats()).items() if name.endswith(COUNTERS)
    }


def timed_pass(job: str, cold: bool) -> dict[str, Any]:
    import torch
    from torch_jobs import JOBS

    torch.manual_seed(0)
    steps = JOBS[job](random.Random(1), False)
    next(steps)
    settle(empty_cache=cold)
    torch.cuda.reset_peak_memory_stats()
    before = pool_counters()

    def mark() -> Any:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    began = time.perf_counter()
    marks = [mark(), *(mark() for _ in steps)]
    torch.cuda.synchronize()
    seconds = time.perf_counter() - began

    stats = torch.cuda.memory_stats()
    gc.collect()
    return {
        "seconds": seconds,
        "need": stats["requested_bytes.all.peak"] or stats["allocated_bytes.all.peak"],
        "held": stats["reserved_bytes.all.peak"],
        **{name: count - before[name] for name, count in pool_counters().items()},
        "steps_ms": [round(a.elapsed_time(b), 1) for a, b in itertools.pairwise(marks)],
    }


def digest() -> str:
    from torch_jobs import deterministic_digest

    value = deterministic_digest()
    settle()
    return value


def pair_library() -> ctypes.CDLL:
    from ebballoc.torch import _build

    source = Path(__file__).with_name("torch_pair.cpp")
    library = _build.load("pair", [source], libraries=["c10", "c10_cuda"])
    library.pair_nanoseconds.restype = library.million_pairs_a_second.restype = ctypes.c_double
    library.pair_nanoseconds.argtypes = [ctypes.c_bool]
    return library


def time_pairs(rounds: int) -> dict[str, list[float]]:
    measure = pair_library().pair_nanoseconds
    times = {name: [measure(churn) for _ in range(rounds)] for name, churn in PAIRS.items()}
    settle()
    return times


def time_threads(rounds: int) -> dict[str, list[float]]:
    measure = pair_library().million_pairs_a_second
    rates = {name: [measure(*load) for _ in range(rounds)] for name, load in THREADS.items()}
    settle()
    return rates


# ---- In the main process ----


def compare(workers: dict[str, ProcessPoolExecutor], options: argparse.Namespace) -> dict[str, Any]:
    def together(function: Callable[..., Any], *arguments: Any) -> dict[str, Any]:
        futures = {name: worker.submit(function, *arguments) for name, worker in workers.items()}
        return {name: future.result() for name, future in futures.items()}

    def alone(name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        return workers[name].submit(function, *arguments).result()

    def log(text: str) -> None:
        print(f"{time.monotonic() - began:6.1f} s  {text}", file=sys.stderr, flush=True)

    began = time.monotonic()
    started = [worker.submit(start, name) for name, worker in workers.items()]
    machine, capacity, known = [future.result() for future in started][-1]
    jobs = options.jobs or known
    if unknown := set(jobs) - set(known):
        sys.exit(f"unknown jobs: {', '.join(sorted(unknown))}. There are: {', '.join(known)}")
    log("started")

    together(time_pairs, 0)
    crowded_out = together(warm_up, jobs)
    results = {"machine": machine, "digests": together(digest), "jobs": {}, "failed": []}
    together(freeze)
    log("warmed up")
    wait_for_turn()
    while options.wait_for and not options.wait_for.exists():
        time.sleep(0.1)
    for name in workers:
        alone(name, warm_up, crowded_out[name])
    results["pair_ns"] = {name: alone(name, time_pairs, 5) for name in workers}
    results["thread_rates"] = {name: alone(name, time_threads, 5) for name in workers}
    log(json.dumps(results))

    def time_job(job: str) -> dict[str, list[Any]]:
        def take_turns(names: list[str], turns: range) -> None:
            """Pass 0 starts from an empty cache, and each later one from what the last left."""
            for turn in turns:
                for name in reversed(names) if turn % 2 else names:
                    passes[name].append(alone(name, timed_pass, job, turn == 0))
                    log(f"{job} {name} {json.dumps(passes[name][-1])}")

        passes: dict[str, list[Any]] = {name: [] for name in workers}
        waiting = list(workers)
        while waiting:
            group = [waiting.pop(0)]
            take_turns(group, range(1))
            # Alternating with the default evens out drift, if the card has room for both caches.
            if "default" in waiting and passes[group[0]][0]["held"] * MOST_WASTE < capacity:
                group.append(waiting.pop(waiting.index("default")))
                take_turns(group[1:], range(1))
            repeats = options.peer_repeats if SETTINGS.get(group[0]) else options.repeats
            take_turns(group, range(1, 1 + repeats))
            for name in group:
                alone(name, settle)
        return passes

    for job in jobs:
        try:
            results["jobs"][job] = time_job(job)
        except Exception:
            traceback.print_exc()
            results["failed"].append(job)
            together(settle)
        if options.json:
            unfinished = options.json.with_name(f"{options.json.name}.new")
            unfinished.write_text(json.dumps(results))
            unfinished.replace(options.json)
    return results


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def variant(text: str) -> str:
    allocator, *variables = text.split(",")
    if allocator not in SETTINGS or not all(variable.find("=") > 0 for variable in variables):
        raise argparse.ArgumentTypeError(f"expected one of {', '.join(SETTINGS)}[,NAME=VALUE...]")
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", help="default: all in torch_jobs.py")
    parser.add_argument(
        "--allocators",
        nargs="+",
        type=variant,
        default=list(SETTINGS),
        help=f"of {', '.join(SETTINGS)}; variables may follow, as in ebballoc,EBB_CHUNK=16MiB",
    )
    parser.add_argument("--wait-for", type=Path, help="start timing only once this file exists")
    parser.add_argument("--repeats", type=positive, default=5, help="warm passes of a job")
    parser.add_argument("--peer-repeats", type=positive, default=3, help="the same for the peers")
    parser.add_argument("--json", type=Path, help="write every pass here")
    options = parser.parse_args()

    with contextlib.ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = {
            name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in options.allocators
        }
        results = compare(workers, options)
        if results["jobs"]:
            print(report(results))
    if results["failed"]:
        sys.exit(f"these jobs failed: {', '.join(results['failed'])}")
    if len(set(results["digests"].values())) > 1:
        sys.exit("the deterministic job's results differ between allocators")


if __name__ == "__main__":
    main()
