"""Lets benchmarks start up side by side, and then be timed one at a time."""

import os
import signal

VARIABLE = "BENCH_TAKES_TURNS"


def wait_for_turn() -> None:
    """Under run.py, stops every process of the benchmark until the machine is theirs alone.

    A stopped process runs no background thread either, as one that merely waits would.
    """
    if os.environ.get(VARIABLE):
        os.killpg(os.getpgrp(), signal.SIGSTOP)
