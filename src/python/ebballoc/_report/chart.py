"""Live by owner and held over time, drawn by Matplotlib."""

import io
import warnings
from pathlib import PurePath
from typing import Any

from matplotlib import rc_context
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ebballoc._report.model import NO_OWNER, Device, Report, Sample
from ebballoc._text import printable
from ebballoc._units import format_size

# Okabe and Ito's colours, which people with any colour vision can tell apart, less the two lines'.
_OWNER_COLOURS = ("#56b4e9", "#e69f00", "#009e73", "#cc79a7", "#f0e442", "#0072b2", "#999999")
_OURS, _THEIRS, _OUTLINE = "#111111", "#d55e00", "#4f93bd"
_LONGEST_LABEL = 32


def _label(name: str) -> str:
    return printable(name if len(name) <= _LONGEST_LABEL else name[:_LONGEST_LABEL] + "...")


def _layers(device: Device) -> list[tuple[str, list[int]]]:
    """Each owner's live bytes, largest first. Those without a colour of their own go together."""
    charted = len(device.peak.by_owner)
    named = range(len(device.owners) if len(device.owners) <= charted else charted - 1)
    ranked = sorted(
        (i for i in named if device.owners[i].need), key=lambda i: -device.owners[i].need
    )
    shown = ranked[: len(_OWNER_COLOURS) - 1]
    layers = [
        (f"live: {_label(device.owners[i].name)}", [each.by_owner[i] for each in device.samples])
        for i in shown
    ]
    if len(device.owners) == 1 and device.owners[0].name == NO_OWNER:
        return [("live", layers[0][1])]
    rest = [each.live - sum(each.by_owner[i] for i in shown) for each in device.samples]
    return [*layers, ("live: others", rest)] if any(rest) else layers


def _draw(axes: Axes, report: Report, device: Device) -> None:
    top = max(device.peak_held, device.traced_peak_held, 1)
    unit, unit_name = (2**30, "GiB") if top >= 2**31 else (2**20, "MiB")
    timed = bool(device.samples) and device.samples[-1].time_ns > device.samples[0].time_ns

    def position(sample: Sample) -> float:
        return sample.time_ns / 1e9 if timed else sample.event

    axes.set(xlabel="seconds" if timed else "events", ylabel=unit_name, ylim=(0, 1.12 * top / unit))
    axes.spines[["top", "right"]].set_visible(False)
    axes.margins(x=0)
    if not device.need:
        return

    xs = [position(sample) for sample in device.samples]
    names, sizes = zip(*_layers(device), strict=True)
    scaled = [[size / unit for size in layer] for layer in sizes]
    areas = axes.stackplot(
        xs, scaled, labels=names, colors=_OWNER_COLOURS, step="post", linewidth=0
    )

    # A spike that lasts microseconds has no area, and may well be the peak.
    live = [sample.live / unit for sample in device.samples]
    axes.step(xs, live, where="post", color=_OUTLINE, linewidth=0.5)

    lines: list[Artist] = []
    if device.traced_peak_held:
        label = f"held by {report.traced_allocator}: {format_size(device.traced_peak_held)}"
        held = [sample.traced_held / unit for sample in device.samples]
        lines += axes.step(xs, held, where="post", color=_THEIRS, linestyle="--", label=label)
    label = f"held by ebballoc: {format_size(device.peak_held)}"
    held = [sample.held / unit for sample in device.samples]
    lines += axes.step(xs, held, where="post", color=_OURS, linewidth=1.2, label=label)
    lines += axes.plot(
        position(device.peak),
        device.need / unit,
        "o",
        color=_OURS,
        markerfacecolor="white",
        clip_on=False,
        label=f"need: {format_size(device.need)}",
    )
    axes.legend(
        handles=[*lines, *reversed(areas)], loc="upper left", bbox_to_anchor=(1, 1), frameon=False
    )


def render(report: Report, devices: list[Device], kind: str, *, titled: bool) -> bytes:
    """`kind` is "png" or "svg"."""
    # Names are text, not formulas; and the same file gives the same picture.
    settings: dict[Any, Any] = {
        "text.parse_math": False,
        "text.usetex": False,
        "svg.fonttype": "none",
        "svg.hashsalt": "ebballoc",
    }
    with rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(10, 3.6 * len(devices)), layout="constrained")
        for row, device in enumerate(devices):
            axes = figure.add_subplot(len(devices), 1, row + 1)
            _draw(axes, report, device)
            if titled:
                title = printable(PurePath(report.name).name)
                suffix = f", device {device.ordinal}" if len(devices) > 1 else ""
                axes.set_title(title + suffix, loc="left")
        picture = io.BytesIO()
        bare = dict.fromkeys(("Creator", "Date", "Format", "Type")) if kind == "svg" else None
        figure.savefig(picture, format=kind, dpi=110, metadata=bare)
    return picture.getvalue()
