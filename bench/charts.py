"""The charts of the benchmarks page."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

# Okabe and Ito's colours, which people with any colour vision can tell apart.
COLOURS = ("#0072b2", "#d55e00", "#e69f00", "#009e73", "#cc79a7", "#999999")
GROUP_HEIGHT = 0.84


def _place(group: int, member: int, members: int) -> float:
    return group + GROUP_HEIGHT * ((member + 0.5) / members - 0.5)


def _new_axes(groups: Sequence[str], inches_each: float, label: str) -> Axes:
    axes = Figure((8, 1.1 + inches_each * len(groups)), layout="constrained").subplots()
    axes.set_yticks(range(len(groups)), groups)
    axes.set_ylim(len(groups) - 0.5, -0.5)
    axes.set_xlabel(label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="x", color="#e4e4e4")
    for group in range(1, len(groups)):
        axes.axhline(group - 0.5, color="#e4e4e4", linewidth=0.8)
    axes.set_axisbelow(True)
    return axes


def _save(axes: Axes, path: Path) -> None:
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=4, frameon=False, fontsize=9)
    axes.figure.savefig(path, dpi=100, metadata={"Software": None})


def draw_held(ratios: dict[str, dict[str, float]], path: Path) -> None:
    """`ratios` is by job, and then by allocator."""
    jobs = [job.replace(", ", ",\n") for job in ratios]
    axes = _new_axes(jobs, 0.62, "peak held over need; a bar's length is the waste")
    allocators = list(next(iter(ratios.values())))
    for member, name in enumerate(allocators):
        values = [by_allocator[name] for by_allocator in ratios.values()]
        bars = axes.barh(
            [_place(group, member, len(allocators)) for group in range(len(jobs))],
            [value - 1 for value in values],
            GROUP_HEIGHT / len(allocators),
            left=1,
            color=COLOURS[member % len(COLOURS)],
            label=name,
        )
        axes.bar_label(bars, [f"{value:.3f}" for value in values], padding=3, fontsize=8)
    axes.margins(x=0.08)
    _save(axes, path)


def draw_pairs(cases: Sequence[str], times: dict[str, list[tuple[float, ...]]], path: Path) -> None:
    """`times` has each allocator's median, lowest and highest for each case."""
    names = [name.replace("`", "") for name in times]
    axes = _new_axes(names, 0.55, "nanoseconds for a warm pair: median and range")
    for member, case in enumerate(cases):
        for group, spreads in enumerate(times.values()):
            median, lowest, highest = spreads[member]
            y = _place(group, member, len(cases))
            colour = COLOURS[member]
            axes.plot([lowest, highest], [y, y], color=colour)
            axes.plot(median, y, "osD"[member], ms=5, color=colour, label=None if group else case)
            axes.text(highest * 1.1, y, f"{median:,.0f}", va="center", fontsize=8)
    axes.set_xscale("log")
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.0f}"))
    axes.margins(x=0.1)
    _save(axes, path)
