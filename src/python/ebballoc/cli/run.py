"""Run an unchanged program, and its Python children, on the pool."""

import argparse
import os
import signal
import sys
from pathlib import Path

from ebballoc._errors import InvalidArgumentError
from ebballoc._units import to_bytes

_BOOT = str(Path(__file__).parent.parent / "_boot")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--limit",
        metavar="SIZE",
        help="the most that each process holds on each device: bytes, or like 12GiB",
    )
    parser.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND ...")


def _environment(arguments: argparse.Namespace) -> dict[str, str]:
    environment = dict(os.environ)
    if arguments.limit is not None:
        environment["EBB_LIMIT"] = str(to_bytes(arguments.limit, "--limit"))
    inherited = environment.get("PYTHONPATH")
    environment["PYTHONPATH"] = _BOOT + os.pathsep + inherited if inherited else _BOOT
    return environment


def main(arguments: argparse.Namespace) -> int:
    command = arguments.command[1:] if arguments.command[:1] == ["--"] else arguments.command
    if not command or not command[0]:
        raise InvalidArgumentError("run needs a command, as in: ebballoc run -- python train.py")
    environment = _environment(arguments)

    # Python ignores these two, and the program would inherit that.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
    try:
        # The program takes this process over, so signals and the exit status are its own.
        os.execvpe(command[0], command, environment)
    except OSError as error:
        print(f"ebballoc: cannot run {command[0]!r}: {error.strerror}", file=sys.stderr)
        return 127 if isinstance(error, FileNotFoundError) else 126
