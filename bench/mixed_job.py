"""A job that passes arrays by DLPack from CuPy to PyTorch to JAX, each on a stream of its own.

It knows nothing of allocators: bench/mixed.py runs it on three. CuPy turns noisy signals into
spectra, PyTorch trains an autoencoder on them, and JAX fits a kernel smoother to the codes.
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


@jax.jit
def smooth(scales: jax.Array, codes: jax.Array) -> tuple[jax.Array, jax.Array]:
    def error(scales: jax.Array) -> jax.Array:
        scaled = codes * scales
        return jnp.mean((jax.nn.softmax(scaled @ scaled.T) @ codes - codes) ** 2)

    loss, gradient = jax.value_and_grad(error)(scales)
    return scales - 0.01 * gradient, loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=24576)
    parser.add_argument("--steps", type=int, default=60)
    parser.add_argument("--wait", action="store_true", help="start CUDA only after a line of input")
    parser.add_argument("--cupy-async", action="store_true", help="CuPy has no variable for this")
    arguments = parser.parse_args()
    if arguments.wait:
        print("ready", flush=True)
        sys.stdin.readline()

    if arguments.cupy_async:
        cp.cuda.set_allocator(cp.cuda.MemoryAsyncPool().malloc)
    torch.manual_seed(0)
    torch.set_float32_matmul_precision("high")
    cupy_stream, torch_stream = cp.cuda.Stream(non_blocking=True), torch.cuda.Stream()
    results, times = [], []
    with cupy_stream, torch.cuda.stream(torch_stream):
        random, trainer, scales = cp.random.RandomState(0), Trainer(), jnp.full(CODES, 0.5)
        warm_up = 2 * len(BATCH_FRACTIONS)
        for step in range(warm_up + arguments.steps):
            times.append(time.perf_counter())
            rows = int(arguments.rows * BATCH_FRACTIONS[step % len(BATCH_FRACTIONS)])
            features = preprocess(rows, random)
            codes, loss = trainer.step(torch.from_dlpack(features))
            scales, error = smooth(scales, jnp.from_dlpack(codes))
            results += [loss, float(error)]
            del features, codes
    seconds = time.perf_counter() - times[warm_up]

    digest = hashlib.sha256(np.array(results).tobytes() + np.asarray(scales).tobytes())
    losses = [results[0], results[-2]]
    print(json.dumps({"seconds": seconds, "losses": losses, "digest": digest.hexdigest()[:16]}))


if __name__ == "__main__":
    main()
