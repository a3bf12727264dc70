"""One pool of GPU memory for the whole process. Importing it touches no GPU and no framework."""

import importlib
from types import ModuleType

from ebballoc import _native
from ebballoc._errors import (
    Error,
    InvalidArgumentError,
    NoDriverError,
    OutOfMemoryError,
    PeerError,
    StateError,
    UnsupportedError,
    WaitTimeoutError,
)
from ebballoc._measure import Measurement, measure
from ebballoc._paths import get_include, get_library
from ebballoc._pool import OwnerStats, Stats, configure, stats, trim

__version__: str = _native.VERSION

__all__ = [
    "Error",
    "InvalidArgumentError",
    "Measurement",
    "NoDriverError",
    "OutOfMemoryError",
    "OwnerStats",
    "PeerError",
    "StateError",
    "Stats",
    "UnsupportedError",
    "WaitTimeoutError",
    "configure",
    "get_include",
    "get_library",
    "measure",
    "stats",
    "trim",
]

# These import their framework, so they load on first use.
_ADAPTERS = ("cuda_core", "cupy", "jax", "numba", "rmm", "torch")


def __getattr__(name: str) -> ModuleType:
    if name in _ADAPTERS:
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
