"""Times `empty` plus `rendezvous` on PyTorch's symmetric-memory backend and on ours.

    python bench/symmetric.py [--ranks 2] [--count 100]

Each backend gets processes of its own, which take the GPUs in turn. They start together, and are
timed one after the other. The figures are rank 0's.
"""

import argparse
import json
import os
import statistics
import tempfile
import time
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm
import torch.multiprocessing

import ebballoc.torch

BACKENDS = ("pytorch", "ebballoc")
MIB = 2**20
SMALL_BYTES = 4096


def make(nbytes, group):
    tensor = symm.empty(nbytes, dtype=torch.uint8, device=f"cuda:{torch.cuda.current_device()}")
    symm.rendezvous(tensor, group)
    return tensor


def time_buffers(count, group, *, keep):
    kept, seconds = [], []
    for _ in range(count):
        if not keep:
            kept.clear()
        dist.barrier(group)
        started = time.perf_counter()
        kept.append(make(4 * MIB, group))
        seconds.append(time.perf_counter() - started)
    return {
        "median_ms": round(1000 * statistics.median(seconds), 3),
        "mean_ms": round(1000 * statistics.mean(seconds), 3),
        "max_ms": round(1000 * max(seconds), 3),
    }


def card_bytes_in_use(group):
    torch.cuda.synchronize()
    dist.barrier(group)
    free, total = torch.cuda.mem_get_info()
    dist.barrier(group)
    return total - free


def measure(backend, options, group):
    started = time.perf_counter()
    first = make(SMALL_BYTES, group)
    figures = {"first_ms": round(1000 * (time.perf_counter() - started), 1)}

    sharing = len(range(0, options.ranks, torch.cuda.device_count()))
    before = card_bytes_in_use(group)
    # PyTorch's backend takes 2 MiB and a whole export for each, so a tenth shows its rate.
    count = options.small if backend == "ebballoc" else options.small // 10
    small = [make(SMALL_BYTES, group) for _ in range(count)]
    figures["small_buffers"] = {
        "count": count,
        "size_and_pads_mib": round(
            len(small) * (SMALL_BYTES + symm.get_signal_pad_size()) / MIB, 1
        ),
        "held_mib": round((card_bytes_in_use(group) - before) / sharing / MIB, 1),
    }
    if backend == "ebballoc":
        stats = ebballoc.stats(torch.cuda.current_device())
        figures["small_buffers"]["pool_held_mib"] = stats.held / MIB  # with the first buffer
    figures["4_mib_kept"] = time_buffers(options.count, group, keep=True)
    figures["4_mib_freed"] = time_buffers(options.count, group, keep=False)
    del first
    return figures


def run_rank(process, options, folder):
    backend, rank = BACKENDS[process // options.ranks], process % options.ranks
    if backend == "ebballoc":
        ebballoc.torch.use_symmetric_memory()
    torch.cuda.set_device(rank % torch.cuda.device_count())
    torch.empty(1, device="cuda")
    everyone = len(BACKENDS) * options.ranks
    dist.init_process_group(
        "gloo", f"tcp://127.0.0.1:{options.port}", rank=process, world_size=everyone
    )
    groups = [
        dist.new_group(list(range(first, first + options.ranks)))
        for first in range(0, everyone, options.ranks)
    ]
    for name, group in zip(BACKENDS, groups, strict=True):
        dist.barrier()
        if name == backend:
            Path(folder, f"{backend}-{rank}").write_text(
                json.dumps(measure(backend, options, group))
            )
    dist.barrier()
    dist.destroy_process_group()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--count", type=int, default=100, help="buffers of 4 MiB to time")
    parser.add_argument("--small", type=int, default=1000, help="buffers of 4 KiB to hold")
    parser.add_argument("--port", type=int, default=29531, help="of the store, on this host")
    options = parser.parse_args()
    os.environ["TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES"] = "1"

    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run_rank, (options, folder), len(BACKENDS) * options.ranks)
        results = {name: json.loads(Path(folder, f"{name}-0").read_text()) for name in BACKENDS}
    for name, figures in results.items():
        print(name, json.dumps(figures))
    for case in ("4_mib_kept", "4_mib_freed"):
        theirs, ours = (results[name][case]["median_ms"] for name in BACKENDS)
        print(f"{case}: {theirs / ours:.1f} times as fast in the median")


if __name__ == "__main__":
    main()
