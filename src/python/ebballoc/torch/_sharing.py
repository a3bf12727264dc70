"""Memory that other ranks and NCCL can address."""

import ctypes
import threading

import torch

from ebballoc._errors import StateError, UnsupportedError
from ebballoc._units import to_milliseconds
from ebballoc.torch import _build

_SOURCES = [_build.SOURCES / "symmetric" / "backend.cpp"]
_LIBRARIES = ("c10", "c10_cuda", "torch_cpu", "torch_cuda")

_choosing = threading.Lock()


def choose_symmetric_backend(timeout: float | None) -> None:
    timeout_ms = 0 if timeout is None else to_milliseconds(timeout, "timeout")
    if not torch.distributed.is_available():
        raise UnsupportedError(f"torch {torch.__version__} was built without torch.distributed")
    from torch.distributed import _symmetric_memory

    with _choosing:
        chosen = _symmetric_memory.get_backend("cuda") == "EBBALLOC"
        has_foreign_pool = not chosen and getattr(_symmetric_memory, "_symm_mem_pools", None)
        if not has_foreign_pool:
            use = _build.load("symmetric", _SOURCES, libraries=_LIBRARIES).ebb_torch_use_symmetric
            use.restype = ctypes.c_bool
            if use(ctypes.c_uint64(timeout_ms)):
                return
    raise StateError(
        "PyTorch has already used another backend for symmetric memory: "
        "call use_symmetric_memory() before the first empty() or get_mem_pool()"
    )
