"""The summary and the report against the real driver and PyTorch's real snapshots."""

import json
import re
import sys

import pytest

from support import MIB, doc_examples, run_cli, run_python


def report(path):
    return json.loads(run_cli("report", "--json", path).stdout)


def test_the_summary_counts_the_context_outside_the_pool():
    code = "import ebballoc; ebballoc.empty(2**28, 'uint8')"
    summary = run_cli("run", "--", sys.executable, "-c", code).stderr
    assert re.search(r"need +256.00 MiB", summary)
    assert re.search(r"outside the pool +[\d.]+ [MG]iB", summary), summary


def test_the_snapshot_of_the_manual_reads(tmp_path):
    pytest.importorskip("torch")
    run_python(doc_examples("measuring.md", "python")[1], cwd=tmp_path)
    largest = report(tmp_path / "snapshot.pickle")["largest_at_peak"][0]
    assert largest["bytes"] == 4 * MIB
    assert largest["call_site"] == ["<string>:4 in <module>"]


@pytest.mark.parametrize("expandable", [False, True])
def test_a_wrapped_snapshot_agrees_with_pytorchs_own_statistics(tmp_path, expandable):
    pytest.importorskip("torch")
    code = """
        import torch
        early = [torch.empty(3_000_001, device="cuda") for _ in range(4)]
        torch.cuda.memory._record_memory_history(stacks="python", max_entries=200)
        for size in range(1, 100):
            latest = torch.empty(size * 100_003, device="cuda")
            early = early[: (100 - size) // 10]
        torch.cuda.empty_cache()
        stats = torch.cuda.memory_stats()
        torch.cuda.memory._dump_snapshot("snapshot.pickle")
        print(stats["requested_bytes.all.peak"], stats["reserved_bytes.all.peak"])
    """
    settings = {"PYTORCH_CUDA_ALLOC_CONF": f"expandable_segments:{expandable}"}
    need, held = map(int, run_python(code, cwd=tmp_path, env=settings).stdout.split())
    found = report(tmp_path / "snapshot.pickle")
    assert (found["need_bytes"], found["original_peak_held_bytes"]) == (need, held)
