"""Makes tables of the passes that torch_allocators.py has timed. It needs no PyTorch."""

import statistics
from collections.abc import Iterator
from typing import Any, NamedTuple

from tables import mib, spread, table

Results = dict[str, Any]

OURS, DEFAULT = "ebballoc", "default"
ONE_STREAM = ("train_fixed", "train_varlen", "generate", "vision_multiscale")
TWO_STREAMS = "graph_batches"
SPEEDS = (("pair_ns", "ns for a C++ pair", 0), ("thread_rates", "million pairs a second", 2))
COLD, WARM = slice(1), slice(1, None)


class Line(NamedTuple):
    job: str
    label: str
    need: int
    held_over_need: dict[str, float]
    time_over_default: list[float]


def _lines(results: Results, chosen: slice) -> Iterator[Line]:
    for job, by_allocator in results["jobs"].items():
        passes = {name: every[chosen] for name, every in by_allocator.items()}
        held = {name: max(one["held"] for one in some) for name, some in passes.items()}
        turns = zip(passes.get(OURS, ()), passes.get(DEFAULT, ()), strict=False)
        times = [ours["seconds"] / default["seconds"] for ours, default in turns]
        need = {name: every[0]["need"] for name, every in by_allocator.items()}
        needs = {job: need.get(DEFAULT, min(need.values()))}
        if job == TWO_STREAMS and times:
            needs = {
                f"{job}, need to last use": need[DEFAULT],
                f"{job}, need to the free": need[OURS],
            }
        for label, size in needs.items():
            yield Line(job, label, size, {name: held[name] / size for name in held}, times)


def _held_table(title: str, lines: list[Line]) -> str:
    allocators = list(lines[0].held_over_need)
    rows = [
        [
            line.label,
            mib(line.need),
            *(f"{ratio:.3f}" for ratio in line.held_over_need.values()),
            spread(line.time_over_default, 3) if line.time_over_default else "",
        ]
        for line in lines
    ]
    some = [line for line in lines if line.job in ONE_STREAM]
    if len(some) == len(ONE_STREAM):
        columns = [[line.held_over_need[name] for line in some] for name in allocators]
        times = [statistics.median(each) for line in some if (each := line.time_over_default)]
        means = [f"{statistics.geometric_mean(c):.3f}" if c else "" for c in (*columns, times)]
        rows.insert(lines.index(some[-1]) + 1, ["*geometric mean of these four*", "", *means])
    return table([title, "need, MiB", *allocators, "our time over the default's"], rows)


def held_over_need(results: Results) -> dict[str, dict[str, float]]:
    return {line.label: line.held_over_need for line in _lines(results, WARM)}


def report(results: Results) -> str:
    allocators = list(results["digests"])
    seconds = [
        [job, *(spread([one["seconds"] for one in passes[n][WARM]], 3) for n in allocators)]
        for job, passes in results["jobs"].items()
    ]
    others = [
        [f"{title}, {case}", *(spread(results[key][name][case], digits) for name in allocators)]
        for key, title, digits in SPEEDS
        for case in results[key][allocators[0]]
    ]
    others.append(["hash of trained weights", *(f"`{h[:8]}`" for h in results["digests"].values())])
    return "\n\n".join(
        [
            _held_table("held over need, warm", list(_lines(results, WARM))),
            _held_table("held over need, from an empty cache", list(_lines(results, COLD))),
            table(["seconds for a warm pass", *allocators], seconds),
            table(["", *allocators], others),
        ]
    )
