"""Runs sections, each with the machine to itself while it is timed, and saves their results."""

import contextlib
import datetime
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import hardware
import results
import turns
from sections import Section

START_UP_SECONDS = 200
LEFTOVER_SECONDS = 3


def _wait_until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    return True


class Run:
    """One section's processes, which form a process group."""

    def __init__(self, name: str, section: Section, folder: Path) -> None:
        self.name, self.section, self.folder = name, section, folder
        self.process: subprocess.Popen[bytes] | None = None
        self.facts: dict[str, Any] = {
            "command": section.command,
            "date": datetime.datetime.now().astimezone().isoformat(timespec="seconds"),
            "hardware": hardware.describe(section.hardware),
            "versions": hardware.versions(section.packages),
            "ending": "was interrupted",
        }

    def launch(self) -> None:
        results.forget(self.folder, self.name)
        results.save_facts(self.folder, self.name, self.facts)
        with (
            (self.folder / f"{self.name}.md").open("w") as output,
            (self.folder / f"{self.name}.log").open("w") as log,
        ):
            self.process = subprocess.Popen(
                self.section.command,
                env={**os.environ, "PYTHONUNBUFFERED": "1", turns.VARIABLE: "1"},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=log,
                # In our session, so that the kernel ends a stopped group if we are killed.
                preexec_fn=os.setpgrp,  # noqa: PLW1509
            )

    def _send(self, number: int) -> bool:
        """Returns whether any of the processes is left."""
        assert self.process
        try:
            os.killpg(self.process.pid, number)
        except ProcessLookupError:
            return False
        return True

    def has(self, state: int) -> bool:
        """Does not reap the process, so its group's id stays ours."""
        assert self.process
        flags = os.WEXITED | os.WSTOPPED | os.WNOHANG | os.WNOWAIT
        found = os.waitid(os.P_PID, self.process.pid, flags)
        if found is None:
            return False
        return bool(state & (os.WSTOPPED if found.si_code == os.CLD_STOPPED else os.WEXITED))

    def kill(self) -> int:
        """Waits for the last process too, as the driver cleans up after it. Gives the status."""
        if not self.process:
            return 0
        self._send(signal.SIGKILL)
        status = self.process.wait()
        _wait_until(lambda: not self._send(0), LEFTOVER_SECONDS)
        self.process = None
        return status

    def _run_to_end(self) -> str:
        def has_ended() -> bool:
            if self.has(os.WSTOPPED):
                self._send(signal.SIGCONT)
            return self.has(os.WEXITED)

        seconds = self.section.seconds
        if not self.process:
            seconds += START_UP_SECONDS if self.section.takes_turns else 0
            try:
                self.launch()
            except OSError as error:
                return f"did not start ({error})"
        in_time = _wait_until(has_ended, seconds)
        status = self.kill()
        if not in_time:
            return "ran out of time"
        return f"failed with status {status}" if status else results.FINISHED

    def log_end(self) -> str:
        return (self.folder / f"{self.name}.log").read_text(errors="replace")[-1000:]

    def take_turn(self) -> bool:
        began = time.monotonic()
        ending = self._run_to_end()
        seconds = round(time.monotonic() - began, 1)
        self.facts.update(ending=ending, seconds=seconds)
        results.save_facts(self.folder, self.name, self.facts)
        print(f"{self.name} {ending}: {seconds} s", file=sys.stderr)
        if ending != results.FINISHED:
            print(self.log_end(), file=sys.stderr)
        return ending == results.FINISHED


def _start_together(runs: Sequence[Run]) -> None:
    """Imports, compiling and warming up overlap. Afterwards no process is running."""
    began = time.monotonic()
    for run in runs:
        run.launch()
    _wait_until(lambda: all(run.has(os.WSTOPPED | os.WEXITED) for run in runs), START_UP_SECONDS)
    for run in runs:
        # It starts again in its turn, alone: beside the others it may have found no memory.
        if not run.has(os.WSTOPPED):
            print(f"{run.name} did not start beside the others\n{run.log_end()}", file=sys.stderr)
            run.kill()
    names = ", ".join(run.name for run in runs)
    print(f"the start-up of {names}: {time.monotonic() - began:.1f} s", file=sys.stderr)


def measure(sections: dict[str, Section], folder: Path) -> list[str]:
    """Returns the names of those that did not finish."""
    folder.mkdir(parents=True, exist_ok=True)
    runs = [Run(name, section, folder) for name, section in sections.items()]
    sharing = [run for run in runs if run.section.takes_turns]
    failed = []
    with contextlib.ExitStack() as stack:
        for run in runs:
            stack.callback(run.kill)
        for run in runs:
            if len(sharing) > 1 and run is sharing[0]:
                _start_together(sharing)
            if not run.take_turn():
                failed.append(run.name)
    return failed
