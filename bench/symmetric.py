"""Times `empty` plus `rendezvous` on PyTorch's symmetric-memory backend and on ours.

    python bench/symmetric.py [--ranks 2] [--count 100]

Each backend gets processes of its own, which take the GPUs in turn. They start together, and are
timed one after the other. The figures are rank 0's.
"""

import argparse
import os
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm
import torch.multiprocessing
from tables import header, row, spread
from turns import wait_for_turn

import ebballoc.torch

BACKENDS = ("pytorch", "ebballoc")
MIB = 2**20
SMALL_BYTES = 4096
BARRIER_TIMEOUT_MS = 20_000


class Rank:
    def __init__(self, process: int, ranks: int) -> None:
        self.process, self.ranks = process, ranks
        self.backend = BACKENDS[process // ranks]
        firsts = range(0, len(BACKENDS) * ranks, ranks)
        groups = [dist.new_group(list(range(first, first + ranks))) for first in firsts]
        self.group = groups[process // ranks]
        self.small: list[torch.Tensor] = []

    def say(self, text: str) -> None:
        if self.process == 0:
            print(text, flush=True)

    def in_turn(self, measure: Callable[[], Any]) -> list[Any]:
        """Gives each backend's result."""
        for backend in BACKENDS:
            dist.barrier()
            if backend == self.backend:
                result = measure()
                torch.cuda.synchronize()
        everyone = [None] * dist.get_world_size()
        dist.all_gather_object(everyone, result)
        return everyone[:: self.ranks]

    def make(self, size: int, *, barrier: bool = False) -> torch.Tensor:
        tensor = symm.empty(size, dtype=torch.uint8, device=f"cuda:{torch.cuda.current_device()}")
        handle = symm.rendezvous(tensor, self.group)
        if barrier:
            handle.barrier(timeout_ms=BARRIER_TIMEOUT_MS)
            torch.cuda.synchronize()
        return tensor

    def time_first(self) -> list[float]:
        started = time.perf_counter()
        self.small.append(self.make(SMALL_BYTES))
        return [1000 * (time.perf_counter() - started)]

    def time_buffers(self, count: int, *, keep: bool, barrier: bool = False) -> list[float]:
        if barrier:
            self.small.append(self.make(SMALL_BYTES, barrier=True))  # loads its kernel
        kept, times = [], []
        for _ in range(count):
            if not keep:
                kept.clear()
            dist.barrier(self.group)
            started = time.perf_counter()
            kept.append(self.make(4 * MIB, barrier=barrier))
            times.append(1000 * (time.perf_counter() - started))
        return times

    def card_bytes_in_use(self) -> int:
        torch.cuda.synchronize()
        dist.barrier(self.group)
        free, total = torch.cuda.mem_get_info()
        dist.barrier(self.group)
        return total - free

    def hold_small_buffers(self, count: int) -> str:
        # PyTorch's backend takes 2 MiB and a whole export for each, so a tenth shows its rate.
        count = count if self.backend == "ebballoc" else count // 10
        sharing = len(range(0, self.ranks, torch.cuda.device_count()))
        before = self.card_bytes_in_use()
        self.small += [self.make(SMALL_BYTES) for _ in range(count)]
        grown = (self.card_bytes_in_use() - before) / sharing
        asked = count * (SMALL_BYTES + symm.get_signal_pad_size())
        return row(self.backend, f"{count:,}", f"{asked / MIB:.1f}", f"{grown / MIB:.1f}")


def compare(rank: Rank, options: argparse.Namespace) -> None:
    def say_times(case: str, times: list[list[float]]) -> None:
        cells = [cell for ms in times for cell in (spread(ms, 2), f"{statistics.mean(ms):.2f}")]
        theirs, ours = map(statistics.median, times)
        rank.say(row(case, *cells, f"{theirs / ours:.1f}"))

    def time_case(case: str, count: int, **how: bool) -> None:
        times = rank.in_turn(lambda: rank.time_buffers(count, **how))
        say_times(f"{count} of 4 MiB, {case}", times)

    first = rank.in_turn(rank.time_first)
    rank.say(header("backend", "buffers of 4 KiB", "with pads, MiB", "growth on the card, MiB"))
    rank.say("\n".join(rank.in_turn(lambda: rank.hold_small_buffers(options.small))) + "\n")

    titles = "pytorch", "mean", "ebballoc", "mean", "times as fast, by medians"
    rank.say(header(f"ms for a buffer, {options.ranks} ranks", *titles))
    say_times("the first of the process", first)
    time_case("all kept", options.count, keep=True)
    time_case("each freed", options.count, keep=False)
    time_case("all kept, with a barrier", options.waited, keep=True, barrier=True)
    time_case("each freed, with a barrier", options.waited, keep=False, barrier=True)


def run_rank(process: int, options: argparse.Namespace) -> None:
    if BACKENDS[process // options.ranks] == "ebballoc":
        ebballoc.torch.use_symmetric_memory()
    torch.cuda.set_device(process % options.ranks % torch.cuda.device_count())
    torch.empty(1, device="cuda")
    # `empty` calls this, and the first call imports for seconds on either backend.
    torch._prims_common.make_contiguous_strides_for((1,))
    everyone = len(BACKENDS) * options.ranks
    dist.init_process_group(
        "gloo", f"tcp://127.0.0.1:{options.port}", rank=process, world_size=everyone
    )
    rank = Rank(process, options.ranks)
    dist.barrier()
    if process == 0:
        wait_for_turn()
    compare(rank, options)
    rank.small.clear()
    dist.barrier()
    dist.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--count", type=int, default=100, help="buffers of 4 MiB to time")
    parser.add_argument("--waited", type=int, default=20, help="the same, with a first barrier")
    parser.add_argument("--small", type=int, default=1000, help="buffers of 4 KiB to hold")
    parser.add_argument("--port", type=int, default=29531, help="of the store, on this host")
    options = parser.parse_args()
    os.environ["TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES"] = "1"
    os.environ["EBB_RELEASE_DELAY"] = "never"  # or it would run during the other backend's turn
    torch.multiprocessing.spawn(run_rank, (options,), len(BACKENDS) * options.ranks)


if __name__ == "__main__":
    main()
