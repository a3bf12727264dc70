"""bench/run.py: measuring on the emulator, taking turns, and rendering."""

import importlib
import json
import re
import shutil
import sys
import textwrap
from pathlib import Path

import pytest

from support import GIB, ROOT, run

BENCH = ROOT / "bench"
TABLE = "| case | value |\n|---|---|\n| first | 1 |\n"
ALLOCATORS = ("ebballoc", "default")


@pytest.fixture
def pages(tmp_path):
    folder = tmp_path / "pages"
    (folder / "docs").mkdir(parents=True)
    for page in "README.md", "docs/benchmarks.md":
        shutil.copy(ROOT / page, folder / page)
    return folder


@pytest.fixture
def results(tmp_path):
    (tmp_path / "results").mkdir()
    return tmp_path / "results"


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("build")
    run("meson", "setup", folder, ROOT, "-Dtests=disabled")
    return folder


@pytest.fixture
def bench_module(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)
    monkeypatch.setenv("PYTHONPATH", str(BENCH), prepend=":")
    return importlib.import_module


def run_bench(pages, results, *arguments, **options):
    command = sys.executable, BENCH / "run.py", "--pages", pages, "--results", results
    return run(*command, *arguments, timeout=600, **options)


def regions(page):
    return dict(re.findall(r"<!-- begin (\w+) -->\n(.*?)<!-- end \1 -->", page.read_text(), re.S))


def prose(page):
    return re.sub(r"<!-- begin .*?<!-- end ", "", page.read_text(), flags=re.S)


def save(results, name, output, ending="finished"):
    facts = {"hardware": ["A card"], "versions": {"torch": "9.9"}, "ending": ending}
    (results / f"{name}.json").write_text(json.dumps(facts))
    (results / f"{name}.md").write_text(output)


def test_the_page_has_a_region_for_each_section(bench_module):
    assert set(regions(ROOT / "docs/benchmarks.md")) == set(bench_module("sections").SECTIONS)


def test_rendering_changes_only_the_regions_that_have_results(pages, results):
    page = pages / "docs/benchmarks.md"
    before, words = regions(page), prose(page)
    save(results, "spill", TABLE)
    save(results, "sleep", TABLE + "| cut sh", ending="ran out of time")
    save(results, "cold", "| titles | only |\n|---|---|\n", ending="failed with status 1")
    save(results, "torch", "", ending="was interrupted")
    for _ in range(2):
        run_bench(pages, results, "--render-only")
        assert prose(page) == words
        assert regions(page) == before | {
            "spill": f"\n{TABLE}\n*A card, torch 9.9.*\n\n",
            "sleep": f"\n{TABLE}\n*A card, torch 9.9. This run ran out of time, "
            "so rows may be missing.*\n\n",
        }
    assert (pages / "README.md").read_text() == (ROOT / "README.md").read_text()


def test_bad_requests_are_refused(pages, results):
    assert "no results" in run_bench(pages, results, "--render-only", status=1).stderr
    assert "not one of" in run_bench(pages, results, "pears", status=2).stderr
    save(results, "spill", TABLE)
    page = pages / "docs/benchmarks.md"
    page.write_text(damaged := page.read_text().replace("<!-- end spill -->", ""))
    assert "no region" in run_bench(pages, results, "--render-only", status=1).stderr
    assert page.read_text() == damaged


def test_the_readme_takes_its_times_from_the_alternate_steps(pages, results):
    rows = [
        "| our time | warm, over default | warm, over old | cold, over default | cold, over old |",
        "|---|---|---|---|---|",
        "| generate | 1.1 (1.0 to 1.2) | 7.0 | 1.5 | 8.0 |",
        "| *geometric mean of these four* | 1.25 | 7.0 | 1.4 | 8.0 |",
    ]
    save(results, "steps", "\n".join([*rows, ""]))
    run_bench(pages, results, "--render-only")
    short = regions(pages / "README.md")["headline"]
    assert "once warm | 1.25 | default 1 | A card |" in short
    assert "worst PyTorch job | 1.5 | default 1 | A card |" in short


def test_pytorch_passes_become_tables_and_a_chart(pages, results):
    def passes(need, held, seconds):
        cold = {"need": need * GIB, "held": need * GIB, "seconds": 99}
        return [cold, *({**cold, "held": held * GIB, "seconds": each} for each in seconds)]

    def job(held, default_need=10):
        return {
            "ebballoc": passes(10, held, [2, 3]),
            "default": passes(default_need, 40, [2, 2]),
        }

    jobs = {name: job(10) for name in ("train_fixed", "train_varlen", "generate")}
    jobs |= {"vision_multiscale": job(160), "graph_batches": job(30, 20), "serving": job(11)}
    saved = {
        "jobs": jobs,
        "digests": dict.fromkeys(ALLOCATORS, "abc"),
        "pair_ns": {name: {"one size": [100, 200, 600]} for name in ALLOCATORS},
        "thread_rates": {name: {"8 threads": [1.5, 2.5]} for name in ALLOCATORS},
    }
    (results / "torch.passes.json").write_text(json.dumps(saved))
    save(results, "torch", "", ending="ran out of time")
    run_bench(pages, results, "--render-only")

    full = regions(pages / "docs/benchmarks.md")["torch"]
    assert "| generate | 10,240 | 1.000 | 4.000 | 1.250 (1.000 to 1.500) |" in full
    assert "these four* |  | 2.000 | 4.000 | 1.250 |" in full
    assert "need to last use | 20,480 | 1.500 | 2.000 |" in full
    assert "need to the free | 10,240 | 3.000 | 4.000 |" in full
    assert "| serving | 10,240 | 1.100 |" in full
    short = regions(pages / "README.md")["headline"]
    assert "four PyTorch jobs | 2.000 | default 4.000 | A card |" in short
    assert "| 200 (100 to 600) |" in full
    assert (pages / "docs/held.png").read_bytes().startswith(b"\x89PNG")


