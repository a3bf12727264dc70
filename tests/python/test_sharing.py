import importlib.util

import pytest

from pytorch import torchrun
from support import ROOT, run, why_no_gpu


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
def test_the_example_forms_a_team_on_torch_distributed():
    done = torchrun(ROOT / "examples/team_torch.py", {"EBB_EMULATED_DEVICES": 2})
    assert sorted(line[:19] for line in done.stdout.splitlines()) == [
        "rank 0 of 2 reached",
        "rank 1 of 2 reached",
    ]


def test_check_peers_does_not_pass_without_a_gpu():
    if not why_no_gpu():
        pytest.skip("this machine has a GPU")
    assert "nothing was checked" in run(ROOT / "scripts/check-peers", status=3).stderr
