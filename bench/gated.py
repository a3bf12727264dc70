"""Jobs that start up side by side, and are held at a gate until the card is theirs alone.

The gate is a named pipe, so it can be in any process that a job starts, forked or spawned.
"""

import contextlib
import json
import os
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

import psutil

_GATE, _RESULT = "BENCH_GATE", "BENCH_RESULT"
_BEGAN = time.monotonic()
START_UP_SECONDS, EXIT_SECONDS = 150, 10


def wait_at_gate() -> None:
    if (gate := os.environ.get(_GATE)) and not Path(gate).read_bytes():
        sys.exit("the benchmark has ended before this job's turn")


def hand_in(result: Any) -> None:
    Path(os.environ[_RESULT]).write_text(json.dumps(result))


def _may_hold_memory(process: psutil.Process) -> bool:
    """The driver takes it back as the last thread ends. Nobody may reap an orphan."""
    try:
        return bool(process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1)
    except psutil.NoSuchProcess:
        return False


class Job:
    """A script that gets its settings as JSON. Its output goes to our standard error."""

    def __init__(
        self, name: str, script: Path, settings: Any, folder: Path, *, on_pool: bool, gated: bool
    ) -> None:
        self.name, self.output = name, ""
        self._gate, self._result = folder / f"{name}.gate", folder / f"{name}.json"
        self._opener: int | None = None
        os.mkfifo(self._gate)
        launcher = [sys.executable, "-m", "ebballoc", "run", "--"] if on_pool else []
        self._process = subprocess.Popen(
            [*launcher, sys.executable, script, json.dumps(settings)],
            env={**os.environ, _GATE: str(self._gate) if gated else "", _RESULT: str(self._result)},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
        )
        self._family = {psutil.Process(self._process.pid)}
        self._reader = threading.Thread(target=self._relay, daemon=True)
        self._reader.start()

    def __enter__(self) -> "Job":
        return self

    def __exit__(self, *_: object) -> None:
        self._kill()

    def _log(self, line: str) -> None:
        sys.stderr.write(f"{time.monotonic() - _BEGAN:5.1f} {self.name}: {line.rstrip()}\n")

    def _relay(self) -> None:
        assert self._process.stdout
        for line in self._process.stdout:
            self.output += line
            self._log(line)

    def _note_family(self) -> None:
        """An engine that has lost its parent would stay on the card, and be hard to find."""
        for process in list(self._family):
            with contextlib.suppress(psutil.NoSuchProcess):
                self._family.update(process.children(recursive=True))

    def _kill(self) -> None:
        self._note_family()
        for process in self._family:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        self._process.wait()
        deadline = time.monotonic() + EXIT_SECONDS
        while any(map(_may_hold_memory, self._family)) and time.monotonic() < deadline:
            time.sleep(0.02)
        self._reader.join(EXIT_SECONDS)

    def reach_gate(self) -> None:
        """Returns once the job waits at its gate, or has ended."""
        while self._opener is None and self._process.poll() is None:
            try:
                self._opener = os.open(self._gate, os.O_WRONLY | os.O_NONBLOCK)
                self._note_family()
                self._log("at the gate")
            except OSError:  # nobody reads it yet
                if time.monotonic() > _BEGAN + START_UP_SECONDS:
                    self._log("did not reach the gate in time")
                    self._kill()
                time.sleep(0.1)

    def finish(self, seconds: float) -> Any:
        """Opens the gate, and waits for the job's end. Returns what it handed in, or None."""
        if self._opener is not None:
            with contextlib.suppress(BrokenPipeError), os.fdopen(self._opener, "wb") as gate:
                gate.write(b"go")
            self._log("has its turn")
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(seconds)
        self._kill()
        self._log(f"ended with status {self._process.returncode}")
        return json.loads(self._result.read_text()) if self._result.exists() else None
