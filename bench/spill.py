"""A training job with room for all it needs, and then under a limit that makes it spill.

usage: python bench/spill.py [--oversubscribed 1.3 ...]
"""

import argparse
import gc
import statistics
import time
from typing import NamedTuple

import torch
from tables import header, row, spread, yes_or_no
from torch import nn
from turns import wait_for_turn

import ebballoc

GIB = 2**30


class Result(NamedTuple):
    steps_ms: list[float]
    fingerprint: list[int]


def train(width: int, blocks: int, rows: int, steps: int) -> Result:
    """Residual MLP blocks under autocast, with Adam. The first two steps are not timed."""
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width),
                nn.Linear(width, 4 * width),
                nn.GELU(),
                nn.Linear(4 * width, width),
            )
            for _ in range(blocks)
        )
    optimizer = torch.optim.Adam(model.parameters(), lr=1e-4, fused=True)
    times = []
    for _ in range(steps):
        start = time.perf_counter()
        x = torch.randn(rows, width, device="cuda")
        with torch.autocast("cuda", torch.bfloat16):
            for block in model:
                x = x + block(x)
        x.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        torch.cuda.synchronize()
        times.append(1000 * (time.perf_counter() - start))
    bits = [int(weights.detach().view(torch.int32).sum()) for weights in model.parameters()]
    return Result(times[2:], bits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--oversubscribed", type=float, nargs="+", default=[1.3], metavar="FACTOR")
    factors = parser.parse_args().oversubscribed
    ebballoc.configure(spill="32GiB")
    ebballoc.install()
    job = {"width": 2048, "blocks": 6, "rows": 8192, "steps": 6}
    torch.optim.Adam([torch.zeros(1)])  # the first optimiser imports for seconds
    wait_for_turn()

    roomy = train(**job)
    need = ebballoc.stats().need
    titles = "peak held, GiB", "peak on the host, GiB", "ms a step", "slowdown", "same weights"
    print(header("need over the limit", *titles))
    held = f"{ebballoc.stats().peak_held / GIB:.2f}"
    print(row("no limit", held, 0, spread(roomy.steps_ms, 1), "", ""))
    for factor in factors:
        gc.collect()
        ebballoc.trim()
        ebballoc.install(limit=int(need / factor))
        with ebballoc.measure() as measured:
            tight = train(**job)
        stats = measured.devices[0]
        peaks = [f"{peak / GIB:.2f}" for peak in (stats.peak_held, stats.peak_host)]
        slowdown = statistics.median(tight.steps_ms) / statistics.median(roomy.steps_ms)
        same = yes_or_no(tight.fingerprint == roomy.fingerprint)
        print(row(factor, *peaks, spread(tight.steps_ms, 1), f"{slowdown:.1f} x", same))


if __name__ == "__main__":
    main()
