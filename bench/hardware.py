"""Says what a section ran on, without starting CUDA."""

import functools
import importlib.metadata
import os
import platform
import re
import subprocess
from collections.abc import Sequence
from pathlib import Path


@functools.cache
def _gpu() -> list[str]:
    card = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")[0] or "0"
    query = ["nvidia-smi", "-i", card, "--query-gpu=name,driver_version", "--format=csv,noheader"]
    try:
        answer = subprocess.run(query, capture_output=True, text=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return ["A GPU that nvidia-smi does not know"]
    name, _, driver = answer.stdout.strip().rpartition(", ")
    return [name, f"driver {driver}"]


def _cpu() -> str:
    found = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    name = re.sub(r"\((R|TM)\)| Processor", "", found[1]) if found else platform.machine()
    return f"{len(os.sched_getaffinity(0))} cores of {name}"


def describe(kind: str) -> list[str]:
    if kind == "cpu":
        return [_cpu()]
    if kind == "emulator":
        return ["The emulator"]
    if os.environ.get("EBB_DRIVER") == "emulated":
        return ["The emulator", _cpu()]
    return [*_gpu(), _cpu()]


@functools.cache
def _installed() -> dict[str, str]:
    """By name, less a suffix as in cupy-cuda13x. The first on the path wins."""
    found: dict[str, str] = {}
    for package in importlib.metadata.distributions():
        metadata = package.metadata
        name = re.sub(r"[-_]cu(da)?\d+x?$", "", metadata["Name"] or "").lower()
        found.setdefault(name, metadata["Version"])
    return found


def versions(packages: Sequence[str]) -> dict[str, str]:
    return {name: _installed()[name] for name in packages if name in _installed()}
