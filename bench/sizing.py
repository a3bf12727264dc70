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
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import Any

from sizing_job import JAX_JOB, TORCH_JOBS
from tables import header, mib, row

EBBALLOC = [sys.executable, "-m", "ebballoc"]
TOLERANCE = 0.02
TIGHT = 0.97
WRONG = "WRONG: "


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


def verdict(good: bool, text: str) -> str:
    return text if good else WRONG + text


def check(job: str, folder: Path, lock: list[str], threads: ThreadPoolExecutor) -> list[str]:
    program = [sys.executable, Path(__file__).with_name("sizing_job.py"), job, *lock]
    trace, tight_trace = folder / f"{job}.csv", folder / f"{job}-tight.csv"
    snapshot = folder / f"{job}.pickle"

    def on_pool(*flags: Any) -> subprocess.CompletedProcess[str]:
        done = run([*EBBALLOC, "run", *flags, "--", *program])
        print(f"{job} {flags}: exit {done.returncode}\n{done.stderr[-3000:]}", file=sys.stderr)
        return done

    if job != JAX_JOB:
        on_default = threads.submit(run, [*program, "--snapshot", snapshot], must_succeed=True)
    free = on_pool("--trace", trace)
    advice = re.search(r"with --limit (\S+)", free.stderr)
    if free.returncode or not advice:
        raise RuntimeError("it fails without a limit")
    recorded = report(trace)
    need, held = recorded["need_bytes"], recorded["original_peak_held_bytes"]
    advised = threads.submit(on_pool, "--limit", advice[1])
    tight = threads.submit(on_pool, "--limit", int(TIGHT * need), "--trace", tight_trace)

    if job != JAX_JOB:
        on_default.result()
    source = trace if job == JAX_JOB else snapshot
    ratio = report(source)["peak_held_bytes"] / held
    finished = advised.result().returncode == 0
    if tight.result().returncode:
        refused = re.search(r"\d+ request\(s\) failed", tight.result().stderr) is not None
        squeezed = verdict(refused, "out of memory" if refused else "another failure")
    else:
        share = report(tight_trace)["need_bytes"] / need
        squeezed = verdict(share <= TIGHT, f"gets by on {share:.3f} x need")
    return [
        *(job, mib(need), mib(held), verdict(abs(ratio - 1) <= TOLERANCE, f"{ratio:.3f}")),
        *(verdict(finished, "finishes" if finished else "fails"), squeezed),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=[*TORCH_JOBS, JAX_JOB])
    parser.add_argument("--keep", type=Path, help="a folder for the traces and snapshots")
    parser.add_argument("--together", action="store_true", help="let the runs share a large card")
    parser.add_argument("--lanes", type=int, default=1, help="let so many runs share the card")
    arguments = parser.parse_args()
    lanes = len(arguments.jobs) if arguments.together else arguments.lanes
    if lanes > 1:
        print(f"Up to {lanes} runs shared the card.\n")
    limits = "under the recommended limit", f"under {TIGHT} x need"
    print(header("job", "need, MiB", "held, MiB", "prediction over held", *limits))

    good = True
    # The processes start up side by side, and those of a lane take turns on the GPU.
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(32) as threads:
        folder, checks = arguments.keep or Path(scratch), {}
        for index, job in enumerate(arguments.jobs):
            lock = [] if arguments.together else ["--lock", f"{scratch}/lane{index % lanes}"]
            checks[threads.submit(check, job, folder, lock, threads)] = job
        for each in as_completed(checks):
            if error := each.exception():
                print(f"{checks[each]}: {error!r}", file=sys.stderr)
                line = row(checks[each], "", "", verdict(False, "a run failed"), "", "")
            else:
                line = row(*each.result())
            print(line)
            good &= WRONG not in line
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
