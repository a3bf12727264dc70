"""Sizes and durations, as callers write them and as the C library takes them."""

import math
import operator
from typing import SupportsIndex

from ebballoc import _native
from ebballoc._errors import InvalidArgumentError

Size = int | str
"""Bytes, or text with a unit such as "12GiB"."""

UNBOUNDED = 2**64 - 1  # EBB_NO_LIMIT and EBB_NEVER


def to_bytes(size: Size, name: str, *, minimum: int = 1) -> int:
    """Reads the argument called `name`."""
    if isinstance(size, bool) or not isinstance(size, str | SupportsIndex):
        raise TypeError(f"{name} must be an int or text like '12GiB', not {size!r}")
    try:
        count = _native.parse_size(size) if isinstance(size, str) else operator.index(size)
    except ValueError as error:
        raise InvalidArgumentError(f"{name}: {error}") from None
    if not minimum <= count <= UNBOUNDED:
        raise InvalidArgumentError(f"{name} must be from {minimum} to 2**64 - 1, not {size!r}")
    return count


def to_milliseconds(seconds: float, name: str) -> int:
    """Never returns 0, which the C library reads as "the default". `math.inf` means never."""
    if not seconds >= 0:
        raise InvalidArgumentError(f"{name} must be 0 or more seconds, not {seconds!r}")
    return max(1, math.ceil(min(seconds * 1000, UNBOUNDED)))


def format_size(count: int) -> str:
    """Like "1.50 GiB"."""
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if count >= 1 << power:
            return f"{count / (1 << power):.2f} {unit}"
    return f"{count} B"
