"""For programs under test: the same few steps in each framework. Nothing here knows the pool."""

import contextlib
import functools

import numpy as np

KERNELS = r"""
extern "C" __global__ void fill(unsigned *words, size_t count, unsigned value)
{
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        words[i] = value;
}

extern "C" __global__ void count_wrong(const unsigned *words, size_t count, unsigned value,
                                       unsigned long long *wrong)
{
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        if (words[i] != value)
            atomicAdd(wrong, 1);
}

extern "C" __global__ void delay(long long cycles)
{
    for (long long start = clock64(); clock64() - start < cycles;) {
    }
}
"""


class Kernels:
    """Queues work on any framework's memory and stream, given as numbers."""

    def __init__(self):
        import cupy

        self.cupy = cupy
        module = cupy.RawModule(code=KERNELS)
        self.functions = {n: module.get_function(n) for n in ("fill", "count_wrong", "delay")}
        self.wrong = cupy.zeros(1, "uint64")
        cupy.cuda.Device().synchronize()

    def _launch(self, name, grid, stream, *arguments):
        self.functions[name]((grid,), (256 if grid > 1 else 1,), arguments, stream=stream)

    def fill(self, stream, ptr, size, value):
        self._launch("fill", 256, stream, np.uint64(ptr), np.uint64(size // 4), np.uint32(value))

    def check(self, stream, ptr, size, value):
        words = np.uint64(ptr), np.uint64(size // 4), np.uint32(value)
        self._launch("count_wrong", 256, stream, *words, self.wrong)

    def delay(self, stream, milliseconds):
        self._launch("delay", 1, stream, np.int64(milliseconds * 1_500_000))

    def wrong_words(self):
        self.cupy.cuda.Device().synchronize()
        return int(self.wrong.get()[0])


def take_torch(size):
    import torch

    array = torch.full((size,), 1, dtype=torch.uint8, device="cuda")
    assert array[-1].item() == 1
    return array


def take_cupy(size):
    import cupy

    array = cupy.full(size, 2, "uint8")
    assert array[-1].item() == 2
    return array


def take_rmm(size):
    import cupy
    import rmm

    buffer = rmm.DeviceBuffer(size=size)
    view = cupy.asarray(buffer)
    view.fill(3)
    assert view[-1].item() == 3
    return buffer


@functools.cache
def _jax_fill():
    import jax

    return jax.jit(lambda rows, value: jax.numpy.full((rows, 1 << 16), value), static_argnums=0)


def take_jax(size):
    array = _jax_fill()(size >> 18, np.int32(4))
    assert array[-1, -1].item() == 4
    return array


def take_numba(size):
    from numba import cuda

    array = cuda.device_array(size, "uint8")
    array[-1:].copy_to_device(np.uint8([5]))
    assert array[-1] == 5
    return array


def take_cuda_core(size):
    from cuda.core import Device

    device = Device()
    device.set_current()
    buffer = device.allocate(size, stream=device.default_stream)
    buffer.fill(6, stream=device.default_stream)
    device.sync()
    return buffer


TAKE = {
    "torch": take_torch,
    "cupy": take_cupy,
    "rmm": take_rmm,
    "jax": take_jax,
    "numba": take_numba,
    "cuda_core": take_cuda_core,
}


def out_of_memory_error(name):
    if name == "torch":
        import torch

        return torch.OutOfMemoryError
    if name == "cupy":
        import cupy

        return cupy.cuda.memory.OutOfMemoryError
    if name == "jax":
        import jax

        return jax.errors.JaxRuntimeError
    if name == "numba":
        from numba.cuda.cudadrv.driver import CudaAPIError

        return CudaAPIError
    if name == "cuda_core":
        from cuda.core._utils.cuda_utils import CUDAError

        return CUDAError
    return MemoryError


@contextlib.contextmanager
def expect_out_of_memory(name):
    try:
        yield
    except out_of_memory_error(name) as error:
        text = str(error).lower().replace("_", " ")
        assert "out of memory" in text or "resource exhausted" in text, text
    else:
        raise AssertionError(f"{name} did not run out of memory")
