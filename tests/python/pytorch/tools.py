import contextlib
import ctypes

import pytest
import torch

import ebballoc

RUNTIME = ctypes.CDLL(None)  # PyTorch loads the CUDA runtime globally
EMULATED = hasattr(RUNTIME, "emulated_violation")
if EMULATED:
    RUNTIME.emulated_violation.restype = ctypes.c_char_p


def since(release):
    return pytest.mark.skipif(torch.__version__ < release, reason=f"needs torch {release}")


def empty(size, device="cuda"):
    return torch.empty(int(size), dtype=torch.uint8, device=device)


def filled(size, value, device="cuda"):
    return torch.full((size,), value, dtype=torch.uint8).to(device)


def holds(tensor, value):
    return bool((tensor.cpu() == value).all())


def stall():
    """Keeps the current stream busy for about 200 ms."""
    for _ in range(200):
        torch.cuda._sleep(1_800_000)


def card_bytes():
    """The pool's limit stands in for the card, where there is one."""
    return ebballoc.stats().limit or torch.cuda.get_device_properties(0).total_memory


def allow(size):
    total = torch.cuda.get_device_properties(0).total_memory
    # The fraction's bytes are rounded down, as on the default allocator, and could be one short.
    allowed = torch.cuda.memory_reserved() + size + 0.5
    torch.cuda.set_per_process_memory_fraction(allowed / total)


@contextlib.contextmanager
def other_frameworks_block(size):
    library, pool, block = ctypes.CDLL(ebballoc.get_library()), ctypes.c_void_p(), ctypes.c_void_p()
    assert library.ebb_device_pool(0, ctypes.byref(pool)) == 0
    assert library.ebb_alloc(pool, ctypes.c_size_t(size), None, ctypes.byref(block)) == 0
    yield
    assert library.ebb_free(pool, block, None) == 0


def live_blocks(pool_id):
    return {
        block["address"]
        for segment in torch.cuda.memory_snapshot()
        for block in segment["blocks"]
        if segment["segment_pool_id"] == pool_id and block["state"] == "active_allocated"
    }


class ForeignAllocator:
    """cudaMalloc behind PyTorch's pluggable interface, with a record of what is out."""

    _kept = []  # noqa: RUF012

    def __init__(self):
        self.segments = {}
        self.refuse = False
        size, pointer, device = ctypes.c_size_t, ctypes.c_void_p, ctypes.c_int
        self._pair = (
            ctypes.CFUNCTYPE(pointer, size, device, pointer)(self._allocate),
            ctypes.CFUNCTYPE(None, pointer, size, device, pointer)(self._free),
        )
        addresses = (ctypes.cast(function, pointer).value for function in self._pair)
        self.handle = torch._C._cuda_customAllocator(*addresses)
        self._kept.append(self)

    def _allocate(self, size, device, stream):
        address = ctypes.c_void_p()
        if self.refuse or RUNTIME.cudaMalloc(ctypes.byref(address), ctypes.c_size_t(size)):
            return None
        self.segments[address.value] = size
        return address.value

    def _free(self, address, size, device, stream):
        del self.segments[address]
        RUNTIME.cudaFree(ctypes.c_void_p(address))

    def gave(self, tensor):
        return any(0 <= tensor.data_ptr() - base < size for base, size in self.segments.items())
