"""Measures on a GPU what recording a trace costs the five PyTorch jobs.

Two processes run the same jobs, one of them recording. They take their steps in turn, so that
both meet the same state of the machine.
"""

import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from sizing_job import TORCH_JOBS


def launch(jobs: list[str], *flags: str) -> subprocess.Popen[str]:
    program = [sys.executable, str(Path(__file__).with_name("sizing_job.py")), "--by-step", *jobs]
    command = [sys.executable, "-m", "ebballoc", "run", "--quiet", *flags, "--", *program]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def answer(process: subprocess.Popen[str], *, to_step: bool = True) -> list[str]:
    assert process.stdin and process.stdout
    if to_step:
        print(file=process.stdin, flush=True)
    return process.stdout.readline().split() or sys.exit("a job has failed")


def main() -> None:
    jobs = sys.argv[1:] or list(TORCH_JOBS)
    seconds: dict[str, list[tuple[float, float]]] = defaultdict(list)
    with (
        tempfile.NamedTemporaryFile() as trace,
        launch(jobs) as plain,
        launch(jobs, "--trace", trace.name) as recording,
    ):
        for process in plain, recording:
            answer(process, to_step=False)
        order, job = [plain, recording], jobs[0]
        while job != "done":
            answers = {process: answer(process) for process in order}
            order.reverse()
            previous, (job, index, _) = job, answers[plain]
            if index != "0":  # that step only sets the job up
                seconds[job].append((float(answers[plain][2]), float(answers[recording][2])))
            if job != previous:
                without, with_trace = map(sum, zip(*seconds[previous], strict=True))
                median = statistics.median(b / a for a, b in seconds[previous])
                print(
                    f"{previous:18} {without:.3f} s, recording {with_trace:.3f} s: "
                    f"{with_trace / without:.4f} x; median step {median:.4f} x",
                    flush=True,
                )
        print(f"{len(Path(trace.name).read_bytes().splitlines()) - 1:,} events were recorded")


if __name__ == "__main__":
    main()
