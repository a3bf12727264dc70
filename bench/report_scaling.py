"""Times `ebballoc report` on made-up traces of 1 and 10 million events, and gives its memory."""

import os
import random
import subprocess
import sys
import tempfile
import time
from typing import TextIO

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


def main() -> None:
    for events in 1_000_000, 10_000_000:
        with tempfile.NamedTemporaryFile("w", suffix=".csv") as file:
            write_trace(file.file, events)
            start = time.perf_counter()
            command = [sys.executable, "-m", "ebballoc", "report", file.name]
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as child:
                _, status, usage = os.wait4(child.pid, 0)
            if status:
                sys.exit("the report failed")
            print(
                f"{events:>10,} events: {time.perf_counter() - start:5.1f} s, "
                f"{usage.ru_utime + usage.ru_stime:5.1f} s of CPU, {usage.ru_maxrss >> 10} MiB"
            )


if __name__ == "__main__":
    main()
