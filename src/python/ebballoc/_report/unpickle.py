"""Reads a pickle of plain data. Nothing in it is run, and it cannot take the machine's memory."""

import io
import os
import pickle
import resource
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

from ebballoc._errors import InvalidArgumentError
from ebballoc._report.source import Source
from ebballoc._text import printable

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MAX_BYTES = 4 << 30
_PIECE = 1 << 20
_FIRST_ALLOWANCE = 256 << 20
_GROWTH_PER_BYTE = 40  # real snapshots grow about fivefold as objects


class _DataOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise InvalidArgumentError(
            f"the pickle refers to {printable(f'{module}.{name}')}, but a memory snapshot holds "
            "only plain data; nothing was run"
        )


class _Metered(io.RawIOBase):
    """Lets the address space grow only with the bytes read: ten of them can ask for gigabytes."""

    def __init__(self, source: Source) -> None:
        page = os.sysconf("SC_PAGE_SIZE")
        self._source = source
        self._before = resource.getrlimit(resource.RLIMIT_AS)
        self._base = int(Path("/proc/self/statm").read_text().split()[0]) * page
        self._most = os.sysconf("SC_PHYS_PAGES") * page * 3 // 4

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        view = memoryview(buffer)
        data = self._source.read(min(len(view), _PIECE))
        view[: len(data)] = data
        allowance = _FIRST_ALLOWANCE + _GROWTH_PER_BYTE * self._source.bytes_read
        cap = self._base + min(allowance, self._most)
        soft, hard = self._before
        if soft == resource.RLIM_INFINITY or cap < soft:
            resource.setrlimit(resource.RLIMIT_AS, (cap, hard))
        return len(data)

    def close(self) -> None:
        if not self.closed:
            resource.setrlimit(resource.RLIMIT_AS, self._before)
        super().close()


def load(source: Source) -> object:
    source.set_limit(MAX_BYTES)
    try:
        with io.BufferedReader(_Metered(source), _PIECE) as file:
            return _DataOnly(file).load()
    except InvalidArgumentError:
        raise
    except MemoryError:
        cause = "it asks for more memory than a snapshot of its size can need, or than there is"
    except Exception as error:  # the pickle module documents no narrower set
        cause = printable(str(error)) or type(error).__name__
    raise InvalidArgumentError(f"the pickle is damaged or cut short: {cause}")