def test_sections_are_measured_on_the_emulator_and_rendered_later(pages, results, build):
    page = pages / "docs/benchmarks.md"
    before = page.read_text()
    # `replays` asks for a GPU, and is shown none.
    sections, hidden = ("replays", "pairs", "growing"), {"CUDA_VISIBLE_DEVICES": ""}
    arguments = "--measure-only", "--build", build, *sections
    done = run_bench(pages, results, *arguments, env=hidden, status=1)
    assert done.stderr.splitlines()[-1].startswith("replays did not finish")
    assert page.read_text() == before

    run_bench(pages, results, "--render-only")
    found = regions(page)
    assert re.search(r"\| alone \| 1\.0\d\d \|.*\*The emulator", found["growing"], re.S)
    assert "| RMM's pool | RMM is absent |" in found["pairs"]
    median = re.search(r"long-lived stream \| ([\d.]+)", found["pairs"])[1]
    assert f"free 4 KiB | {median} |" in regions(pages / "README.md")["headline"]
    assert (pages / "docs/pairs.png").exists()


def test_the_traces_replay_in_three_ways(build):
    run("ninja", "-C", build, "src/replay/ebb-replay", timeout=600)
    program = build / "src/replay/ebb-replay"
    done = run(sys.executable, BENCH / "replays.py", "emulated", program, "--loops=2")
    rows = re.findall(r"^\| (\w+) \|.* 1\.0\d\d \| finishes \|$", done.stdout, re.M)
    assert sorted(rows) == sorted(path.name.split(".")[0] for path in BENCH.glob("traces/*.xz"))


def measure(bench_module, results, **programs):
    """Runs each program as a section that takes turns. Gives their endings."""
    start = "import os, subprocess, sys, time; from turns import wait_for_turn\n"
    start += f"os.chdir({str(results)!r})\n"
    sections = {
        name: bench_module("sections").Section(
            (sys.executable, "-c", start + textwrap.dedent(code)),
            seconds=0.1 if name == "hangs" else 60,
            takes_turns=True,
        )
        for name, code in programs.items()
    }
    failed = bench_module("measuring").measure(sections, results)
    endings = {name: bench_module("results").load(results, name).ending for name in sections}
    assert failed == [name for name in sections if endings[name] != "finished"]
    return endings


def test_sections_start_together_and_are_stopped_outside_their_turn(bench_module, results):
    endings = measure(
        bench_module,
        results,
        first="""
            while not os.path.exists("pids"):
                time.sleep(0.01)
            wait_for_turn()
            for pid in open("pids").read().split():
                while open(f"/proc/{pid}/stat").read().split()[2] != "T":
                    time.sleep(0.01)
            assert not os.path.exists("second ran")
        """,
        second="""
            child = subprocess.Popen(["sleep", "600"])
            with open("pids", "w") as file:
                print(os.getpid(), child.pid, file=file)
            wait_for_turn()
            open("second ran", "w")
        """,
    )
    assert set(endings.values()) == {"finished"}
    assert (results / "second ran").exists()


def test_a_timeout_or_a_failure_keeps_its_rows_and_spares_the_rest(bench_module, results):
    endings = measure(
        bench_module,
        results,
        hangs="""
            print(subprocess.Popen(["sleep", "600"]).pid)
            wait_for_turn()
            time.sleep(600)
        """,
        fails="wait_for_turn(); sys.exit(7)",
        crowded_out="""
            if not os.path.exists("tried"):
                open("tried", "w")
                sys.exit(1)
            wait_for_turn()
        """,
    )
    assert list(endings.values()) == ["ran out of time", "failed with status 7", "finished"]
    child = Path("/proc", (results / "hangs.md").read_text().strip(), "stat")
    assert not child.exists() or child.read_text().split()[2] == "Z"


GATED_JOB = """
import json, multiprocessing, os, sys, time
from gated import hand_in, wait_at_gate

def engine(marker):
    print("engine", os.getpid(), flush=True)
    wait_at_gate()
    open(marker, "w")
    time.sleep(600)

marker, ending = json.loads(sys.argv[1])
if ending == "fails early":
    sys.exit(3)
multiprocessing.get_context("fork").Process(target=engine, args=(marker,)).start()
while not os.path.exists(marker) or ending == "hangs":
    time.sleep(0.01)
hand_in(ending)
os._exit(0)
"""


@pytest.mark.parametrize("ending", ["finishes", "hangs", "fails early"])
def test_a_gated_job_waits_for_its_turn_and_leaves_no_process(bench_module, tmp_path, ending):
    pytest.importorskip("psutil", reason="the benchmarks of vLLM get it with vLLM")
    script, marker = tmp_path / "job.py", tmp_path / "on the card"
    script.write_text(GATED_JOB)
    settings = str(marker), ending
    how = {"on_pool": False, "gated": True}
    with bench_module("gated").Job("job", script, settings, tmp_path, **how) as job:
        job.reach_gate()
        assert not marker.exists()
        result = job.finish(0.2 if ending == "hangs" else 60)
        assert result == (ending if ending == "finishes" else None)
        engines = re.findall(r"engine (\d+)", job.output)
        assert len(engines) == (ending != "fails early")
        for pid in engines:
            files = Path("/proc", pid, "fd")
            assert not files.exists() or not any(files.iterdir())
