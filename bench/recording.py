"""Measures on a GPU what recording a trace costs the five PyTorch jobs.

Two processes run the same jobs, one of them recording. They take their steps in turn, so that
both meet the same state of the machine.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from sizing_job import TORCH_JOBS
from tables import header, row, spread
from turns import wait_for_turn


def launch(jobs: list[str], *flags: str) -> subprocess.Popen[str]:
    program = [sys.executable, str(Path(__file__).with_name("sizing_job.py")), "--by-step", *jobs]
    command = [sys.executable, "-m", "ebballoc", "run", "--quiet", *flags, "--", *program]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def answer(process: subprocess.Popen[str], *, to_step: bool = True) -> list[str]:
    assert process.stdin and process.stdout
    if to_step:
        print(file=process.stdin, flush=True)
    return process.stdout.readline().split() or sys.exit("a job has failed")


def compare(plain: subprocess.Popen[str], recording: subprocess.Popen[str], job: str) -> None:
    print(header("job", "seconds", "with a trace", "ratio", "ratio of a step"))
    order, steps = [plain, recording], []
    while job != "done":
        answers = {process: answer(process) for process in order}
        order.reverse()
        previous, (job, index, _) = job, answers[plain]
        if index != "0":  # that step only sets the job up
            steps.append((float(answers[plain][2]), float(answers[recording][2])))
        if job != previous:
            without, with_trace = map(sum, zip(*steps, strict=True))
            totals = [f"{value:.3f}" for value in (without, with_trace, with_trace / without)]
            print(row(previous, *totals, spread([b / a for a, b in steps], 3)))
            steps = []


def main() -> None:
    jobs = sys.argv[1:] or list(TORCH_JOBS)
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace.csv")
        with launch(jobs) as plain, launch(jobs, "--trace", str(trace)) as recording:
            for process in plain, recording:
                answer(process, to_step=False)
            wait_for_turn()
            compare(plain, recording, jobs[0])
        print(f"\nThe trace has {len(trace.read_bytes().splitlines()) - 1:,} events.")


if __name__ == "__main__":
    main()
