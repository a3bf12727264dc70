"""Times PyTorch jobs on ours and on the default allocator, which take each step in turn.

So both meet the same state of a host whose speed drifts. Every step ends with a wait for the GPU,
which hides less of an allocator's time than a free run does.
"""

import argparse
import contextlib
import multiprocessing
import os
import random
import statistics
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor

from tables import header, row, spread
from torch_allocators import freeze, positive, settle, start, warm_up
from torch_tables import DEFAULT, ONE_STREAM, OURS
from turns import wait_for_turn

JOBS = (*ONE_STREAM, "serving")
CORES = 4  # the same for all, as the cores of a virtual machine differ
STEPS: list[Iterator[None]] = []

# ---- In each allocator's process ----


def start_from(folder: str | None, allocator: str) -> None:
    if folder:
        sys.path.insert(0, folder)
    start(allocator)


def keep_to(cores: list[int]) -> None:
    for thread in os.scandir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)


def begin_pass(job: str, cold: bool) -> None:
    import torch
    import torch_jobs

    STEPS.clear()
    torch.manual_seed(0)
    STEPS.append(torch_jobs.JOBS[job](random.Random(1), False))
    next(STEPS[0])
    settle(empty_cache=cold)
    torch.cuda.reset_peak_memory_stats()


def take_step() -> float | None:
    import torch

    began = time.perf_counter()
    if next(STEPS[0], True):
        return None
    torch.cuda.synchronize()
    return time.perf_counter() - began


def held_over_need() -> float:
    import torch

    stats = torch.cuda.memory_stats()
    return float(stats["reserved_bytes.all.peak"] / stats["requested_bytes.all.peak"])


# ---- In the main process ----


def time_pass(workers: dict[str, ProcessPoolExecutor], job: str, cold: bool) -> dict[str, float]:
    order, seconds = list(workers), dict.fromkeys(workers, 0.0)
    for future in [worker.submit(begin_pass, job, cold) for worker in workers.values()]:
        future.result()
    while True:
        step = {name: workers[name].submit(take_step).result() for name in order}
        if step[OURS] is None:
            return seconds
        seconds = {name: total + (step[name] or 0) for name, total in seconds.items()}
        order.append(order.pop(0))


def compare(workers: dict[str, ProcessPoolExecutor], repeats: int) -> None:
    others = [name for name in workers if name != OURS]
    titles = [f"{state}, over {name}" for state in ("warm", "cold") for name in others]
    print(header("our time", *titles, "seconds warm", "held over need"), flush=True)
    medians = []
    for job in JOBS:
        passes = [time_pass(workers, job, cold=not turn) for turn in range(1 + repeats)]
        ratios = [
            [each[OURS] / each[name] for each in some]
            for some in (passes[1:], passes[:1])
            for name in others
        ]
        warm = statistics.median(each[OURS] for each in passes[1:])
        held = workers[OURS].submit(held_over_need).result()
        print(row(job, *(spread(r, 3) for r in ratios), f"{warm:.2f}", f"{held:.3f}"), flush=True)
        for worker in workers.values():
            worker.submit(settle).result()
        medians.append(list(map(statistics.median, ratios)))
        if len(medians) == len(ONE_STREAM):
            means = [f"{statistics.geometric_mean(c):.3f}" for c in zip(*medians, strict=True)]
            print(row("*geometric mean of these four*", *means, "", ""), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=positive, default=5, help="warm passes of a job")
    parser.add_argument(
        "--beside",
        nargs=2,
        metavar=("NAME", "FOLDER"),
        help="also time the ebballoc that `pip install --target` has put there",
    )
    options = parser.parse_args()
    starts = {OURS: (None, OURS), DEFAULT: (None, DEFAULT)}
    if options.beside:
        starts[options.beside[0]] = (options.beside[1], OURS)

    spawn, cores = multiprocessing.get_context("spawn"), sorted(os.sched_getaffinity(0))[-CORES:]
    with contextlib.ExitStack() as stack:
        workers = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in starts}
        ready = [
            worker.submit(*task)
            for name, worker in workers.items()
            for task in ((start_from, *starts[name]), (warm_up, JOBS), (freeze,), (keep_to, cores))
        ]
        for future in ready:
            future.result()
        wait_for_turn()
        compare(workers, options.repeats)


if __name__ == "__main__":
    main()
