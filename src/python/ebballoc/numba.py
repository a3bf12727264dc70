"""Numba on the pool, for the owner "numba". Also a value for NUMBA_CUDA_MEMORY_MANAGER."""

import contextlib
import ctypes
import functools
import sys
import weakref
from collections.abc import Iterator
from typing import Any, NoReturn

from numba import cuda
from numba.cuda.cudadrv import driver

from ebballoc import _native
from ebballoc._errors import OutOfMemoryError, StateError, UnsupportedError
from ebballoc._pool import stats

__all__ = ["MemoryManager", "install"]

if not hasattr(driver, "HostOnlyCUDAMemoryManager"):
    raise UnsupportedError("Numba's CUDA simulator has no device memory")


class MemoryManager(driver.HostOnlyCUDAMemoryManager):  # type: ignore[misc]
    """Numba names no stream, so its memory is ready at once and is freed behind every stream."""

    interface_version = 1

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._pool_ended = False  # its addresses may then be those of the next pool
        self._deferrals = 0
        self._deferred: list[int] = []

    def initialize(self) -> None:
        _adapt_driver()

    def memalloc(self, size: int) -> Any:
        try:
            ptr = _native.allocate("numba", int(self.context.device.id), max(size, 1), None)
        except OutOfMemoryError as error:
            code = driver.binding.CUresult.CUDA_ERROR_OUT_OF_MEMORY
            raise driver.CudaAPIError(code, f"CUDA_ERROR_OUT_OF_MEMORY: {error}") from None
        memory = driver.AutoFreePointer(
            weakref.proxy(self.context),
            ctypes.c_void_p(ptr),
            size,
            finalizer=functools.partial(self._release, ptr),
        )
        self.allocations[ptr] = memory  # so that a reset of the context frees it
        return memory.own()

    def _release(self, ptr: int) -> None:
        self.allocations.pop(ptr, None)
        self._deferred.append(ptr)
        self._free_deferred()

    def _free_deferred(self) -> None:
        with contextlib.suppress(IndexError):  # the only test for "empty" that threads cannot race
            while not self._deferrals and not self._pool_ended:
                _native.free(self._deferred.pop(), None)

    @contextlib.contextmanager
    def defer_cleanup(self) -> Iterator[None]:
        self._deferrals += 1
        try:
            with super().defer_cleanup():
                yield
        finally:
            self._deferrals -= 1
            self._free_deferred()

    def get_memory_info(self) -> Any:
        free, total = driver.driver.cuMemGetInfo()
        return driver.MemoryInfo(free=free, total=total)

    def get_ipc_handle(self, memory: Any) -> NoReturn:
        raise UnsupportedError("CUDA's IPC handles cannot describe the VMM memory of ebballoc")


def _other_users(device: int) -> list[str]:
    owners = stats(device).owners
    users = {name for name, owner in owners.items() if owner.live_blocks and name != "numba"}
    # These two hold on to the pool even while they have no block.
    users.update(owners.keys() & {"symmetric"})
    if "ebballoc.torch" in sys.modules and sys.modules["torch"].cuda.is_initialized():
        users.add("torch")
    return sorted(users)


def _end_pool(device: Any) -> None:
    """A reset would take the pool's events away, so the pool has to go first."""
    ordinal = int(device.id)
    if ordinal not in _native.devices_in_use():
        return
    if users := _other_users(ordinal):
        raise StateError(f"cannot reset device {ordinal}: it is in use by {', '.join(users)}")
    _native.shutdown(ordinal)
    manager = getattr(device.primary_context, "memory_manager", None)
    if isinstance(manager, MemoryManager):
        manager._pool_ended = True


@functools.cache
def _adapt_driver() -> None:
    """Covers the two places where Numba goes past its memory manager."""
    reset, extents = driver.Device.reset, driver.device_extents

    @functools.wraps(reset)
    def guarded_reset(device: Any) -> None:
        _end_pool(device)
        reset(device)

    # The driver would give a chunk, and a memset of that size would reach other blocks.
    @functools.wraps(extents)
    def block_extents(memory: Any) -> Any:
        address = driver.device_ctypes_pointer(memory).value or 0
        return _native.extents_of(address) or extents(memory)

    driver.Device.reset, driver.device_extents = guarded_reset, block_extents


_numba_memory_manager = MemoryManager


def _check() -> None:
    for device in driver.driver.devices.values():
        context = device.primary_context
        if context is not None and not isinstance(context.memory_manager, MemoryManager):
            raise StateError("Numba has already made a context with another memory manager")
    chosen = driver.config.CUDA_MEMORY_MANAGER
    if chosen not in ("default", __name__):
        raise StateError(f"NUMBA_CUDA_MEMORY_MANAGER asks for {chosen}")


def install() -> None:
    """Makes Numba use the pool. It must not have made a context yet."""
    _check()
    cuda.set_memory_manager(MemoryManager)
    _adapt_driver()
