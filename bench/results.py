"""The folder of raw results.

A section has NAME.md with its output, NAME.log with its messages, and NAME.json with its command,
its hardware and how it ended. The output goes straight to the file, so nothing finished is lost.
"""

import json
from pathlib import Path
from typing import Any, NamedTuple

FINISHED = "finished"


class Result(NamedTuple):
    output: str
    hardware: str
    ending: str


def save_facts(folder: Path, name: str, facts: dict[str, Any]) -> None:
    (folder / f"{name}.json").write_text(json.dumps(facts, indent=2) + "\n")


def forget(folder: Path, name: str) -> None:
    for suffix in ("md", "log", "json", "passes.json"):
        (folder / f"{name}.{suffix}").unlink(missing_ok=True)


def load(folder: Path, name: str) -> Result | None:
    try:
        facts = json.loads((folder / f"{name}.json").read_text())
        output = (folder / f"{name}.md").read_text()
    except FileNotFoundError:
        return None
    whole_lines = output.rpartition("\n")[0]
    hardware = ", ".join([*facts["hardware"], *map(" ".join, facts["versions"].items())])
    return Result(whole_lines.strip(), hardware, facts["ending"])
