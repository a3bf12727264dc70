"""A loop of reinforcement learning, in which vLLM and a trainer share a card by sleeping in turns.

It runs on vLLM's own sleep with `.to("cpu")` in the trainer, and under `ebballoc run`. It needs
the card alone.
"""

import argparse
import contextlib
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from gated import Job
from tables import header, mib, row, spread, yes_or_no
from turns import wait_for_turn

JOB = Path(__file__).with_name("rl_loop_job.py")
ALLOCATORS = {"own": False, "ebballoc": True}
CACHE = {"gpu_memory_utilization": 0.25, "kv_cache_memory_bytes": 16 * 2**30}
START_SECONDS, ROUND_SECONDS = 90, 5
NOT_SLEEP = "generate", "train", "update"
TITLES = (
    *("allocator", "weights arrive", "card's peak, MiB", "peak in generation", "both asleep"),
    *("drift on the card", "drift on the host", "first round, s", "later rounds"),
    *("of which sleeps and wakes", "and the update"),
)


def cells(result: dict[str, Any]) -> list[str]:
    first, *later = rounds = result["rounds"]
    totals = [sum(each["seconds"].values()) for each in later]
    sleeps = [
        sum(seconds for step, seconds in each["seconds"].items() if step not in NOT_SLEEP)
        for each in later
    ]
    return [
        yes_or_no(result["updated"]),
        mib(max(max(each["peaks"].values()) for each in rounds)),
        mib(max(each["peaks"]["generate"] for each in rounds)),
        mib(later[-1]["asleep"]),
        *(f"{round((later[-1][at] - later[0][at]) / 2**20):+,}" for at in ("asleep", "host")),
        f"{sum(first['seconds'].values()):.2f}",
        spread(totals, 2),
        spread(sleeps, 2),
        spread([each["seconds"]["update"] for each in later], 2),
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--samples", type=int, default=8, help="of each prompt, which form a batch")
    parser.add_argument("--vllm", type=json.loads, default={}, help="arguments of LLM, as JSON")
    options = parser.parse_args()
    if options.rounds < 3 or options.samples < 1:
        parser.error("drift takes at least three rounds, and a batch at least one sample")

    good = True
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        jobs = []
        for name, on_pool in ALLOCATORS.items():
            settings = {"rounds": options.rounds, "samples": options.samples}
            settings |= {"on_pool": on_pool, "arguments": CACHE | options.vllm}
            job = Job(name, JOB, settings, Path(folder), on_pool=on_pool, gated=True)
            jobs.append(stack.enter_context(job))
        for job in jobs:
            job.reach_gate()
        wait_for_turn()

        print(header(*TITLES), flush=True)
        for job in jobs:
            result = job.finish(START_SECONDS + ROUND_SECONDS * options.rounds)
            found = cells(result) if result else ["failed", *[""] * (len(TITLES) - 2)]
            print(row(job.name, *found), flush=True)
            good &= found[0] == yes_or_no(True)
    return 0 if good else 1


if __name__ == "__main__":
    sys.exit(main())
