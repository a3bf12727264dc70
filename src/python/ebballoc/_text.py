"""Names and figures as people read them. Names come from users and their files, and stay text."""

import html
from collections.abc import Iterable, Sequence

from ebballoc._units import format_size

_LONGEST_NAME = 300


def printable(text: str) -> str:
    """Without what could steer a terminal or break a page."""
    shown = "".join(c if c.isprintable() else "?" for c in text[:_LONGEST_NAME])
    return shown + "..." if len(text) > _LONGEST_NAME else shown


def size_over_need(size: int, need: int) -> str:
    return format_size(size) + (f" ({size / need:.3f} x need)" if need else "")


def shares(sizes: Iterable[tuple[str, int]]) -> str:
    """Like "torch 3.00 GiB, cupy 1.00 GiB", largest first."""
    ranked = sorted(sizes, key=lambda item: -item[1])
    return ", ".join(f"{printable(name)} {format_size(size)}" for name, size in ranked if size)


def aligned(rows: Sequence[tuple[str, str]]) -> list[str]:
    """An indented line for each label that has a value."""
    width = max(len(label) for label, value in rows if value)
    return [f"  {label:{width}}  {value}" for label, value in rows if value]


def html_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def row(tag: str, cells: Sequence[str]) -> str:
        marked = (f"<{tag}>{html.escape(printable(cell))}</{tag}>" for cell in cells)
        return f"<tr>{''.join(marked)}</tr>"

    body = "\n".join(row("td", cells) for cells in rows)
    return f"<table>\n<thead>{row('th', header)}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"
