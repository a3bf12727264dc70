"""cuda.core on the pool, for the owner "cuda_core"."""

import functools
from typing import Any

from cuda import core
from cuda.core._utils.cuda_utils import CUDAError

from ebballoc import _native
from ebballoc._errors import OutOfMemoryError, UnsupportedError

__all__ = ["MemoryResource", "install"]


class _OutOfMemoryError(CUDAError, OutOfMemoryError):  # type: ignore[misc]
    """cuda.core has no class of its own for this, and raises a CUDAError."""


def _handle(stream: Any) -> int:
    return int(stream.__cuda_stream__()[1])


class MemoryResource(core.MemoryResource):  # type: ignore[misc]
    """The pool of one device; by default, of the current one."""

    is_device_accessible = True
    is_host_accessible = False
    is_managed = False

    def __init__(self, device_id: Any = None) -> None:
        self._device_id: int = core.Device(device_id).device_id

    @property
    def device_id(self) -> int:
        return self._device_id

    def allocate(self, size: int, *, stream: Any) -> Any:
        try:
            ptr = _native.allocate("cuda_core", self._device_id, size, _handle(stream))
        except OutOfMemoryError as error:
            raise _OutOfMemoryError(f"CUDA_ERROR_OUT_OF_MEMORY: {error}") from None
        try:
            return core.Buffer.from_handle(ptr, size, mr=self, stream=stream)
        except TypeError:  # after any later error, cuda.core has called deallocate
            _native.free(ptr, _handle(stream))
            raise

    def deallocate(self, ptr: Any, size: int, *, stream: Any) -> None:
        _native.free(int(ptr), _handle(stream))


def _check() -> None:
    # Before this method came, a buffer could not be told which stream frees it.
    if not hasattr(core.Buffer, "set_deallocation_stream"):
        raise UnsupportedError(f"cuda.core {core.__version__} is too old: 1.2 works")
    default = vars(core.Device).get("memory_resource")
    if not isinstance(default, property) or not hasattr(core.Device, "_memory_resource"):
        raise UnsupportedError(f"the Device of cuda.core {core.__version__} is of an unknown kind")


@functools.cache
def install() -> None:
    """Makes the pool the default resource of every Device that has not used its own yet."""
    _check()
    original = core.Device.memory_resource

    # Each thread has Device objects of its own, so setting the resource on some is not enough.
    def memory_resource(device: Any) -> Any:
        if device._memory_resource is None:
            original.fset(device, MemoryResource(device))
        return original.fget(device)

    core.Device.memory_resource = property(memory_resource, original.fset, doc=original.__doc__)
