import importlib.util
import sys

import pytest

from support import ROOT, run


@pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")
def test_the_example_forms_a_team_on_torch_distributed():
    done = run(
        *(sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2),
        *("--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"),
        ROOT / "examples/team_torch.py",
        env={"EBB_EMULATED_DEVICES": 2},
    )
    assert sorted(line[:19] for line in done.stdout.splitlines()) == [
        "rank 0 of 2 reached",
        "rank 1 of 2 reached",
    ]
