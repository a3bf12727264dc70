"""vLLM's sleep mode on its own allocator and under `ebballoc run`. It needs the card alone."""

import argparse
import contextlib
import json
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from gated import START_UP_SECONDS, Job
from tables import header, mib, row, yes_or_no
from turns import wait_for_turn

JOB = Path(__file__).with_name("vllm_sleep_job.py")
ENGINES = {
    "forked": ("fork", False),
    "spawned, Inductor": ("spawn", True),
    "spawned": ("spawn", False),
    "forked, Inductor": ("fork", True),
}
ALLOCATORS = {"own": False, "ebballoc": True}
TURN_SECONDS = 60
SHARE_OF_CARD = {"gpu_memory_utilization": 0.5}
# With a cache of a given size, vLLM does not mind a neighbour.
BESIDE_OTHERS = {"gpu_memory_utilization": 0.05, "kv_cache_memory_bytes": 2**30}
TITLES = (
    *("engine", "allocator", "same tokens", "KV blocks", "first sleep, ms", "wake, ms"),
    *("level 2 sleep, ms", "on the card asleep, MiB", "weights and cache, GiB", "need, GiB"),
)


def cells(result: dict[str, Any], expected: Any, output: str) -> list[str]:
    same = all(answer == expected for answer in result["answers"])
    need = re.search(r"^ +need +([\d.]+) GiB", output, re.MULTILINE)
    return [
        yes_or_no(same) if expected else "nothing to compare with",
        f"{result['blocks']:,}",
        *(f"{1000 * result[step]:,.0f}" for step in ("first_sleep", "wake", "deep_sleep")),
        mib(result["asleep"]),
        f"{(result['weights'] + result['cache']) / 2**30:.2f}",
        need[1] if need else "",
    ]


def compare(jobs: dict[tuple[str, str], Job]) -> bool:
    print(header(*TITLES), flush=True)
    expected: dict[str, Any] = {}
    good = True
    for (name, allocator), job in jobs.items():
        if result := job.finish(TURN_SECONDS):
            if allocator == "own":
                expected[name] = result["answers"][0]
            distinct = {token for answer in result["answers"][0] for token in answer}
            print(f"{job.name}: {len(distinct)} distinct tokens", file=sys.stderr)
            found = cells(result, expected.get(name), job.output)
        else:
            found = ["failed", *[""] * (len(TITLES) - 3)]
        print(row(name, allocator, *found), flush=True)
        good &= found[0] == yes_or_no(True)
    return good


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=list(ENGINES))
    parser.add_argument("--vllm", type=json.loads, default={}, help="arguments of LLM, as JSON")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:

        def launch(name: str, method: str | None, inductor: bool, on_pool: bool = False) -> Job:
            arguments = (SHARE_OF_CARD if method else BESIDE_OTHERS) | options.vllm
            settings = {"method": method, "inductor": inductor, "arguments": arguments}
            how = {"on_pool": on_pool, "gated": bool(method)}
            return stack.enter_context(Job(name, JOB, settings, Path(folder), **how))

        # A compile counts in vLLM's memory profile, and two compiles may choose different kernels.
        warm_ups = [
            launch("warm-up, Inductor" if inductor else "warm-up", None, inductor)
            for inductor in {ENGINES[name][1] for name in options.engines}
        ]
        jobs = {
            (name, allocator): launch(f"{name}, {allocator}", *ENGINES[name], on_pool)
            for name in options.engines
            for allocator, on_pool in ALLOCATORS.items()
        }
        for job in jobs.values():
            job.reach_gate()
        for job in warm_ups:
            if not job.finish(START_UP_SECONDS):
                print(f'The job "{job.name}" failed, so an engine may have compiled.\n')
        wait_for_turn()
        return 0 if compare(jobs) else 1


if __name__ == "__main__":
    sys.exit(main())
