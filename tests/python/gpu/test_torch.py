import importlib.util
import os

import pytest

from pytorch import run_cases
from support import run_python

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("torch"), reason="needs torch")

SHARED_CARD = bool(os.environ.get("EBB_TEST_SHARED_CARD"))


@pytest.mark.parametrize(
    "name",
    ["memory", "streams", "pools", "graphs", "elastic", "training", "compile", "distributed"],
)
def test_cases(name):
    run_cases(name, {})


@pytest.mark.skipif(SHARED_CARD, reason="needs the card alone")
def test_cases_for_the_whole_card():
    run_cases("card", {"EBB_LIMIT": None})


def test_a_model_trains_inside_mem_pool(tmp_path):
    run_python(
        """
        import sys, torch, ebballoc.torch

        def train():
            torch.manual_seed(0)
            layers = [torch.nn.Linear(1024, 8192), torch.nn.GELU(), torch.nn.Linear(8192, 1024)]
            model = torch.nn.Sequential(*layers).cuda()
            optimizer = torch.optim.Adam(model.parameters())
            for rows in (512, 8192, 2000, 4096):
                model(torch.randn(rows, 1024, device="cuda")).square().mean().backward()
                optimizer.step()
                optimizer.zero_grad()
            return [parameter.detach().cpu() for parameter in model.parameters()]

        expected = train()
        with torch.cuda.use_mem_pool(pool := ebballoc.torch.mem_pool()):
            weights = train()
        assert all(map(torch.equal, weights, expected))
        held = ebballoc.stats().held
        assert ebballoc.stats().owners["torch"].need >= 2 * 8192 * 8192 * 4

        torch.cuda.empty_cache()
        free = torch.cuda.mem_get_info()[0]
        del pool
        ebballoc.trim()
        assert ebballoc.stats().held == 0
        returned = torch.cuda.mem_get_info()[0] - free
        assert sys.argv[1] == "shared" or abs(returned - held) <= 2**24, (returned, held)
        """,
        "shared" if SHARED_CARD else "alone",
        env={"CXX": "no-such-compiler", "EBB_CACHE_DIR": tmp_path},
    )
