"""A decode loop on three KV caches: allocated in full, growable, and grown by torch.cat.

usage: python bench/kv_cache.py [--small] [--repeats N]
"""

import argparse
import statistics
import time
from typing import NamedTuple

import torch
from tables import header, mib, row, spread, yes_or_no
from torch import nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel
from turns import wait_for_turn

import ebballoc
import ebballoc.torch

DTYPE = torch.bfloat16
HEAD = 128
VOCABULARY = 8192


class Job(NamedTuple):
    layers: int
    heads: int
    batch: int
    prompt: int
    new_tokens: int
    max_tokens: int
    repeats: int

    @property
    def entry(self) -> tuple[int, ...]:
        """One position's keys and values in one layer."""
        return 2, self.batch, self.heads, HEAD


LARGE = Job(layers=12, heads=16, batch=16, prompt=1024, new_tokens=384, max_tokens=8192, repeats=5)
SMALL = Job(layers=2, heads=16, batch=16, prompt=40, new_tokens=160, max_tokens=1024, repeats=1)


class FullCache:
    def __init__(self, job: Job) -> None:
        self.entries = torch.empty(job.max_tokens, *job.entry, dtype=DTYPE, device="cuda")
        self.length = 0

    def append(self, new: torch.Tensor) -> torch.Tensor:
        start, self.length = self.length, self.length + len(new)
        self.make_room()
        self.entries[start : self.length] = new
        return self.entries[: self.length]

    def make_room(self) -> None:
        pass


class GrowableCache(FullCache):
    def __init__(self, job: Job) -> None:
        self.entry = job.entry
        self.entry_bytes = torch.Size(job.entry).numel() * DTYPE.itemsize
        self.buffer = ebballoc.Buffer(job.max_tokens * self.entry_bytes, ahead="8MiB")
        self.capacity = self.length = 0

    def make_room(self) -> None:
        if self.length > self.capacity:
            page = self.buffer.page
            self.buffer.resize(-(-self.length * self.entry_bytes // page) * page)
            self.capacity = self.buffer.size // self.entry_bytes
            self.entries = torch.from_dlpack(self.buffer.view((self.capacity, *self.entry), DTYPE))


class ConcatenatedCache(FullCache):
    def __init__(self, job: Job) -> None:
        self.entries = torch.empty(0, *job.entry, dtype=DTYPE, device="cuda")

    def append(self, new: torch.Tensor) -> torch.Tensor:
        self.entries = torch.cat([self.entries, new])
        return self.entries


CACHES = {"allocated in full": FullCache, "growable": GrowableCache, "torch.cat": ConcatenatedCache}


class Layer(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor, cache: FullCache) -> torch.Tensor:
        qkv = self.qkv(self.norm(x)).view(len(x), 3, -1, HEAD).transpose(0, 1)
        keys, values = cache.append(qkv[None, 1:]).permute(1, 2, 3, 0, 4)
        attended = functional.scaled_dot_product_attention(qkv[0, :, :, None], keys, values)
        x = x + self.out(attended.flatten(1))
        return x + self.mlp(x)


class Model(nn.Module):
    def __init__(self, job: Job) -> None:
        super().__init__()
        width = job.heads * HEAD
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.positions = nn.Embedding(job.new_tokens, width)
        self.layers = nn.ModuleList(Layer(width) for _ in range(job.layers))
        self.head = nn.Linear(width, VOCABULARY)

    def forward(self, tokens: torch.Tensor, step: int, caches: list[FullCache]) -> torch.Tensor:
        x = self.embedding(tokens) + self.positions.weight[step]
        for layer, cache in zip(self.layers, caches, strict=True):
            x = layer(x, cache)
        return self.head(x)


class Result(NamedTuple):
    seconds: float
    held: int  # at the peak, beyond the model
    tokens: torch.Tensor
    last_logits: torch.Tensor


def decode(model: Model, job: Job, kind: type[FullCache]) -> Result:
    """Starts from a trimmed pool, so that every new page comes from the driver."""
    torch.manual_seed(1)
    ebballoc.trim()
    held_before = ebballoc.stats().held
    caches = [kind(job) for _ in range(job.layers)]
    for cache in caches:  # random entries stand in for a prompt's
        cache.append(torch.randn(job.prompt, *job.entry, dtype=DTYPE, device="cuda"))
    tokens = [torch.arange(job.batch, device="cuda")]
    torch.cuda.synchronize()
    ebballoc.trim()

    with ebballoc.measure() as measured:
        start = time.perf_counter()
        for step in range(job.new_tokens):
            logits = model(tokens[-1], step, caches)
            tokens.append(logits.argmax(1))
        torch.cuda.synchronize()
        seconds = time.perf_counter() - start
    held = measured.peak_held - held_before
    return Result(seconds, held, torch.stack(tokens).cpu(), logits.cpu())


def compare(job: Job) -> dict[str, list[Result]]:
    torch.manual_seed(0)
    with torch.device("cuda"):
        model = Model(job).to(DTYPE)
    results: dict[str, list[Result]] = {name: [] for name in CACHES}
    with torch.inference_mode(), sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        for kind in CACHES.values():
            decode(model, job._replace(new_tokens=8), kind)
        for _ in range(job.repeats):
            for name, kind in CACHES.items():
                results[name].append(decode(model, job, kind))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true")
    parser.add_argument("--repeats", type=int)
    options = parser.parse_args()
    job = SMALL if options.small else LARGE
    job = job._replace(repeats=options.repeats or job.repeats)
    ebballoc.torch.install()
    wait_for_turn()
    results = compare(job)

    full = results["allocated in full"]
    used = (job.prompt + job.new_tokens) * job.layers * torch.Size(job.entry).numel() * 2
    print(
        f"{job.layers} layers and a batch of {job.batch}, with {job.new_tokens} tokens after "
        f"{job.prompt:,} of at most {job.max_tokens:,}: {mib(used)} MiB of entries at the end.\n"
    )
    print(header("cache", "ms a token", "against full", "peak held, MiB", "same output"))
    for name, runs in results.items():
        times = [1000 * run.seconds / job.new_tokens for run in runs]
        ratio = statistics.median(a.seconds / b.seconds for a, b in zip(runs, full, strict=True))
        same = all(
            torch.equal(run.tokens, full[0].tokens)
            and torch.equal(run.last_logits, full[0].last_logits)
            for run in runs
        )
        held = mib(max(run.held for run in runs))
        print(row(name, spread(times, 3), f"{ratio - 1:+.1%}", held, yes_or_no(same)))


if __name__ == "__main__":
    main()
