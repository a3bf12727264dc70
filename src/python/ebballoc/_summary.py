"""The lines that each process under `ebballoc run` prints as it ends."""

import atexit
import contextlib
import os

from ebballoc import _native
from ebballoc._errors import Error
from ebballoc._pool import Stats, stats
from ebballoc._text import aligned, printable, shares, size_over_need
from ebballoc._units import format_size

QUIET_VARIABLE = "_EBB_QUIET"
_MIB = 2**20


def recommended_limit(pool: Stats) -> int:
    """A little above peak held, as blocks may land elsewhere in the next run."""
    held = pool.peak_held + pool.peak_host
    return -(-(held + max(held // 100, 2 * pool.chunk)) // _MIB) * _MIB


def _outside(device: int, pool: Stats) -> tuple[int, str]:
    from ebballoc import _nvml  # ctypes is slow to load, and most processes never get here

    used = _nvml.process_bytes(device)
    if used is not None and used >= pool.held:
        return used - pool.held, "context, library workspaces"
    try:
        used = _native.card_bytes_in_use(device)
    except Error:
        return 0, "unknown, as the context is broken or gone"
    return max(used - pool.held, 0), "context, library workspaces, any other process on the card"


def _failures(device: int, pool: Stats) -> str:
    if not pool.failed_allocations:
        return ""
    text = f"{pool.failed_allocations} request(s) failed"
    if last := _native.last_failure(device):
        owner, size, held = last
        text += f"; the last was {format_size(size)} for {printable(owner)}"
        text += f", with {format_size(held)} held"
    return text + ("" if pool.limit is None else f", under a limit of {format_size(pool.limit)}")


def _describe(device: int, pool: Stats) -> list[str]:
    outside, what = _outside(device, pool)
    limit = recommended_limit(pool)
    if pool.failed_allocations:
        card = f"at least {format_size(pool.need + outside)}; the need leaves out what failed"
    else:
        card = f"{format_size(limit + outside)}, with --limit {limit // _MIB}MiB"
    rows = [
        ("need", format_size(pool.need)),
        ("at the peak", shares((name, each.share_of_need) for name, each in pool.owners.items())),
        ("peak held", size_over_need(pool.peak_held, pool.need)),
        ("on the host", format_size(pool.peak_host) if pool.peak_host else ""),
        ("outside the pool", f"{format_size(outside)} ({what})"),
        ("out of memory", _failures(device, pool)),
        ("smallest card", card),
    ]
    return [f"ebballoc: process {os.getpid()}, device {device}", *aligned(rows)]


def _print() -> None:
    # A forked child has no pool of its own, and standard error may be closed by now.
    with contextlib.suppress(Error, OSError):
        for device in _native.devices_in_use():
            pool = stats(device)
            if pool.allocations or pool.failed_allocations:
                # One write, so that the lines of several ranks do not mix.
                os.write(2, "\n".join([*_describe(device, pool), ""]).encode())


def print_at_exit() -> None:
    if not os.environ.get(QUIET_VARIABLE):
        _native.watch_pools()
        atexit.register(_print)
