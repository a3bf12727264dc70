"""Builds the programs that the sections run."""

import importlib.util
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path

from sections import BENCH, Section


def _succeeds(*command: object) -> bool:
    """Shows the output only after a failure."""
    try:
        done = subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)
        problem = done.stdout + done.stderr if done.returncode else None
    except OSError as error:
        problem = str(error)
    if problem is not None:
        print(f"{command[0]} failed: {problem[-4000:]}", file=sys.stderr)
    return problem is None


def build_programs(build: Path, sections: Iterable[Section]) -> bool:
    words = {word for section in sections for word in section.command}
    targets = [word.removeprefix("{build}/") for word in words if word.startswith("{build}/")]
    if not targets:
        return True
    ready = (build / "build.ninja").exists() or _succeeds("meson", "setup", build, BENCH.parent)
    return ready and _succeeds("ninja", "-C", build, *targets)


def _package_folder(name: str) -> Path | None:
    spec = importlib.util.find_spec(name)
    return Path(spec.origin).parent if spec and spec.origin else None


def build_rmm_pool(build: Path) -> Path | None:
    """The shared object for `ebb-bench --rmm`, or None without the librmm wheel or nvcc."""
    rmm, logger = _package_folder("librmm"), _package_folder("rapids_logger")
    if not rmm or not logger:
        return None
    output = build / "rmm_pool.so"
    command: list[object] = ["nvcc", "-std=c++20", "-O3", "-DNDEBUG", "-shared"]
    command += ["-Xcompiler", "-fPIC", BENCH / "core/rmm_pool.cpp", "-o", output]
    command += [f"-I{rmm}/include", f"-I{rmm}/include/rapids", f"-I{logger}/include"]
    command += ["-Xlinker", "--no-as-needed", "-Xlinker", "--no-undefined"]
    for library in rmm / "lib64/librmm.so", logger / "lib64/librapids_logger.so":
        command += ["-Xlinker", library, "-Xlinker", f"-rpath={library.parent}"]
    return output if _succeeds(*command) else None
