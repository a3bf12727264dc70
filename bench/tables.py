"""Markdown tables, which are all that a benchmark prints on its standard output."""

import re
import statistics
from collections.abc import Sequence


def spread(values: Sequence[float], digits: int) -> str:
    """The median, and the range if there are several values."""
    text = f"{statistics.median(values):.{digits}f}"
    if len(values) > 1:
        text += f" ({min(values):.{digits}f} to {max(values):.{digits}f})"
    return text


def parse_spread(cell: str) -> tuple[float, ...] | None:
    """The median, the lowest and the highest, or None for a cell that holds something else."""
    found = re.fullmatch(r"([\d.]+) \(([\d.]+) to ([\d.]+)\)", cell)
    return tuple(map(float, found.groups())) if found else None


def mib(size: float) -> str:
    return f"{size / 2**20:,.0f}"


def yes_or_no(good: bool) -> str:
    return "yes" if good else "NO"


def row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def header(*titles: str) -> str:
    return f"{row(*titles)}\n|{'---|' * len(titles)}"


def table(titles: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    return "\n".join([header(*titles), *(row(*cells) for cells in rows)])


def parse_rows(text: str) -> list[list[str]]:
    """The cells of each row in the text, the titles first."""
    lines = [line for line in text.splitlines() if line.startswith("| ")]
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]
