"""Replays the bundled traces: on the emulator in three ways, or on a GPU beside its own count."""

import argparse
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from sizing_job import TORCH_JOBS
from tables import header, mib, row

TRACES = Path(__file__).with_name("traces")
OUT_OF_MEMORY = 1  # the exit status of ebb-replay
HEADROOM = 1.01


def replay(options: argparse.Namespace, trace: str, *flags: str) -> Any:
    """None if a `--limit` was too low."""
    command = [options.program, "--driver", options.driver, "--json", *flags]
    command.append(TRACES / f"{trace}.csv.xz")
    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if done.returncode == OUT_OF_MEMORY and "--limit" in flags:
        return None
    if done.returncode:
        sys.exit(f"the replay of {trace} ended with status {done.returncode}")
    return json.loads(done.stdout)


def held_over_need(result: Any) -> str:
    return f"{result['peak_held_bytes'] / result['need_bytes']:.3f}"


def print_emulated(options: argparse.Namespace) -> None:
    def cells(trace: str) -> list[object]:
        once = replay(options, trace)
        looped = replay(options, trace, "--loops", str(options.loops))
        limited = replay(options, trace, "--limit", str(int(HEADROOM * once["need_bytes"])))
        return [
            *(trace, mib(once["need_bytes"]), held_over_need(once)),
            *(f"{once['map_calls']:,}", once["host_waits"], held_over_need(looped)),
            "finishes" if limited else "OUT OF MEMORY",
        ]

    titles = "trace", "need, MiB", "held over need", "map calls", "host waits"
    print(header(*titles, f"held over need, {options.loops} loops", f"under {HEADROOM} x need"))
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:
        for each in threads.map(cells, TORCH_JOBS):
            print(row(*each))


def print_on_gpu(options: argparse.Namespace) -> None:
    sizes = {
        "need, MiB": "need_bytes",
        "peak held": "peak_held_bytes",
        "the driver's count then": "driver_bytes_at_peak",
        "its count after the trim": "driver_bytes_after_trim",
    }
    print(header("trace", *sizes, "GiB verified"))
    for trace in TORCH_JOBS:
        result = replay(options, trace, "--verify")
        verified = f"{result['verified_bytes'] / 2**30:,.0f}"
        print(row(trace, *(mib(result[key]) for key in sizes.values()), verified))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("driver", choices=("emulated", "cuda"))
    parser.add_argument("program", type=Path, help="the path of ebb-replay")
    parser.add_argument("--loops", type=int, default=100, help="on the emulator")
    options = parser.parse_args()
    (print_emulated if options.driver == "emulated" else print_on_gpu)(options)


if __name__ == "__main__":
    main()
