"""As much of CuPy's interface as the adapter touches, for machines without a GPU."""

import threading
from types import SimpleNamespace

__version__ = "0.0.fake"


class _State(threading.local):
    device = 0
    stream = None


state = _State()


class ExternalStream:
    def __init__(self, ptr):
        self.ptr, self.device_id, self.capture_is_broken = ptr, -1, False

    def is_capturing(self):
        if self.capture_is_broken:
            raise RuntimeError("an error has invalidated the capture")
        return False


class Stream(ExternalStream):
    pass


class OutOfMemoryError(MemoryError):
    def __init__(self, size, total, limit=0):
        super().__init__(size, total, limit)


_null = Stream(0)

cuda = SimpleNamespace(
    allocator=None,
    set_allocator=lambda allocator: setattr(cuda, "allocator", allocator),
    alloc=lambda size: cuda.allocator(size),  # noqa: PLW0108 (it is looked up at each call)
    get_current_stream=lambda device: state.stream or _null,
    Stream=Stream,
    ExternalStream=ExternalStream,
    UnownedMemory=lambda ptr, size, owner, device: SimpleNamespace(
        ptr=ptr, size=size, owner=owner, device_id=device
    ),
    MemoryPointer=lambda mem, offset: SimpleNamespace(mem=mem, ptr=mem.ptr + offset),
    memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    runtime=SimpleNamespace(
        is_hip=False, getDevice=lambda: state.device, deviceCanAccessPeer=lambda device, peer: 1
    ),
)
