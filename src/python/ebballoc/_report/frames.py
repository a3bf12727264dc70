"""Call sites from the stack frames of a PyTorch snapshot."""

from collections.abc import Iterator

from ebballoc._text import printable

_FRAMES_SEARCHED = 1000
_FRAMES_SHOWN = 8
_LONGEST_PATH = 200


def _well_formed(frames: object) -> Iterator[tuple[str, int, str]]:
    for frame in frames[:_FRAMES_SEARCHED] if isinstance(frames, list) else []:
        if isinstance(frame, dict):
            file, line, name = frame.get("filename"), frame.get("line"), frame.get("name")
            if isinstance(file, str) and isinstance(name, str) and isinstance(line, int):
                yield file[-_LONGEST_PATH:], line % 2**32, name[:_LONGEST_PATH]


def call_site(frames: object) -> list[str]:
    """The innermost Python frames, from the first that is outside the installed packages."""
    stack = list(_well_formed(frames))
    python = [each for each in stack if each[0].endswith((".py", ".ipynb", ">"))]
    if not python:
        # The backward pass runs on threads of its own, where only the node has a telling name.
        nodes = (name for _, _, name in stack if name.startswith("torch::autograd::generated::"))
        return [printable(name.partition("(")[0]) for name in nodes][:1]
    first = next((i for i, each in enumerate(python) if "-packages/" not in each[0]), 0)
    shown = python[first : first + _FRAMES_SHOWN]
    return [printable(f"{file}:{line} in {name}") for file, line, name in shown]
