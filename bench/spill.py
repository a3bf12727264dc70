"""A training job with room for all it needs, and then under a limit that makes it spill.

usage: python bench/spill.py [--oversubscribed 1.3 ...]
"""

import argparse
import gc
import statistics
import time
from typing import NamedTuple

import torch
from torch import nn

import ebballoc

GIB = 2**30


class Result(NamedTuple):
    step_seconds: float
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
        times.append(time.perf_counter() - start)
    bits = [int(weights.detach().view(torch.int32).sum()) for weights in model.parameters()]
    return Result(statistics.median(times[2:]), bits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--oversubscribed", type=float, nargs="+", default=[1.3], metavar="FACTOR")
    factors = parser.parse_args().oversubscribed
    ebballoc.configure(spill="32GiB")
    ebballoc.install()
    job = {"width": 2048, "blocks": 6, "rows": 8192, "steps": 6}

    roomy = train(**job)
    need = ebballoc.stats().need
    print(f"{torch.cuda.get_device_name()}, {job}. It needs {need / GIB:.2f} GiB.\n")
    print("| need / limit | peak held, GiB | peak on the host, GiB | ms a step | same weights |")
    print("|---|---|---|---|---|")
    held = ebballoc.stats().peak_held
    print(f"| no limit | {held / GIB:.2f} | 0 | {1000 * roomy.step_seconds:.1f} | |", flush=True)
    for factor in factors:
        gc.collect()
        ebballoc.trim()
        ebballoc.install(limit=int(need / factor))
        with ebballoc.measure() as measured:
            tight = train(**job)
        stats = measured.devices[0]
        print(
            f"| {factor} | {stats.peak_held / GIB:.2f} | {stats.peak_host / GIB:.2f} "
            f"| {1000 * tight.step_seconds:.1f} ({tight.step_seconds / roomy.step_seconds:.1f} x) "
            f"| {'yes' if tight.fingerprint == roomy.fingerprint else 'NO'} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
