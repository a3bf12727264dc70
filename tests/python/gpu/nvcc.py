"""Builds CUDA programs against the installed package."""

import shutil
from pathlib import Path

import pytest

import ebballoc
from support import run


def linking(library):
    return ["-Xlinker", library, "-Xlinker", f"-rpath={Path(library).parent}"]


def build(source, folder, flags=()):
    if not shutil.which("nvcc"):
        pytest.skip("needs nvcc")
    ours = [f"-I{ebballoc.get_include()}", *linking(ebballoc.get_library())]
    run("nvcc", "-arch=native", source, "-o", folder / "program", *ours, *flags, timeout=300)
    return folder / "program"
