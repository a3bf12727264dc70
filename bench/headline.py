"""The README's table, taken from those of the benchmarks page."""

import re
from collections.abc import Iterator

import tables

Rows = dict[str, list[str]]
_MEAN = "*geometric mean of these four*"


def _tables(region: str) -> list[Rows]:
    """Each table's medians by row. Its titles are the row ""."""
    found = []
    for titles, *rows in filter(None, map(tables.parse_rows, region.split("\n\n"))):
        medians = {name: [cell.split(" (")[0] for cell in cells] for name, *cells in rows}
        found.append({"": titles[1:], **medians})
    return found


def _others(table: Rows, column: int) -> str:
    names = ("`cuMemAlloc`", "`cuMemAllocAsync`", "RMM's pool")
    cells = {name: table[name][column] for name in names if name in table}
    return ", ".join(f"{name} {cell}" for name, cell in cells.items() if cell[0].isdigit())


def _torch(warm: Rows, *_: Rows) -> Iterator[tuple[str, str, str]]:
    if _MEAN in warm:
        _need, ours, *others, _time = warm[_MEAN]
        held = ", ".join(map(" ".join, zip(warm[""][2:], others, strict=False)))
        yield "Memory held over memory needed, mean of four PyTorch jobs", ours, held


def _steps(times: Rows) -> Iterator[tuple[str, str, str]]:
    warm, cold = (times[""].index(f"{state}, over default") for state in ("warm", "cold"))
    if _MEAN in times:
        yield "Their time once warm", times[_MEAN][warm], "default 1"
    worst = max((cells[cold] for name, cells in times.items() if name), key=float)
    yield "Time from an empty cache, worst PyTorch job", worst, "default 1"


def _pairs(times: Rows) -> Iterator[tuple[str, str, str]]:
    ours = times["ebballoc, long-lived stream"]
    yield f"ns to allocate and free {times[''][0]}", ours[0], _others(times, 0)


def _cold(times: Rows) -> Iterator[tuple[str, str, str]]:
    for column, title in enumerate(times[""]):
        yield title, times["ebballoc"][column], _others(times, column)


def table(page: str) -> str:
    rows = []
    for name, lines in ("torch", _torch), ("steps", _steps), ("pairs", _pairs), ("cold", _cold):
        region = page.partition(f"<!-- begin {name} -->")[2].partition("<!-- end ")[0]
        card = re.findall(r"^\*(?:NVIDIA )?(.+?)(?:[,.]| \d+GB)", region, re.MULTILINE)[-1]
        rows += [(*line, card) for line in lines(*_tables(region))]
    return tables.table(["lower is better", "ebballoc", "others", "on"], rows)
