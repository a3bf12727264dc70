"""CuPy on the pool, for the owner "cupy"."""

import threading
from collections.abc import Callable
from typing import Any, NoReturn

import cupy

from ebballoc import _native
from ebballoc._errors import UnsupportedError
from ebballoc._pool import stats

__all__ = ["allocator", "install"]

_DEFAULT_STREAMS = (0, 1, 2)
_LONG_LIVED_STREAMS = 16


def _is_capturing(stream: Any) -> bool:
    try:
        return bool(stream.is_capturing())
    except RuntimeError:  # its capture is broken, and has not been ended
        return True


class _Adapter:
    """The rare steps of the allocator in native/cupy.c, and the parts of CuPy that it calls."""

    def __init__(self) -> None:
        self.current_device = cupy.cuda.runtime.getDevice
        self.current_stream = cupy.cuda.get_current_stream
        self.memory_type = cupy.cuda.UnownedMemory
        self.pointer_type = cupy.cuda.MemoryPointer
        self._lock = threading.RLock()
        self._devices: set[int] = set()
        self._long_lived: dict[int, Any] = {}

    def prepare(self, device: int, stream: Any) -> bool:
        """Runs when either has changed. Tells whether `stream` keeps its CUDA stream alive."""
        with self._lock:
            if device not in self._devices:
                self._connect(device)
            if stream.ptr in _DEFAULT_STREAMS:
                return True
            if not isinstance(stream, cupy.cuda.Stream):
                return False
            if stream.device_id == device:  # and not a wrapper of another library's stream
                self._keep(stream)
            return True

    def _connect(self, device: int) -> None:
        # CuPy enables peer access when it needs to, but that does not cover VMM memory.
        for other in self._devices:
            for owner, peer in ((device, other), (other, device)):
                if cupy.cuda.runtime.deviceCanAccessPeer(peer, owner):
                    _native.enable_peer(owner, peer)
        self._devices.add(device)

    def _keep(self, stream: Any) -> None:
        """Holds on to the latest streams, so that frees on them need no event."""
        if self._long_lived.pop(stream.ptr, None) is None:
            _native.set_long_lived(stream.device_id, stream.ptr, True)
        self._long_lived[stream.ptr] = stream
        for old in list(self._long_lived.values())[:-_LONG_LIVED_STREAMS]:
            if not _is_capturing(old):
                _native.set_long_lived(old.device_id, old.ptr, False)
                del self._long_lived[old.ptr]

    def raise_out_of_memory(self, size: int, device: int, message: bytes) -> NoReturn:
        pool = stats(device)
        error = cupy.cuda.memory.OutOfMemoryError(size, pool.held, pool.limit or 0)
        error.args = (message.decode(errors="replace"),)
        raise error


allocator: Callable[[int], Any] = _native.cupy_allocator(_Adapter())
"""For `cupy.cuda.set_allocator` and `cupy.cuda.using_allocator`."""


def _check() -> None:
    if cupy.cuda.runtime.is_hip:
        raise UnsupportedError("this CuPy is built for ROCm")


def install() -> None:
    """Makes CuPy's new arrays come from the pool. Those that exist stay where they are."""
    _check()
    cupy.cuda.set_allocator(allocator)
