"""Checks on a GPU that the summary of `ebballoc run` and `ebballoc report` tell the truth.

Each job runs freely, then under the limit that its summary recommends, then under 0.97 x its
need. A PyTorch job also runs on PyTorch's own allocator, to see what its snapshot predicts.
"""

import argparse
import functools
import json
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from sizing_job import JAX_JOB, TORCH_JOBS

EBBALLOC = [sys.executable, "-m", "ebballoc"]
TOLERANCE = 0.02


def run(command: list[Any], *, must_succeed: bool = False) -> subprocess.CompletedProcess[str]:
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
    if must_succeed and done.returncode:
        raise RuntimeError(f"exit {done.returncode}: {done.stderr[-2000:]}")
    return done


@functools.cache
def card_bytes() -> int:
    info = json.loads(run([*EBBALLOC, "info", "--json"], must_succeed=True).stdout)
    return int(info["driver"]["devices"][0]["total_bytes"])


def report(path: Path) -> Any:
    command = [*EBBALLOC, "report", "--json", "--card", card_bytes(), path]
    return json.loads(run(command, must_succeed=True).stdout)


def verdict(job: str, good: bool, text: str) -> bool:
    print(f"{job:18} {'ok  ' if good else 'FAIL'} {text}", flush=True)
    return good


def check(job: str, folder: Path, lock: list[str], threads: ThreadPoolExecutor) -> bool:
    program = [sys.executable, Path(__file__).with_name("sizing_job.py"), job, *lock]
    trace, tight_trace = folder / f"{job}.csv", folder / f"{job}-tight.csv"
    snapshot = folder / f"{job}.pickle"

    def on_pool(*flags: Any) -> subprocess.CompletedProcess[str]:
        return run([*EBBALLOC, "run", *flags, "--", *program])

    if job != JAX_JOB:
        on_default = threads.submit(run, [*program, "--snapshot", snapshot], must_succeed=True)
    free = on_pool("--trace", trace)
    advice = re.search(r"with --limit (\S+)", free.stderr)
    if free.returncode or not advice:
        return verdict(job, False, f"without a limit: {free.stderr[-2000:]}")
    print(free.stderr[free.stderr.rindex("ebballoc: process") :], end="", flush=True)
    recorded = report(trace)
    need, held = recorded["need_bytes"], recorded["original_peak_held_bytes"]
    advised = threads.submit(on_pool, "--limit", advice[1])
    tight = threads.submit(on_pool, "--limit", int(0.97 * need), "--trace", tight_trace)

    if job != JAX_JOB:
        on_default.result()
    source = trace if job == JAX_JOB else snapshot
    ratio = report(source)["peak_held_bytes"] / held
    text = (
        f"need {need >> 20} MiB, held {held >> 20} MiB; {source.name} predicts {ratio:.4f} x that"
    )
    results = [verdict(job, abs(ratio - 1) <= TOLERANCE, text)]

    status = advised.result().returncode
    results.append(verdict(job, status == 0, f"--limit {advice[1]}: exit {status}"))
    if tight.result().returncode:
        failure = re.search(r"\d+ request\(s\) failed.*", tight.result().stderr)
        text = failure[0] if failure else tight.result().stderr[-2000:]
        results.append(verdict(job, failure is not None, f"0.97 x need: {text}"))
    else:
        share = report(tight_trace)["need_bytes"] / need
        results.append(verdict(job, share <= 0.97, f"0.97 x need: ran, in {share:.3f} x need"))
    return all(results)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=[*TORCH_JOBS, JAX_JOB])
    parser.add_argument("--keep", type=Path, help="a folder for the traces and snapshots")
    parser.add_argument("--together", action="store_true", help="let the runs share a large card")
    arguments = parser.parse_args()
    # The processes start up side by side, and take turns on the GPU.
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(32) as threads:
        folder = arguments.keep or Path(scratch)
        lock = [] if arguments.together else ["--lock", str(Path(scratch, "gpu"))]
        checks = [threads.submit(check, job, folder, lock, threads) for job in arguments.jobs]
        results = [each.result() for each in checks]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
