"""Helpers for the Python tests. The pools last as long as a process, so most tests start one."""

import functools
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).parents[2]
KIB, MIB, GIB = 2**10, 2**20, 2**30


def environment(**changes):
    """This process's variables with `changes`; None removes one."""
    merged = {**os.environ, **changes}
    return {name: str(value) for name, value in merged.items() if value is not None}


def run(*command, env=None, status=0, timeout=120, **options):
    """Runs a command and asserts its exit status, unless `status` is None."""
    done = subprocess.run(
        [str(part) for part in command],
        env=environment(**(env or {})),
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
        **options,
    )
    assert status in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def run_python(code, *arguments, **options):
    """Runs `code`, which may be indented, in a fresh interpreter."""
    return run(sys.executable, "-c", textwrap.dedent(code), *arguments, **options)


def run_cli(*arguments, **options):
    return run(sys.executable, "-m", "ebballoc", *arguments, **options)


@functools.cache
def why_no_gpu():
    """None where there is one. Asked in a child, so that this process never starts CUDA."""
    probe = run_python(
        """
        import ctypes, sys
        try:
            result = ctypes.CDLL("libcuda.so.1").cuInit(0)
        except OSError:
            sys.exit("libcuda.so.1 is not installed")
        sys.exit(f"cuInit returned {result}" if result else 0)
        """,
        status=None,
    )
    return f"needs a GPU: {probe.stderr.strip()}" if probe.returncode else None


def compile_library(source, output, *flags):
    """Builds a file of tests/python/native as a shared library."""
    path = ROOT / "tests/python/native" / source
    run("cc", "-shared", "-fPIC", "-O1", f"-I{ROOT / 'include'}", path, "-o", output, *flags)
    return output


def search_path(*folders):
    """A PYTHONPATH with `folders` in front of this process's."""
    return os.pathsep.join(filter(None, [*map(str, folders), os.environ.get("PYTHONPATH")]))


def doc_examples(page, language):
    """The fenced blocks of one language on a page under docs/."""
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{re.escape(language)}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)
