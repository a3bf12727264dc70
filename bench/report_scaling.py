"""Times `ebballoc report` on made-up traces of 1 and 10 million events, and gives its memory."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from typing import TextIO

from tables import header, row, spread

LIVE_BLOCKS = 2000


def write_trace(file: TextIO, events: int) -> None:
    """Blocks of 256 bytes to 64 MiB that are freed at random, at 50,000 events a second."""
    rng = random.Random(1)
    live: list[tuple[int, int]] = []
    file.write("Thread,Time,Action,Pointer,Size,Stream\n")
    for index in range(1, events + 1):
        if len(live) < LIVE_BLOCKS:
            action, block = "allocate", (index << 8, int(2 ** rng.uniform(8, 26)))
            live.append(block)
        else:
            action, block = "free", live.pop(rng.randrange(LIVE_BLOCKS))
        file.write(f"1,{index / 50_000:.6f},{action},{block[0]:#x},{block[1]},0x0\n")
    file.flush()


def time_report(path: str) -> tuple[float, int]:
    """Seconds, and the peak of host memory in MiB."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "ebballoc", "report", path]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("the report failed")
    return time.perf_counter() - start, usage.ru_maxrss >> 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    repeats = parser.parse_args().repeats
    print(header("events", "seconds", "peak host memory, MiB"))
    for events in 1_000_000, 10_000_000:
        with tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
            write_trace(file.file, events)
            seconds, peaks = zip(*(time_report(file.name) for _ in range(repeats)), strict=True)
        print(row(f"{events:,}", spread(seconds, 1), max(peaks)))


if __name__ == "__main__":
    main()
