"""A job that passes arrays by DLPack from CuPy to PyTorch to JAX, each on a stream of its own.

It knows nothing of allocators: bench/mixed.py runs it on three. CuPy turns noisy signals into
spectra, PyTorch trains an autoencoder on them, and JAX fits a kernel smoother to the codes.
Each line of input is a number of epochs to run, and is answered by a line of JSON.
"""

import argparse
import hashlib
import json
import sys
import time

import cupy as cp
import jax
import jax.numpy as jnp
import numpy as np
import torch

SAMPLES, FEATURES, HIDDEN, CODES = 16384, 2048, 8192, 64
BATCH_FRACTIONS = (1.0, 0.5, 0.75)
FIRST_BATCH = 256


def preprocess(rows: int, random: cp.random.RandomState) -> cp.ndarray:
    pitch = random.uniform(0.01, 1.0, (rows, 1), dtype=cp.float32)
    signal = cp.sin(pitch * cp.arange(SAMPLES, dtype=cp.float32))
    signal += random.standard_normal((rows, SAMPLES), dtype=cp.float32)
    signal = (signal - signal.mean(1, keepdims=True)) / signal.std(1, keepdims=True)
    power = cp.abs(cp.fft.rfft(signal)[:, 1:]) ** 2
    features = cp.log1p(power.reshape(rows, FEATURES, -1).sum(2))
    if not cp.isfinite(features).all():
        raise ValueError("a spectrum is not finite")
    return features


class Trainer:
    def __init__(self) -> None:
        def half(inputs: int, outputs: int) -> torch.nn.Module:
            layers = torch.nn.Linear(inputs, HIDDEN), torch.nn.GELU(), torch.nn.LayerNorm(HIDDEN)
            return torch.nn.Sequential(*layers, torch.nn.Linear(HIDDEN, outputs))

        self.model = torch.nn.Sequential(half(FEATURES, CODES), half(CODES, FEATURES)).cuda()
        self.optimiser = torch.optim.AdamW(self.model.parameters(), 1e-4)

    def step(self, features: torch.Tensor) -> tuple[torch.Tensor, float]:
        codes = self.model[0](features)
        loss = torch.nn.functional.mse_loss(self.model[1](codes), features)
        loss.backward()
        self.optimiser.step()
        self.optimiser.zero_grad()
        return codes.detach(), loss.item()


def smooth(scales: jax.Array, codes: jax.Array) -> tuple[jax.Array, jax.Array]:
    def error(scales: jax.Array) -> jax.Array:
        scaled = codes * scales
        return jnp.mean((jax.nn.softmax(scaled @ scaled.T) @ codes - codes) ** 2)

    loss, gradient = jax.value_and_grad(error)(scales)
    return scales - 0.01 * gradient, loss


class Job:
    def __init__(self, rows: int) -> None:
        self.batches = [int(rows * fraction) for fraction in BATCH_FRACTIONS]
        self.random, self.trainer = cp.random.RandomState(0), Trainer()
        self.scales = jnp.full(CODES, 0.5, "float32")
        self.results: list[float] = []
        self.smooth = {}
        for batch in (FIRST_BATCH, *self.batches):
            codes = jax.ShapeDtypeStruct((batch, CODES), "float32")
            self.smooth[batch] = jax.jit(smooth).lower(self.scales, codes).compile()

    def step(self, rows: int) -> None:
        features = preprocess(rows, self.random)
        codes, loss = self.trainer.step(torch.from_dlpack(features))
        self.scales, error = self.smooth[rows](self.scales, jnp.from_dlpack(codes))
        self.results += [loss, float(error)]

    def run(self, epochs: int) -> dict[str, object]:
        start = time.perf_counter()
        for rows in self.batches * epochs:
            self.step(rows)
        seconds = time.perf_counter() - start
        digest = hashlib.sha256(np.append(self.results, self.scales).tobytes())
        losses = [self.results[0], self.results[-2]]
        return {"seconds": seconds, "losses": losses, "digest": digest.hexdigest()[:16]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=16384, help="in the largest batch")
    parser.add_argument("--cupy-async", action="store_true", help="CuPy has no variable for this")
    arguments = parser.parse_args()

    if arguments.cupy_async:
        cp.cuda.set_allocator(cp.cuda.malloc_async)
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high")
    with cp.cuda.Stream(non_blocking=True), torch.cuda.stream(torch.cuda.Stream()):
        job = Job(arguments.rows)
        job.step(FIRST_BATCH)  # loads the kernels
        print("ready", flush=True)
        for line in sys.stdin:
            print(json.dumps(job.run(epochs=int(line))), flush=True)


if __name__ == "__main__":
    main()
