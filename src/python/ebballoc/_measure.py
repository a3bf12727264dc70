"""The need and peak held of a stretch of a program."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from ebballoc import _native
from ebballoc._errors import StateError
from ebballoc._pool import OwnerStats, Stats, make_stats, stats
from ebballoc._text import html_table
from ebballoc._units import format_size


def _combine(a: OwnerStats, b: OwnerStats) -> OwnerStats:
    return replace(
        a,
        live=a.live + b.live,
        need=a.need + b.need,
        share_of_need=a.share_of_need + b.share_of_need,
        live_blocks=a.live_blocks + b.live_blocks,
        limit=None,
    )


class Measurement:
    """What `measure()` gives. It can be read inside the block, and is fixed after it.

    Figures are bytes, and count the blocks that were live when the stretch began.
    Totals add up each device's own peak.
    """

    def __init__(self) -> None:
        self._handles: dict[int, object] | None = None
        self._result: dict[int, Stats] | None = None
        self._live_before = 0

    def __enter__(self) -> "Measurement":
        if self._handles is not None:
            raise StateError("a measurement runs once: call measure() again")
        _native.watch_pools()
        self._handles = {each: _native.measure_begin(each) for each in _native.devices_in_use()}
        self._live_before = sum(device.live for device in self.devices.values())
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self._result = dict(self.devices)
        finally:
            self._handles = {}

    @property
    def devices(self) -> Mapping[int, Stats]:
        """The peaks and counts of the stretch on each device that has a pool."""
        if self._result is not None:
            return self._result
        if self._handles is None:
            raise StateError("the measurement has not begun: use `with ebballoc.measure() as m:`")
        found = {}
        for device in _native.devices_in_use():
            handle = self._handles.get(device)
            fields = None if handle is None else _native.measure_stats(handle)
            # A pool that was made during the stretch has no history before it.
            found[device] = make_stats(*fields) if fields else stats(device)
        return found

    @property
    def need(self) -> int:
        """The peak of live bytes."""
        return sum(device.need for device in self.devices.values())

    @property
    def peak_held(self) -> int:
        return sum(device.peak_held for device in self.devices.values())

    @property
    def live_before(self) -> int:
        """What was live at the start, so that `need - live_before` is what the stretch added."""
        return self._live_before

    @property
    def owners(self) -> Mapping[str, OwnerStats]:
        """Each owner that had live bytes during the stretch."""
        found: dict[str, OwnerStats] = {}
        for device in self.devices.values():
            for name, owner in device.owners.items():
                if owner.need:
                    found[name] = _combine(found[name], owner) if name in found else owner
        return found

    def __repr__(self) -> str:
        if self._handles is None:
            return "<Measurement: not begun>"
        return (
            f"<Measurement: need {format_size(self.need)}, peak held {format_size(self.peak_held)},"
            f" live before {format_size(self.live_before)}>"
        )

    def _rows(self) -> Iterator[tuple[str, str, str, str]]:
        yield "total", format_size(self.need), "", format_size(self.peak_held)
        for ordinal, device in self.devices.items():
            if len(self.devices) > 1:
                yield (
                    f"device {ordinal}",
                    format_size(device.need),
                    "",
                    format_size(device.peak_held),
                )
            for name, owner in device.owners.items():
                if owner.need:
                    yield name, format_size(owner.need), format_size(owner.share_of_need), ""

    def _repr_html_(self) -> str | None:
        if self._handles is None:
            return None
        return html_table(("", "need", "share at the peak", "peak held"), self._rows())


def measure() -> Measurement:
    """Measures a `with` block, on all devices and threads. Measures may nest and overlap."""
    return Measurement()
