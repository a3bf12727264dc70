"""RMM on the pool, for the owner "rmm"."""

import functools
from pathlib import Path
from typing import Any

import rmm

from ebballoc import _native
from ebballoc._errors import UnsupportedError

__all__ = ["install", "memory_resource"]

_CURRENT_DEVICE = -1
_UNDER_LOCK = True  # a resource on top of ours may hold a mutex that its garbage needs


def _allocate(size: int, stream: Any) -> int:
    handle = stream.__cuda_stream__()[1]
    try:
        # RMM turns our OutOfMemoryError, a MemoryError, into rmm::out_of_memory.
        return _native.allocate("rmm", _CURRENT_DEVICE, size, handle, _UNDER_LOCK)
    except KeyboardInterrupt:
        # Of any other exception, only the text gets through RMM's C++.
        raise RuntimeError("interrupted by Ctrl-C while waiting for memory") from None


def _deallocate(ptr: int, size: int, stream: Any) -> None:
    _native.free(ptr, stream.__cuda_stream__()[1])


def _check() -> None:
    stream_type = getattr(getattr(getattr(rmm, "pylibrmm", None), "stream", None), "Stream", None)
    if not hasattr(stream_type, "__cuda_stream__"):
        raise UnsupportedError(f"the streams of RMM {rmm.__version__} lack __cuda_stream__")


@functools.cache
def memory_resource() -> Any:
    """An `rmm.mr.DeviceMemoryResource` that allocates on the current device."""
    _check()
    return rmm.mr.CallbackMemoryResource(_allocate, _deallocate)


def _most_devices() -> int:
    # Asking the driver would start CUDA on import, and a process could not fork after that.
    return len(list(Path("/dev").glob("nvidia[0-9]*"))) or _native.describe_driver()[2]


def install() -> None:
    """Makes the pool every device's resource. Buffers that exist keep theirs."""
    resource = memory_resource()
    for device in range(_most_devices()):
        rmm.mr.set_per_device_resource(device, resource)
