"""What the replay of a file found. Sizes are bytes."""

import contextlib
import io
import sys
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ebballoc import _survey
from ebballoc._errors import InvalidArgumentError, for_status
from ebballoc._report import unpickle
from ebballoc._report.snapshot import Site, Snapshot
from ebballoc._report.source import Progress, Source
from ebballoc._units import UNBOUNDED, format_size

MAX_CARD = 2**40
_PICKLE_MARK = b"\x80"
NO_OWNER = "all"


@dataclass(kw_only=True)
class Sample:
    event: int
    time_ns: int
    live: int
    held: int
    traced_held: int
    by_owner: list[int]  # the last stands for all further owners too


@dataclass(kw_only=True)
class Owner:
    name: str
    need: int
    share_of_need: int
    never_freed: int


@dataclass(kw_only=True)
class Block:
    size: int
    time_ns: int
    owner: str
    line: int | None
    call_site: list[str] = field(default_factory=list)  # innermost first


@dataclass(kw_only=True)
class Device:
    ordinal: int
    need: int
    peak_held: int
    traced_peak_held: int  # 0 where the file does not say
    map_calls: int
    host_waits: int
    peak: Sample
    samples: list[Sample]
    owners: list[Owner]
    at_peak: list[Block]
    never_freed: list[Block]
    never_freed_blocks: int
    misfit: Block | None  # the first request that did not fit the limit
    sites_at_peak: list[Site] = field(default_factory=list)

    @property
    def never_freed_bytes(self) -> int:
        return sum(owner.never_freed for owner in self.owners)


@dataclass(kw_only=True)
class Report:
    name: str
    is_snapshot: bool
    events: int
    limit: int | None
    devices: list[Device]
    notes: list[str]

    @property
    def fits(self) -> bool:
        return not any(device.misfit for device in self.devices)

    @property
    def traced_allocator(self) -> str:
        return "PyTorch" if self.is_snapshot else "the recorded run"


def _make_device(facts: dict[str, Any], snapshot: Snapshot | None) -> Device:
    def make_block(fields: dict[str, Any]) -> Block:
        block = Block(**fields)
        block.owner = block.owner or NO_OWNER
        if snapshot:
            block.call_site, block.line = snapshot.call_site(fields["line"]), None
        return block

    converted: dict[str, Any] = {
        "peak": Sample(**facts["peak"]),
        "samples": [Sample(**fields) for fields in facts["samples"]],
        "owners": [Owner(**{**each, "name": each["name"] or NO_OWNER}) for each in facts["owners"]],
        "at_peak": [make_block(fields) for fields in facts["at_peak"]],
        "never_freed": [make_block(fields) for fields in facts["never_freed"]],
        "misfit": facts["misfit"] and make_block(facts["misfit"]),
    }
    if snapshot:
        converted["traced_peak_held"] = snapshot.peak_held(facts["ordinal"])
        converted["sites_at_peak"] = snapshot.sites_at_peak(facts["ordinal"])
    return Device(**{**facts, **converted})


def _notes(facts: dict[str, Any]) -> Iterator[str]:
    if line := facts["cut_line"]:
        yield f"line {line} is cut short, and was left out"
    if count := facts["traced_failures"]:
        yield f"{count} request(s) failed in the recorded run, and the need leaves them out"
    if count := facts["size_mismatches"]:
        yield f"{count} free(s) gave another size than the allocation, whose size was used"


def _replay(
    name: str, source: Source, limit: int | None, card: int | None, progress: Progress
) -> Report:
    snapshot = None
    if source.starts_with(_PICKLE_MARK):
        snapshot = Snapshot(unpickle.load(source), progress)
    else:
        source.set_limit(_survey.MAX_TRACE_BYTES)
    card = card or (min(snapshot.likely_card(), MAX_CARD) if snapshot else MAX_CARD)
    status, facts = _survey.run((snapshot or source).read, limit or UNBOUNDED, card)
    if status == "EBB_ERR_NO_MEMORY":
        raise InvalidArgumentError(
            f"the job needs more than the emulated card of {format_size(card)}"
        )
    if status != "EBB_OK":
        raise for_status(status, facts)
    return Report(
        name=name,
        is_snapshot=snapshot is not None,
        events=facts["events"],
        limit=limit,
        devices=[_make_device(device, snapshot) for device in facts["devices"]],
        notes=[*(snapshot.notes() if snapshot else ()), *_notes(facts)],
    )


def analyse(path: str, limit: int | None, card: int | None = None) -> Report:
    """Replays a trace or a snapshot. A `path` of "-" is standard input."""
    piped = path == "-"
    name = "standard input" if piped else path
    with contextlib.ExitStack() as stack:
        progress = Progress()
        stack.callback(progress.clear)
        try:
            raw = io.FileIO(sys.stdin.fileno() if piped else path, closefd=not piped)
            source = Source(stack.enter_context(io.BufferedReader(raw)), progress)
            return _replay(name, source, limit, card, progress)
        except OSError as error:
            raise InvalidArgumentError(f"{name}: cannot read it: {error.strerror}") from None
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{name}: {error}") from None
